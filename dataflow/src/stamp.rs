//! The timestamp that timely and differential see.
//!
//! A stamp is (era, tick, round), ordered lexicographically. Every part is a function of the input
//! alone. Rounds let the frontier move inside one huge tick, which is what backpressure hangs on.

use differential_dataflow::lattice::Lattice;
use serde::{Deserialize, Serialize};
use timely::order::{PartialOrder, TotalOrder};
use timely::progress::timestamp::Refines;
use timely::progress::{PathSummary, Timestamp};

use crate::{Span, Tick, Timing};

/// A run of ticks. Each era's results come after all those of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Era {
    /// Records are taken as they arrive.
    Live,
    /// The whole input is taken as if it had arrived at once.
    Hindsight,
    /// Operators give up what they still hold.
    Closing,
}

/// A tick of an era.
pub(crate) type Moment = (Era, Tick);

/// The first moment after `moment`. It need not be the end of a pane.
pub(crate) fn successor((era, tick): Moment) -> Moment {
    match era {
        Era::Closing => (era, Tick::MAX),
        _ if tick < Tick::MAX => (era, tick.next_millisecond()),
        Era::Live => (Era::Hindsight, Tick::MIN),
        Era::Hindsight => (Era::Closing, Tick::MIN),
    }
}

/// A place in the one total order that all of a pipeline's work follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub(crate) era: Era,
    pub(crate) tick: Tick,
    pub(crate) round: u32,
}

impl Stamp {
    /// The last round that holds records.
    pub(crate) const LAST_ROUND: u32 = u32::MAX - 2;
    pub(crate) const START: Self = Self::start_of((Era::Live, Tick::MIN));
    /// Stands for the empty frontier.
    pub(crate) const END: Self = Self::end_of((Era::Closing, Tick::MAX));

    pub(crate) const fn start_of((era, tick): Moment) -> Self {
        Self { era, tick, round: 0 }
    }

    /// Where a tick's results go: after every record that arrived in it.
    pub(crate) const fn end_of((era, tick): Moment) -> Self {
        Self { era, tick, round: Self::LAST_ROUND + 1 }
    }

    /// A stamp after this tick's results and before the next tick, for clearing up behind them.
    pub fn after_results(self) -> Self {
        Self { round: Self::LAST_ROUND + 2, ..self }
    }

    pub(crate) fn of_frontier(frontier: &[Self]) -> Self {
        frontier.first().copied().unwrap_or(Self::END)
    }

    /// The last live tick that lies wholly before this frontier.
    pub(crate) fn last_complete_tick(self, timing: Timing) -> Option<Tick> {
        let below = self.tick.time()
            - if self > Self::end_of(self.moment()) { Span::ZERO } else { Span::MILLISECOND };
        let has_one =
            self.era == Era::Live && self.tick > timing.tick_after(Tick::MIN.time()) && self.tick < Tick::MAX;
        has_one.then(|| timing.tick_after(below - timing.refresh()))
    }

    pub(crate) fn moment(self) -> Moment {
        (self.era, self.tick)
    }
}

impl Default for Stamp {
    fn default() -> Self {
        Self::START
    }
}

impl PartialOrder for Stamp {
    fn less_equal(&self, other: &Self) -> bool {
        self <= other
    }
}

impl TotalOrder for Stamp {}

impl Lattice for Stamp {
    fn join(&self, other: &Self) -> Self {
        *self.max(other)
    }

    fn meet(&self, other: &Self) -> Self {
        *self.min(other)
    }
}

// Pipelines have no cycles, so no path changes a stamp.
impl Timestamp for Stamp {
    type Summary = ();

    fn minimum() -> Self {
        Self::START
    }
}

impl PathSummary<Stamp> for () {
    fn results_in(&self, stamp: &Stamp) -> Option<Stamp> {
        Some(*stamp)
    }

    fn followed_by(&self, _: &Self) -> Option<Self> {
        Some(())
    }
}

impl Refines<()> for Stamp {
    fn to_inner(_: ()) -> Self {
        Self::START
    }

    fn to_outer(self) {}

    fn summarize(_: ()) {}
}
