//! Worker 0 decides when to cut, gathers what the workers saved, and has it committed.

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::notes::Note;
use super::worker::WorkerContext;
use crate::checkpoint::{Committer, Durability, Manifest, Occasion, Share, StoredPart};
use crate::monitor::Commit;
use crate::{Error, Result, Stamp};

/// How often to look whether another instance has taken the state over.
const FENCE_CHECK: Duration = Duration::from_secs(1);

/// A cut to commit, and when it began.
type Saved = (Occasion, Instant, BTreeMap<String, StoredPart>, Vec<Durability>);

pub(super) struct Coordinator {
    phase: Phase,
    /// When the next checkpoint is due, if there are any.
    due: Option<Instant>,
    /// The workers get at least as long to work as a cut has held them up.
    not_before: Instant,
    pub is_stop_wanted: bool,
    saved: BTreeMap<usize, Vec<(usize, Share)>>,
    committing: Option<Committing>,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Cutting(Occasion, Instant),
    Committing(Occasion),
    Ended,
}

struct Committing {
    commits: Sender<Saved>,
    committed: Receiver<Commit>,
    thread: JoinHandle<()>,
}

impl Coordinator {
    pub fn new(worker: &WorkerContext) -> Self {
        let committing =
            worker.process.committer.lock().take().map(|committer| Committing::start(committer, worker));
        // Where a live source has started must be settled at once, since a second start would differ.
        let first = if worker.process.description.is_live {
            Duration::ZERO
        } else {
            worker.process.deployment.checkpoint_every
        };
        let due = committing.as_ref().and_then(|_| Instant::now().checked_add(first));
        let (not_before, saved) = (Instant::now(), BTreeMap::new());
        Self { phase: Phase::Running, due, not_before, is_stop_wanted: false, saved, committing }
    }

    pub fn has_saved(&mut self, worker: usize, shares: Vec<(usize, Share)>) {
        self.saved.insert(worker, shares);
    }

    /// Learns that the workers go on.
    pub fn has_resumed(&mut self) {
        if let Phase::Cutting(_, began) = self.phase {
            self.not_before = Instant::now() + began.elapsed();
        }
    }

    /// How long the worker may sleep.
    pub fn patience(&self, worker: &WorkerContext) -> Option<Duration> {
        let wanted = (self.committing.is_some() && !worker.awaiting_commit.borrow().is_empty())
            .then_some(self.not_before);
        let due = wanted.or(self.due).filter(|_| matches!(self.phase, Phase::Running));
        due.map(|due| due.max(self.not_before).saturating_duration_since(Instant::now()))
    }

    pub fn proceed(&mut self, worker: &WorkerContext) -> Result<()> {
        let process = &worker.process;
        match self.phase {
            Phase::Running => {
                let occasion = match () {
                    () if worker.sinks() == Stamp::END => Occasion::Finished,
                    () if self.is_stop_wanted => Occasion::Stopped,
                    () if self.patience(worker) == Some(Duration::ZERO) => Occasion::Running,
                    () => return Ok(()),
                };
                self.phase = Phase::Cutting(occasion, Instant::now());
                self.due =
                    self.due.and_then(|_| Instant::now().checked_add(process.deployment.checkpoint_every));
                worker.broadcast(&Note::Begin(occasion));
            }
            Phase::Cutting(occasion, began) if self.saved.len() == worker.peers => {
                let saved = std::mem::take(&mut self.saved);
                if occasion != Occasion::Running {
                    for (part, share) in
                        saved.range(process.deployment.workers..).flat_map(|(_, shares)| shares)
                    {
                        process.parts.get(part).map_or(Ok(()), |part| part.add_up(&share.marks[0]))?;
                    }
                }
                let Some(committing) = &self.committing else {
                    self.end(worker, None);
                    return Ok(());
                };
                let parts = process.description.parts_of(saved.into_values().flatten());
                // If the thread has ended, it has failed the run.
                committing.commits.send((occasion, began, parts, worker.durabilities.take())).ok();
                self.phase = Phase::Committing(occasion);
            }
            Phase::Committing(occasion) => {
                let Some(commit) = self.committing.as_ref().and_then(|it| it.committed.try_recv().ok())
                else {
                    return Ok(());
                };
                for other in (0..worker.peers).step_by(process.deployment.workers).skip(1) {
                    worker.send(other, Note::Committed(Box::new(commit.clone())));
                }
                match occasion {
                    Occasion::Running => self.phase = Phase::Running,
                    _ => self.end(worker, (occasion == Occasion::Stopped).then_some(commit.number)),
                }
            }
            Phase::Cutting(..) | Phase::Ended => {}
        }
        Ok(())
    }

    fn end(&mut self, worker: &WorkerContext, stopped: Option<u64>) {
        self.phase = Phase::Ended;
        worker.broadcast(&Note::End(stopped));
    }
}

/// A commit that is under way must not land after the next run has started in this process.
impl Drop for Coordinator {
    fn drop(&mut self) {
        if let Some(Committing { commits, thread, .. }) = self.committing.take() {
            drop(commits);
            thread.join().ok();
        }
    }
}

impl Committing {
    fn start(mut committer: Committer, worker: &WorkerContext) -> Self {
        let ((commits, wanted), (done, committed)) =
            (crossbeam_channel::unbounded::<Saved>(), crossbeam_channel::unbounded());
        let (failure, workers, coordinator) =
            (worker.process.failure.clone(), worker.peers, thread::current());
        let monitor = worker.process.deployment.monitor.clone();
        let thread = thread::spawn(move || {
            while !failure.has_happened() {
                let outcome = match wanted.recv_timeout(FENCE_CHECK) {
                    Ok((occasion, began, parts, durabilities)) => {
                        let mut commit = None;
                        let announce = |manifest: &Manifest| {
                            monitor
                                .has_committed(commit.insert(Commit::new(manifest, began.elapsed())).clone());
                        };
                        let outcome = committer.commit(occasion, workers, parts, durabilities, announce);
                        outcome
                            .map(|()| commit.into_iter().for_each(|commit| done.send(commit).unwrap_or(())))
                    }
                    // A store that is out of reach matters only when there is something to commit.
                    Err(RecvTimeoutError::Timeout) => committer
                        .check()
                        .or_else(|error| if let Error::Fenced(_) = error { Err(error) } else { Ok(()) }),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                outcome.unwrap_or_else(|error| failure.set(error));
                coordinator.unpark();
            }
        });
        Self { commits, committed, thread }
    }
}
