//! Sets of event times.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{EventTime, Span};

/// Some stretches of time, in order and apart. Each includes its start and not its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretches(Vec<(i64, i64)>);

impl FromIterator<Range<EventTime>> for Stretches {
    fn from_iter<I: IntoIterator<Item = Range<EventTime>>>(ranges: I) -> Self {
        let mut all: Vec<_> =
            ranges.into_iter().map(|range| (range.start.millis(), range.end.millis())).collect();
        all.retain(|(start, end)| start < end);
        all.sort_unstable();
        all.dedup_by(|next, kept| (next.0 <= kept.1).then(|| kept.1 = kept.1.max(next.1)).is_some());
        Self(all)
    }
}

impl From<Range<EventTime>> for Stretches {
    fn from(range: Range<EventTime>) -> Self {
        Self::from_iter([range])
    }
}

impl Stretches {
    /// All times.
    pub fn all() -> Self {
        (EventTime::MIN..EventTime::MAX).into()
    }

    /// The epoch-aligned intervals of length `span` that hold any of some times.
    pub fn around(times: impl IntoIterator<Item = EventTime>, span: Span) -> Self {
        let mut starts: Vec<_> = times.into_iter().map(|time| time.floor(span)).collect();
        starts.dedup();
        starts.into_iter().map(|start| start..start + span).collect()
    }

    /// The stretches.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<EventTime>> {
        self.0.iter().map(|(start, end)| EventTime::from_millis(*start)..EventTime::from_millis(*end))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From the first start to the last end.
    pub fn hull(&self) -> Option<Range<EventTime>> {
        Some(self.iter().next()?.start..self.iter().next_back()?.end)
    }

    /// Whether they have any time from `first` up to and including `last`.
    #[inline]
    pub fn meet(&self, first: EventTime, last: EventTime) -> bool {
        let after = self.0.partition_point(|(_, end)| *end <= first.millis());
        self.0.get(after).is_some_and(|(start, _)| *start <= last.millis())
    }

    /// Whether they have a time.
    #[inline]
    pub fn contains(&self, time: EventTime) -> bool {
        self.meet(time, time)
    }

    /// The times that are in either.
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    /// The times that are in both.
    pub fn intersection(&self, other: &Self) -> Self {
        self.complement().union(&other.complement()).complement()
    }

    /// The times that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    fn complement(&self) -> Self {
        let starts = [EventTime::MIN].into_iter().chain(self.iter().map(|own| own.end));
        starts
            .zip(self.iter().map(|own| own.start).chain([EventTime::MAX]))
            .map(|(start, end)| start..end)
            .collect()
    }

    /// The times that are at most `margin` from any of them.
    pub fn widened(&self, margin: Span) -> Self {
        self.iter().map(|own| own.start - margin..own.end + margin).collect()
    }

    /// The epoch-aligned intervals of length `span` that they reach into.
    pub fn rounded_out(&self, span: Span) -> Self {
        self.iter()
            .map(|own| own.start.floor(span)..(own.end - Span::MILLISECOND).floor(span) + span)
            .collect()
    }

    /// Closes the smallest gaps until there are at most `limit` stretches.
    pub(super) fn coarsen(&mut self, limit: usize) {
        let mut gaps: Vec<_> = self.0.windows(2).map(|pair| pair[1].0.abs_diff(pair[0].1)).collect();
        if let Some(mut closing) = self.0.len().checked_sub(limit).filter(|excess| *excess > 0) {
            let widest = *gaps.select_nth_unstable(closing - 1).1;
            self.0.dedup_by(|next, kept| {
                let is_joined = closing > 0 && next.0.abs_diff(kept.1) <= widest;
                (kept.1, closing) = if is_joined { (next.1, closing - 1) } else { (kept.1, closing) };
                is_joined
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn stretches_hold_the_times_that_they_were_given_also_when_coarsened() {
        let (mut rng, at) = (Xoshiro256PlusPlus::seed_from_u64(1), EventTime::from_millis);
        for _ in 0..500 {
            let times: Vec<i64> = (0..rng.random_range(0..20)).map(|_| rng.random_range(-100..100)).collect();
            let exact = Stretches::around(times.iter().copied().map(at), Span::milliseconds(4));
            let mut coarse = exact.clone();
            coarse.coarsen(3);
            assert!(coarse.0.len() <= 3 && coarse.hull() == exact.hull());
            for time in -110_i64..110 {
                let is_in = times.iter().any(|other| other.div_euclid(4) == time.div_euclid(4));
                assert_eq!(exact.contains(at(time)), is_in);
                let (other, is_in_other) = ((at(-9)..at(30)).into(), (-9..30).contains(&time));
                assert_eq!(exact.intersection(&other).contains(at(time)), is_in && is_in_other);
                assert_eq!(exact.without(&other).contains(at(time)), is_in && !is_in_other);
                assert!(coarse.contains(at(time)) || !is_in);
            }
        }
    }
}
