//! Runs a pipeline in a process that has been set up for it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

use super::listening::serve_metrics;
use super::members::{Members, is_member};
use super::say;
use crate::{Deployment, Error, Pipeline, Result};

/// Holds how many short runs in a row have lost a peer, in a process that has started itself again.
pub(super) const RESTARTS: &str = "TIDEWHEEL_RESTARTS";
/// Processes on one machine that die this many times, each within `SHORT_RUN`, will not get better.
const RESTART_LIMIT: u32 = 5;
const SHORT_RUN: Duration = Duration::from_secs(60);

/// A process that is ready to run a pipeline as its [`Runtime`](super::Runtime) flags say.
pub struct Launch {
    pub(super) deployment: Deployment,
    pub(super) members: Option<Members>,
    pub(super) program: PathBuf,
    pub(super) restarts: u32,
    pub(super) metrics_listen: Option<String>,
}

/// Has SIGTERM and Ctrl-C set `stop`. The second signal ends the process at once.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> Result<()> {
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(stop))
            .and_then(|_| signal_hook::flag::register(signal, Arc::clone(stop)))
            .map_err(|cause| Error::Start(cause.to_string()))?;
    }
    Ok(())
}

impl Launch {
    /// Whether this process has the sinks, and so the totals to report.
    pub fn is_first(&self) -> bool {
        self.deployment.cluster.as_ref().is_none_or(|cluster| cluster.process == 0)
    }

    /// Whether there are other processes.
    pub fn is_in_cluster(&self) -> bool {
        self.deployment.cluster.is_some()
    }

    /// How it is going to run.
    pub fn deployment(&mut self) -> &mut Deployment {
        &mut self.deployment
    }

    /// Runs the pipeline, and leaves signals, metrics and starting again to the caller.
    pub fn run_once(self, pipeline: Pipeline) -> Result<()> {
        let outcome = pipeline.run_with(self.deployment);
        drop(self.members);
        outcome
    }

    /// Runs the pipeline. With a state, SIGTERM and Ctrl-C take a checkpoint and stop it, and if a peer
    /// is lost, the program starts itself again from the top.
    pub fn run(self, pipeline: Pipeline) -> Result<()> {
        let (has_state, stop, started) =
            (self.deployment.state.is_some(), Arc::clone(&self.deployment.stop), Instant::now());
        if has_state {
            stop_on_signals(&stop)?;
        }
        let _metrics = serve_metrics(self.metrics_listen.as_deref(), &self.deployment.monitor)?;
        let (is_local, program, restarts) = (self.members.is_some(), self.program.clone(), self.restarts);
        let outcome = self.run_once(pipeline);
        let Err(lost @ Error::PeerLost { .. }) = outcome else { return outcome };
        let restarts = if started.elapsed() < SHORT_RUN { restarts + 1 } else { 1 };
        if !has_state {
            return Err(Error::Cluster(format!(
                "{lost}. With --state, the cluster would have gone back to a checkpoint"
            )));
        } else if stop.load(Ordering::Relaxed) || is_member() || is_local && restarts > RESTART_LIMIT {
            return Err(lost);
        }
        let when = if is_local { "" } else { " once it returns" };
        say(&format!("warning: {lost}. Going back to the last checkpoint{when}."));
        let cause = replace_process(
            Command::new(program).args(std::env::args_os().skip(1)).env(RESTARTS, restarts.to_string()),
        );
        Err(Error::Start(format!("this program cannot start itself again: {cause}")))
    }
}

#[cfg(unix)]
fn replace_process(command: &mut Command) -> std::io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(not(unix))]
fn replace_process(command: &mut Command) -> std::io::Error {
    command.status().map_or_else(|cause| cause, |status| std::process::exit(status.code().unwrap_or(1)))
}
