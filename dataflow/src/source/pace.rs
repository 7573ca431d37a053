//! Lets an idle partition follow the active ones, in whichever source they are.

use std::task::Waker;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Era, Stamp, Tick};

/// How far each source of a pipeline has come.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Sources>);

#[derive(Default)]
struct Sources {
    /// By source and process.
    reaches: Vec<Vec<Reach>>,
    has_idleness: bool,
    followers: Vec<Waker>,
}

/// How far one source has come in one process.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reach {
    /// Its slowest active partition, or the end if it has none.
    pub slowest: Stamp,
    pub furthest: Stamp,
    /// The furthest of those that are in its lowest tick.
    pub crest: Stamp,
}

impl Pace {
    /// Adds a source, and returns its number.
    pub fn add_source(&self) -> usize {
        let mut sources = self.0.lock();
        sources.reaches.push(Vec::new());
        sources.reaches.len() - 1
    }

    pub fn start(&self, source: usize, processes: usize, may_idle: bool) {
        let mut sources = self.0.lock();
        sources.has_idleness |= may_idle;
        sources.reaches[source] = vec![Reach::default(); processes];
    }

    /// Whether any source has partitions that may be idle.
    pub fn is_needed(&self) -> bool {
        self.0.lock().has_idleness
    }

    pub fn report(&self, (source, process): (usize, usize), reach: Reach) {
        let sources = &mut *self.0.lock();
        if std::mem::replace(&mut sources.reaches[source][process], reach) != reach {
            sources.followers.drain(..).for_each(Waker::wake);
        }
    }

    /// The stamp for idle partitions, and whether any is active. It is the slowest active one's, or
    /// else the furthest. `waker` is woken when that may have changed.
    pub fn lead(&self, waker: &Waker) -> (Stamp, bool) {
        let mut sources = self.0.lock();
        if !sources.followers.iter().any(|follower| follower.will_wake(waker)) {
            sources.followers.push(waker.clone());
        }
        let (slowest, furthest) = sources
            .reaches
            .iter()
            .flatten()
            .fold((Stamp::END, Stamp::START), |(slowest, furthest), reach| {
                (slowest.min(reach.slowest), furthest.max(reach.furthest))
            });
        (slowest.min(furthest), slowest < Stamp::END)
    }

    /// The furthest that a partition is known to have come within `tick`.
    pub fn crest(&self, tick: Tick) -> Stamp {
        let sources = self.0.lock();
        let crests = sources.reaches.iter().flatten().map(|reach| reach.crest);
        crests.filter(|crest| crest.tick == tick).fold(Stamp::start_of((Era::Live, tick)), Ord::max)
    }
}
