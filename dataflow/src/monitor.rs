//! What a running pipeline shows of itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::EventTime;
use crate::checkpoint::Manifest;
use crate::source::Progress;

const CHECKPOINTS_SHOWN: usize = 60;

/// Watches the runs of a [`Deployment`](crate::Deployment) from any thread. Clones share what they see.
///
/// ```
/// # use tidewheel::prelude::*;
/// let deployment = tidewheel::Deployment::new(1);
/// let monitor = deployment.monitor.clone();
/// let pipeline = Pipeline::new(Span::seconds(1));
/// pipeline.read(in_memory([vec![1, 2]])).without_event_time().fail_on_rejects().discard();
/// pipeline.run_with(deployment)?;
/// assert_eq!(monitor.status().sources[0].1.counts().read, 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Monitor(Arc<(Mutex<Status>, Condvar)>);

/// A pipeline at one moment.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Status {
    /// Whether its workers are at work.
    pub is_running: bool,
    /// Its operators.
    pub operators: Arc<[Node]>,
    /// Each source, beside its operator's name.
    pub sources: Vec<(String, Progress)>,
    /// The last checkpoints that this process took part in, oldest first.
    pub checkpoints: VecDeque<Arc<Commit>>,
    /// Why the last peer that tried could not join, while this process waits for its peers.
    pub join_problem: Option<String>,
    /// The name of each peer of the current run, and when it last sent a frame.
    pub(crate) peers: Vec<(String, Arc<Mutex<Instant>>)>,
}

impl Status {
    /// The name of a peer that has sent nothing, not even a heartbeat, for longer than `duration`.
    pub fn find_silent_peer(&self, duration: Duration) -> Option<&str> {
        let mut peers = self.peers.iter().filter(|_| self.is_running);
        peers.find(|(_, last_received)| last_received.lock().elapsed() > duration).map(|(name, _)| &**name)
    }
}

/// An operator of a pipeline.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// Its name, which no other has.
    pub name: String,
    /// Whether it keeps state.
    pub is_stateful: bool,
    /// The operators that it reads, by their places in [`Status::operators`].
    pub inputs: Vec<usize>,
}

/// A checkpoint that has been committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// Its number.
    pub number: u64,
    /// When it was committed.
    pub taken_at: EventTime,
    /// How long that took, from the moment that the sources paused.
    pub took: Duration,
    /// How many bytes it holds of each operator, in all processes.
    pub bytes: BTreeMap<String, u64>,
}

impl Commit {
    pub(crate) fn new(manifest: &Manifest, took: Duration) -> Self {
        let mut bytes = BTreeMap::new();
        manifest
            .parts
            .values()
            .for_each(|part| *bytes.entry(part.operator.clone()).or_default() += part.bytes());
        Self { number: manifest.number, taken_at: manifest.taken_at, took, bytes }
    }
}

impl Monitor {
    /// The pipeline as it is now.
    pub fn status(&self) -> Status {
        self.0.0.lock().clone()
    }

    /// Waits up to `patience` for a checkpoint after number `known`, and gives the newest if there is one.
    pub fn next_commit(&self, known: u64, patience: Duration) -> Option<Arc<Commit>> {
        let newer = |status: &Status| status.checkpoints.back().filter(|last| last.number > known).cloned();
        let mut status = self.0.0.lock();
        self.0.1.wait_while_for(&mut status, |status| newer(status).is_none(), patience);
        newer(&status)
    }

    /// The memory that this process holds now, if the system tells.
    pub fn resident_bytes(&self) -> Option<u64> {
        crate::machine::resident_memory()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.0.0.lock());
        self.0.1.notify_all();
    }

    pub(crate) fn has_committed(&self, commit: Commit) {
        self.change(|Status { checkpoints, .. }| {
            if checkpoints.back().is_none_or(|last| last.number < commit.number) {
                checkpoints.drain(..(checkpoints.len() + 1).saturating_sub(CHECKPOINTS_SHOWN));
                checkpoints.push_back(Arc::new(commit));
            }
        });
    }
}
