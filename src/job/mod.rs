//! Makes a pipeline a program: flags, progress, a summary, errors and exit codes.

mod launch;
mod listening;
mod members;
mod paths;
mod progress;
mod runtime;
mod terminal;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, Parser};
use indicatif::HumanCount;

pub use launch::{Launch, stop_on_signals};
pub use listening::listen;
pub use members::is_member;
pub use paths::check_outputs;
pub use progress::with_progress;
pub use runtime::Runtime;
pub use terminal::{counted, printable, say};

use crate::connectors::files::lines;
use crate::source::{Counts, Progress};
use crate::{Error, EventTime, Pipeline, Result, Span};

const WRONG_CALL: u8 = 2;

/// Builds a pipeline with `build`, and runs it as the command line says.
///
/// The program takes input files, `--output`, `--graph`, and the flags of [`Runtime`] for workers,
/// checkpoints, clusters and memory. It shows progress on a terminal and ends with a summary. It exits
/// 2 on a wrong call or a mistake in the pipeline, and 1 on any other failure.
///
/// ```no_run
/// use tidewheel::prelude::*;
///
/// fn main() -> ExitCode {
///     tidewheel::main(Span::seconds(1), |job| {
///         let numbers = job.read(files::json::<u64>(job.inputs())).without_event_time().fail_on_rejects();
///         numbers.filter(|number| number % 2 == 0).write(files::json_lines(job.output()));
///     })
/// }
/// ```
pub fn main(refresh: Span, build: impl FnOnce(&Job)) -> ExitCode {
    #[derive(Args)]
    struct NoFlags {}

    main_with_flags(refresh, |job, NoFlags {}| build(job))
}

/// As [`main`], for a program with flags of its own, as a struct that derives [`clap::Args`].
///
/// ```no_run
/// use tidewheel::prelude::*;
///
/// #[derive(clap::Args)]
/// struct Flags {
///     /// A file of (id, name) pairs
///     #[arg(long)]
///     names: std::path::PathBuf,
/// }
///
/// fn main() -> ExitCode {
///     tidewheel::main_with_flags(Span::seconds(1), |job, flags: Flags| {
///         let ids = job.read(files::json::<u64>(job.inputs())).without_event_time().fail_on_rejects();
///         let names = job.read(files::json::<(u64, String)>([flags.names])).without_event_time().fail_on_rejects();
///         ids.key_by(|id| *id).join(names.key_by(|(id, _)| *id)).write(files::json_lines(job.output()));
///     })
/// }
/// ```
pub fn main_with_flags<Flags: Args>(refresh: Span, build: impl FnOnce(&Job, Flags)) -> ExitCode {
    as_process(|| {
        check_flag_names::<Flags>()?;
        let Arguments { own, inputs, output, graph, runtime } = Arguments::<Flags>::parse();
        let launch = (!graph).then(|| runtime.launch()).transpose()?;
        let (job, started) = (Job { pipeline: Pipeline::new(refresh), inputs, output }, Instant::now());
        build(&job, own);
        let Some(launch) = launch else {
            let mut chart = lines("-");
            chart.write_line(job.mermaid().trim_end()).and_then(|()| chart.flush())?;
            return job.check();
        };
        if !launch.is_first() {
            return launch.run(job.pipeline);
        }
        check_outputs(&[("--output", Some(&job.output))], &job.inputs)?;
        let sources = job.progress();
        with_progress(&sources, None, || launch.run(job.pipeline))?;
        report(&sources, started)
    })
}

/// A release build of clap would give both flags the value, or one of them none.
fn check_flag_names<Flags: Args>() -> Result<()> {
    let [own, runtime] = [Flags::augment_args, Runtime::augment_args].map(|add| add(clap::Command::new("")));
    let is_taken = |flag: &&clap::Arg| {
        runtime
            .get_arguments()
            .any(|other| other.get_id() == flag.get_id() || other.get_long() == flag.get_long())
    };
    own.get_arguments().find(is_taken).map_or(Ok(()), |flag| {
        Err(Error::Plan(format!(
            "every pipeline has a flag like `{}`; rename this program's own",
            flag.get_id()
        )))
    })
}

#[derive(Parser)]
#[command(about = "A tidewheel pipeline", long_about = None)]
struct Arguments<Flags: Args> {
    /// Input files, plain, gzip or zstd; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    inputs: Vec<PathBuf>,

    /// Where results go; `-` is standard output
    #[arg(long, env = "TIDEWHEEL_OUTPUT", value_name = "FILE", default_value = "-")]
    output: PathBuf,

    /// Print the pipeline as a Mermaid flowchart, and do not run it
    #[arg(long)]
    graph: bool,

    #[command(flatten)]
    own: Flags,

    #[command(flatten)]
    runtime: Runtime,
}

/// A [`Pipeline`], beside the files that the command line names.
pub struct Job {
    pipeline: Pipeline,
    inputs: Vec<PathBuf>,
    output: PathBuf,
}

impl Job {
    /// The input files, or standard input if none is named.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// The `--output` file, or standard output.
    pub fn output(&self) -> &Path {
        &self.output
    }
}

impl Deref for Job {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

/// Does a program's work, reports its error if it has one, and gives the exit code.
pub fn as_process(work: impl FnOnce() -> Result<()>) -> ExitCode {
    // Every file stays open while it is read. If this fails, opening one says why.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    match work() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        // The process that started it says what went wrong.
        Err(_) if is_member() => ExitCode::FAILURE,
        Err(Error::Stopped(number)) => {
            say(&format!("Stopped at checkpoint {number}. The same command resumes from it."));
            ExitCode::FAILURE
        }
        Err(error) => {
            say(&format!("error: {error}"));
            if matches!(error, Error::Plan(_)) { WRONG_CALL.into() } else { ExitCode::FAILURE }
        }
    }
}

fn report(sources: &[Progress], started: Instant) -> Result<()> {
    let counts: Vec<_> = sources.iter().map(Progress::counts).collect();
    let total = |kind: fn(&Counts) -> u64| counts.iter().map(kind).sum::<u64>();
    let rejected = [
        ("late", total(|counts| counts.late)),
        ("future", total(|counts| counts.future)),
        ("invalid", total(|counts| counts.invalid)),
    ];
    let rejected: String = rejected
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(kind, count)| format!(", {} {kind}", HumanCount(*count)))
        .collect();
    say(&format!(
        "Read {} in {:.2} s{rejected}.",
        counted(total(|counts| counts.read), "record"),
        started.elapsed().as_secs_f64()
    ));
    let is_in_seconds = |latest: EventTime| (1_000_000_000..10_000_000_000).contains(&latest.millis());
    if let Some(latest) =
        counts.iter().filter_map(|counts| counts.latest).find(|latest| is_in_seconds(*latest))
    {
        say(&format!(
            "The latest event time is {latest}. A number is read as milliseconds; for seconds, use `EventTime::from_seconds`."
        ));
    }
    if let Some(first) = counts.iter().find_map(|counts| counts.first_invalid.as_ref()) {
        say(&format!("The first invalid one is {first}"));
    }
    match counts.iter().any(Counts::has_only_bad_records) {
        true => Err(Error::Input("a source has records, but not one is valid".into())),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_of_the_programs_own_cannot_have_the_name_of_a_common_one() {
        #[derive(clap::Args)]
        struct Flags {
            #[arg(long = "us-state")]
            state: String,
        }
        assert!(super::check_flag_names::<Flags>().unwrap_err().to_string().contains("`state`"));
    }
}
