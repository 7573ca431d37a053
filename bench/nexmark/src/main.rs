//! Nexmark queries on the public API, and the events that they read.

mod events;
mod generate;
mod queries;

use clap::{Args, ValueEnum};
use tidewheel::prelude::*;

#[derive(Args)]
struct Flags {
    /// What to run
    #[arg(long)]
    run: Run,

    /// For `generate`: how many events there are in all
    #[arg(long, default_value_t = 10_000_000)]
    events: u64,

    /// For `generate`: how many there are in each second
    #[arg(long, default_value_t = 10_000)]
    rate: usize,

    /// For `generate`: which of the two partitions to write
    #[arg(long, default_value_t = 0)]
    partition: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Run {
    Generate,
    Q3,
    Q5,
    Q7,
    Q8,
    Q11,
    Q18,
    Q19,
}

fn main() -> ExitCode {
    tidewheel::main_with_flags(Span::seconds(1), |job, flags: Flags| {
        let output = files::json_lines(job.output());
        match flags.run {
            Run::Generate => generate::events(job, flags.events, flags.rate, flags.partition).write(output),
            Run::Q3 => queries::local_items(job).write(output),
            Run::Q5 => queries::hot_items(job).write(output),
            Run::Q7 => queries::highest_bids(job).write(output),
            Run::Q8 => queries::new_sellers(job).write(output),
            Run::Q11 => queries::sessions(job).write(output),
            Run::Q18 => queries::last_bids(job).write(output),
            Run::Q19 => queries::top_bids(job).write(output),
        }
    })
}
