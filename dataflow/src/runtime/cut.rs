//! A cut: the moment at which all workers' states belong together, with nothing in between them.
//!
//! 1. Worker 0 says `Begin`. Sources pause, and no operator closes another tick.
//! 2. Each worker says `Paused`, with the latest tick that any of its operators has reached. The
//!    latest of all is the *horizon*. Operators run on up to it, as far as their input allows. So the
//!    instances of one operator end in the same tick, and their keys can be shared out anew.
//! 3. A chain *settles* once it has all that the chains before it say they sent, and is at the
//!    horizon. It saves its stages, and says `Settled`, with what it has sent to whom.
//! 4. A worker whose chains have all settled says `Frozen`. When all have, the run goes on.
//! 5. A worker whose blocks are durable says `Saved`, and worker 0 commits.
//!
//! Nothing here waits for a tick to end, so cuts are made inside a huge one too. Every run ends with
//! a cut, whether or not it has a state to save.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::notes::{Note, Sent};
use super::worker::WorkerContext;
use crate::checkpoint::{Occasion, Share};
use crate::stamp::Moment;
use crate::{Result, Stamp};

/// How far operators may go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Horizon {
    #[default]
    Open,
    /// Not yet known.
    Pending,
    /// They close the ticks before `moment`. Nothing from `undrainable` on can reach the sinks.
    At { moment: Moment, undrainable: Stamp },
}

/// One worker's view of the cut that is being made.
#[derive(Default)]
pub(super) struct Cut {
    pub occasion: Option<Occasion>,
    has_paused: bool,
    pauses: Vec<(Moment, Stamp)>,
    /// For each exit, what the workers that have settled it sent to this one.
    sent: HashMap<usize, Vec<Sent>>,
    settled: Vec<usize>,
    has_frozen: bool,
    freezes: usize,
    pub shares: Vec<(usize, Share)>,
}

impl Cut {
    pub fn hear(&mut self, note: Note) {
        match note {
            Note::Begin(occasion) => self.occasion = Some(occasion),
            Note::Paused { reached, sources } => self.pauses.push((reached, sources)),
            Note::Settled(exits) => {
                exits.into_iter().for_each(|sent| self.sent.entry(sent.exit).or_default().push(sent))
            }
            Note::Frozen => self.freezes += 1,
            _ => unreachable!("not a step of a cut"),
        }
    }

    /// The items and the frontier that a chain must have before it settles, once that is known.
    pub fn awaited(&self, chain: usize, exits: &[usize], workers: usize) -> Option<(u64, Stamp)> {
        let is_due = self.pauses.len() == workers && !self.settled.contains(&chain);
        exits.iter().try_fold(is_due.then_some((0, Stamp::END))?, |awaited, exit| {
            let all = self.sent.get(exit).filter(|all| all.len() == workers)?;
            Some(
                all.iter().fold(awaited, |(items, frontier), sent| {
                    (items + sent.items, frontier.min(sent.frontier))
                }),
            )
        })
    }

    pub fn has_settled(&mut self, chain: usize) {
        self.settled.push(chain);
    }

    /// Takes the steps that are due. Returns the worker's shares once all workers have frozen.
    pub fn proceed(&mut self, worker: &WorkerContext) -> Result<Option<Vec<(usize, Share)>>> {
        let Some(occasion) = self.occasion else { return Ok(None) };
        let (topology, process) = (worker.topology.borrow(), &worker.process);
        if !self.has_paused {
            worker.horizon.set(Horizon::Pending);
            if worker.open_shards.get() == 0 {
                self.has_paused = true;
                worker
                    .broadcast(&Note::Paused { reached: worker.reached.get(), sources: topology.sources() });
            }
        }
        if self.pauses.len() == worker.peers && worker.horizon.get() == Horizon::Pending {
            let moment = self.pauses.iter().map(|(reached, _)| *reached).max().expect("there are workers");
            let undrainable =
                self.pauses.iter().map(|(_, sources)| *sources).fold(Stamp::start_of(moment), Ord::min);
            worker.horizon.set(Horizon::At { moment, undrainable });
            topology.wake_all();
        }
        if self.pauses.len() == worker.peers && self.settled.len() == topology.len() && !self.has_frozen {
            self.has_frozen = true;
            let is_last = (process.freezes.fetch_add(1, Ordering::AcqRel) + 1)
                .is_multiple_of(process.deployment.workers);
            if is_last && (process.checkpoints.is_some() || process.seat.process > 0) {
                for (number, part) in &process.parts {
                    self.shares.push((*number, Share::of(&part.mark()?)));
                }
            }
            worker.broadcast(&Note::Frozen);
            worker.bundler.borrow_mut().iter_mut().for_each(|bundler| bundler.flush());
        }
        if self.freezes < worker.peers {
            return Ok(None);
        }
        let shares = std::mem::take(self).shares;
        if occasion == Occasion::Running {
            worker.horizon.set(Horizon::Open);
            topology.wake_all();
        }
        Ok(Some(shares))
    }
}
