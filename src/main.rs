//! The `tidewheel` command.

mod cli;

use std::process::ExitCode;

// Batches are allocated on one worker and freed on another, which the system allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run()
}
