//! Gets committed output to a server that may be down, without holding the pipeline up.
//!
//! A sink's [`Outbox`] puts its output into checkpoints as numbered batches. Once one is committed, a [`Courier`]
//! takes it to its [`Destination`], as often as it takes. So each destination must make a repeat harmless.

mod courier;
mod outbox;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewheel_dataflow::{Error, Result};

pub(crate) use courier::{Courier, Route};
#[cfg(feature = "stores")]
pub(crate) use outbox::emptied;
pub(crate) use outbox::{Outbox, Parts};

/// An attempt that takes longer is reported as a hang.
const HANG_THRESHOLD: Duration = Duration::from_secs(5);

/// The far end of a sink. Only the courier's thread uses it.
///
/// After an error the courier calls again, unless that is an [`Error::Input`], which ends the run.
pub(crate) trait Destination: Send + 'static {
    type Batch: Clone + Send + 'static;
    /// What it needs to know of the batches that it has delivered. Checkpoints keep it, and it must be a struct.
    type Notes: Clone + Default + Serialize + DeserializeOwned + Send + 'static;

    /// Called first, to find out early what is wrong.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Changes to `notes` count only if it succeeds.
    fn deliver(&mut self, number: u64, batch: &Self::Batch, notes: &mut Self::Notes) -> Result<()>;

    /// Called each second in which there is nothing to deliver.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }
}

/// How delivery to a server is going, through all runs of a pipeline. Clones share it.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Condition>>);

#[derive(Default)]
struct Condition {
    problem: Option<String>,
    backlog: usize,
    has_answered: bool,
    attempt_started: Option<Instant>,
}

impl Health {
    /// Why the last attempt failed, if it did.
    pub fn problem(&self) -> Option<String> {
        self.0.lock().problem.clone()
    }

    /// As [`Health::problem`], but also for an attempt that is still waiting for its answer.
    pub fn describe_outage(&self) -> Option<String> {
        let condition = self.0.lock();
        let waited =
            condition.attempt_started.map(|started| started.elapsed()).filter(|it| *it > HANG_THRESHOLD);
        condition
            .problem
            .clone()
            .or(waited.map(|waited| format!("it has not answered for {} s", waited.as_secs())))
    }

    fn start_attempt(&self) {
        self.0.lock().attempt_started = Some(Instant::now());
    }

    /// How many batches are waiting.
    pub fn backlog(&self) -> usize {
        self.0.lock().backlog
    }

    /// Notes how an attempt went, and logs what is new.
    fn note(&self, name: &str, outcome: Result<(), &Error>) {
        let (mut condition, problem) = (self.0.lock(), outcome.err().map(Error::to_string));
        match &problem {
            _ if problem == condition.problem => {}
            Some(problem) => tracing::warn!("cannot deliver to {name} for now: {problem}"),
            None => tracing::info!("delivering to {name} again"),
        }
        condition.has_answered |= problem.is_none();
        (condition.problem, condition.attempt_started) = (problem, None);
    }
}
