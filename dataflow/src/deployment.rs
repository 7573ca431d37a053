//! Where and how a pipeline runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::{Cluster, Monitor};

/// The share of the machine's memory, or of what the cgroup allows, that is the default budget.
const DEFAULT_MEMORY_SHARE: f64 = 0.6;

/// How [`Pipeline::run_with`](crate::Pipeline::run_with) runs. None of it changes the results.
///
/// ```
/// # use tidewheel::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// let mut deployment = tidewheel::Deployment::new(2);
/// deployment.state = Some(folder.path().display().to_string());
///
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let numbers = pipeline.read(in_memory([vec![1, 2]])).without_event_time().fail_on_rejects().collect();
/// pipeline.run_with(deployment)?;
/// assert_eq!(numbers.take(), [1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[non_exhaustive]
pub struct Deployment {
    /// Threads in this process. A cluster's processes all take the least that any of them asks for.
    pub workers: usize,
    /// A directory or `s3://BUCKET/PREFIX` for checkpoints. The run resumes from the newest.
    pub state: Option<String>,
    /// The wall time between checkpoints. It is stretched if they would take more than half of it.
    pub checkpoint_every: Duration,
    /// How many bytes this process should stay within. State beyond that goes to disk.
    pub memory: u64,
    /// Where it goes: by default the state's directory, or else the system's temporary one.
    pub scratch: Option<PathBuf>,
    /// The other processes, if there are any.
    pub cluster: Option<Cluster>,
    /// Once this is set, a run with a state takes a checkpoint and ends in [`Error::Stopped`](crate::Error::Stopped).
    pub stop: Arc<AtomicBool>,
    /// Is told what an operator would want to know, such as which checkpoint a run resumes from.
    pub notify: Arc<dyn Fn(&str) + Send + Sync>,
    /// Shows how the run is doing.
    pub monitor: Monitor,
}

impl Deployment {
    /// The default wall time between checkpoints.
    pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);

    /// One process, with no checkpoints and the default budget of memory.
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            state: None,
            checkpoint_every: Self::CHECKPOINT_EVERY,
            memory: (crate::machine::allowed_memory() as f64 * DEFAULT_MEMORY_SHARE) as u64,
            scratch: None,
            cluster: None,
            stop: Arc::default(),
            notify: Arc::new(|_| ()),
            monitor: Monitor::default(),
        }
    }
}
