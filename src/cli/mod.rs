//! The command line: flags in, exit code out.

mod config;
mod counting;
mod generate;
mod newest;
mod output;
mod reading;
mod replay;
#[cfg(feature = "stores")]
mod replay_id;
mod report;
mod scope_limits;
mod serve;
mod state;
#[cfg(feature = "stores")]
mod stores;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tidewheel::connectors::files::lines;
use tidewheel::job;

/// Exact top-K leaderboards from streams of video views.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Try it:\n  tidewheel serve --demo\n  tidewheel generate | tidewheel replay -"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Count views as they come, and serve the boards over HTTP
    Serve(Box<serve::Serve>),
    /// Count recorded views, and print each revision of each board
    Replay(Box<replay::Replay>),
    /// Write a seeded stream of made-up views
    Generate(generate::Generate),
    /// Look at a job's checkpoints, and keep or restore savepoints
    #[command(subcommand)]
    State(state::State),
    /// Print the script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

fn print_completions(shell: clap_complete::Shell) -> tidewheel::Result<()> {
    let (mut script, mut output) = (Vec::new(), lines("-"));
    clap_complete::generate(shell, &mut Arguments::command(), "tidewheel", &mut script);
    output.write_line(String::from_utf8_lossy(&script).trim_end()).and_then(|()| output.flush())
}

pub fn run() -> ExitCode {
    job::as_process(|| match config::parse::<Arguments>()?.command {
        Command::Serve(serve) => serve.run(),
        Command::Replay(replay) => replay.run(),
        Command::Generate(generate) => generate.run(),
        Command::State(state) => state.run(),
        Command::Completions { shell } => print_completions(shell),
    })
}
