//! Real processes that are killed, stopped, cut off and resumed. They need Linux; `./test` installs the rest.

mod buckets;
mod clusters;
mod crashes;
mod examples;
mod faults;
mod lab;
mod memory;
mod network;
mod savepoints;
#[path = "../cli/session.rs"]
#[expect(dead_code, reason = "the tests of the command line use the rest")]
mod session;
mod stored;
mod upgrades;
