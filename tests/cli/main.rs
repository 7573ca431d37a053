//! The `tidewheel` command, as users call it.

mod bad_input;
mod cases;
mod exports;
mod flags;
mod generate;
mod inputs;
mod limits;
mod misreads;
mod outputs;
mod session;
mod sketch;
mod terminal;
