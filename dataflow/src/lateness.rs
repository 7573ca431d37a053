//! When panes close, in a job whose allowed lateness may have changed.
//!
//! A restored savepoint can change a source's lateness. The earlier values stay in force up to the
//! tick of each change, and a pane that has closed never opens again, so closing is monotonic.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{EventTime, Span, Tick, Timing};

/// The allowed lateness of one source over time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LatenessHistory {
    /// Superseded values, in ascending order of `last_tick`.
    previous: Vec<LatenessPeriod>,
    current: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LatenessPeriod {
    lateness: Span,
    /// The last tick that closes panes by `lateness`.
    last_tick: Tick,
}

impl LatenessHistory {
    pub fn constant(lateness: Span) -> Self {
        Self { previous: Vec::new(), current: lateness }
    }

    pub fn current(&self) -> Span {
        self.current
    }

    /// Makes `lateness` apply to the ticks after `last_tick`, or after the previous change if that is later.
    pub fn change_after(&mut self, last_tick: Tick, lateness: Span) {
        if self.last_change().is_none_or(|last_change| last_change < last_tick) {
            self.previous.push(LatenessPeriod { lateness: self.current, last_tick });
        }
        self.current = lateness;
    }

    /// The last tick to which a superseded value applies.
    pub fn last_change(&self) -> Option<Tick> {
        self.previous.last().map(|period| period.last_tick)
    }

    #[inline]
    fn closed_before(&self, time: EventTime) -> EventTime {
        let mut closed_before = EventTime::MIN;
        for period in &self.previous {
            closed_before = closed_before.max(time.min(period.last_tick.time()) - period.lateness);
            if time <= period.last_tick.time() {
                return closed_before;
            }
        }
        closed_before.max(time - self.current)
    }

    #[inline]
    fn closes(&self, time: EventTime, panes: Timing) -> Tick {
        let mut first_tick = Tick::MIN;
        for period in &self.previous {
            let tick = panes.tick_from(time + period.lateness).max(first_tick);
            if tick <= period.last_tick {
                return tick;
            }
            first_tick = panes.tick_after(period.last_tick.time());
        }
        panes.tick_from(time + self.current).max(first_tick)
    }
}

/// When the panes of a stream close. A pane is closed once it is closed for all of the stream's sources.
///
/// An [`Operator`](crate::Operator) gets it from [`Output::lateness`](crate::Output::lateness).
#[derive(Clone, Debug)]
pub struct LatenessSchedule {
    panes: Timing,
    sources: Arc<[LatenessHistory]>,
}

/// The schedule of a stream whose lateness has never changed.
impl From<Timing> for LatenessSchedule {
    fn from(timing: Timing) -> Self {
        Self::new(timing, [LatenessHistory::constant(timing.lateness())])
    }
}

impl LatenessSchedule {
    pub(crate) fn new(panes: Timing, sources: impl IntoIterator<Item = LatenessHistory>) -> Self {
        let mut sources = Vec::from_iter(sources);
        sources.dedup();
        Self { panes, sources: sources.into() }
    }

    /// The earliest time whose pane is still open for a record that arrives at `tick`.
    #[inline]
    pub fn open_from(&self, tick: Tick) -> EventTime {
        self.closed_before_time(tick.time() - self.panes.refresh())
    }

    /// Once `tick` has closed, no row with an earlier time can be added or retracted.
    #[inline]
    pub fn closed_before(&self, tick: Tick) -> EventTime {
        // Times near the maximum saturate, and the last tick must close their panes too.
        if tick == Tick::MAX { EventTime::MAX } else { self.closed_before_time(tick.time()) }
    }

    #[inline]
    fn closed_before_time(&self, time: EventTime) -> EventTime {
        self.sources.iter().map(|source| source.closed_before(time)).fold(EventTime::MAX, Ord::min)
    }

    /// The first tick after which no row with a time before `time` can be added or retracted.
    #[inline]
    pub fn closes(&self, time: EventTime) -> Tick {
        self.sources.iter().map(|source| source.closes(time, self.panes)).fold(Tick::MIN, Ord::max)
    }

    /// The tick at which the pane that contains `time` closes.
    #[inline]
    pub fn closes_pane_of(&self, time: EventTime) -> Tick {
        self.closes(self.panes.tick_after(time).time())
    }

    /// The first tick, not before `now`, from which a changed lateness applies.
    pub(crate) fn find_next_change(&self, now: Tick) -> Option<Tick> {
        let periods = self.sources.iter().flat_map(|source| &source.previous);
        periods.map(|period| self.panes.tick_after(period.last_tick.time())).filter(|tick| *tick >= now).min()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn closing_is_monotonic_and_closes_is_its_inverse() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let panes = Timing::new(Span::milliseconds(4), Span::ZERO);
        let get_tick = |index: i64| panes.tick_from(EventTime::from_millis(4 * index));
        for _ in 0..300 {
            let mut create_history = || {
                let mut history = LatenessHistory::constant(Span::milliseconds(4 * rng.random_range(0..8)));
                for _ in 0..rng.random_range(0..4) {
                    let lateness = Span::milliseconds(4 * rng.random_range(0..8));
                    history.change_after(get_tick(rng.random_range(0..20)), lateness);
                }
                history
            };
            let schedule = LatenessSchedule::new(panes, [create_history(), create_history()]);
            let ticks = Vec::from_iter((-20..60).map(get_tick));
            assert!(ticks.is_sorted_by_key(|tick| schedule.closed_before(*tick)), "{schedule:?}");
            for time in (-40..120).map(EventTime::from_millis) {
                let expected = ticks.iter().find(|tick| schedule.closed_before(**tick) >= time);
                assert_eq!(Some(&schedule.closes(time)), expected, "{time:?} in {schedule:?}");
            }
        }
    }
}
