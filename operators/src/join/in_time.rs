//! Joins of records that are near each other in time.
//!
//! A tick's new left rows meet the old right ones, and its new right rows meet all left ones. So each
//! pair is emitted once, with the product of the two signs, and retractions need no other care.

use std::marker::PhantomData;
use std::ops::Range;

use tidewheel_dataflow::{Data, Error, EventTime, Output, Result, Row, Span, Stream, Tick, Timing, Updates};

use super::{Side, both_sides};
use crate::keyed::{KeyLogic, Next, Timeline, per_key};
use crate::{Key, KeyedStream, Windowed, Windows};

impl<K: Key, L: Data> KeyedStream<K, L> {
    /// Pairs each record with those of `other` that have its key, and are dated from `before` earlier
    /// to `after` later, both included. A pair comes as soon as both have, dated as the later one.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let pairs = results([(0, 'A'), (30, 'a'), (90, 'a')], |events| {
    ///     let (shown, clicked) = events.split(|event| event.is_uppercase());
    ///     shown.key_by(char::to_ascii_lowercase).interval_join(clicked.key_by(|ad| *ad), Span::ZERO, Span::minutes(1))
    /// });
    /// assert_eq!(pairs, [('A', 'a')]);
    /// ```
    pub fn interval_join<R: Data>(
        self,
        other: KeyedStream<K, R>,
        before: Span,
        after: Span,
    ) -> Stream<(L, R)> {
        self.join_in_time(("interval_join", format!("{before} before to {after} after")), other, |_| {
            Interval { before, after }
        })
        .with_lookback(before.max(after))
    }

    /// Pairs each record with those of `other` that have its key, once for each window that holds
    /// both. A pair comes as soon as both have.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let pairs = results([(0, 'A'), (30, 'a'), (90, 'a')], |events| {
    ///     let (shown, clicked) = events.split(|event| event.is_uppercase());
    ///     shown.key_by(char::to_ascii_lowercase).window_join(clicked.key_by(|ad| *ad), Windows::tumbling(Span::minutes(1)))
    /// });
    /// assert_eq!((pairs.len(), pairs[0].value), (1, ('A', 'a')));
    /// ```
    pub fn window_join<R: Data>(
        self,
        other: KeyedStream<K, R>,
        windows: Windows,
    ) -> Stream<Windowed<K, (L, R)>> {
        windows.require_fit(&self.0, "window_join");
        let warm_up = windows.create_warm_up(self.0.timing());
        self.join_in_time(("window_join", windows.to_string()), other, |timing| SameWindow {
            windows,
            timing,
        })
        .with_warm_up(warm_up)
    }

    fn join_in_time<R: Data, N: Nearness<K, L, R>>(
        self,
        (name, reach): (&str, String),
        other: KeyedStream<K, R>,
        nearness: impl FnOnce(Timing) -> N,
    ) -> Stream<N::Out> {
        self.0.require_event_time(name);
        other.0.require_event_time(name);
        self.0.operator(name, |left| {
            let rows = both_sides(left, other);
            rows.depends_on("the reach", reach);
            let (timing, updates) =
                (rows.timing(), if rows.is_revised() { Updates::Changes } else { Updates::Appends });
            per_key(rows, InTime { nearness: nearness(timing), values: PhantomData }).with_updates(updates)
        })
    }
}

/// Which records pair up, and what a pair becomes. A later record's partners never end earlier.
trait Nearness<K, L, R>: Send + Sync + 'static {
    type Out: Data;

    fn partners_of_left(&self, time: EventTime) -> Range<EventTime>;
    fn partners_of_right(&self, time: EventTime) -> Range<EventTime>;
    fn emit(&self, key: &K, left: &Row<L>, right: &Row<R>, diff: i64, output: &mut Output<Self::Out>);
}

struct Interval {
    before: Span,
    after: Span,
}

impl<K, L: Data, R: Data> Nearness<K, L, R> for Interval {
    type Out = (L, R);

    fn partners_of_left(&self, time: EventTime) -> Range<EventTime> {
        time - self.before..time + self.after + Span::MILLISECOND
    }

    fn partners_of_right(&self, time: EventTime) -> Range<EventTime> {
        time - self.after..time + self.before + Span::MILLISECOND
    }

    fn emit(&self, _: &K, left: &Row<L>, right: &Row<R>, diff: i64, output: &mut Output<(L, R)>) {
        let (time, origin) = (left.time, left.origin).max((right.time, right.origin));
        output.push(Row { value: (left.value.clone(), right.value.clone()), time, diff, origin });
    }
}

struct SameWindow {
    windows: Windows,
    timing: Timing,
}

impl<K: Key, L: Data, R: Data> Nearness<K, L, R> for SameWindow {
    type Out = Windowed<K, (L, R)>;

    fn partners_of_left(&self, time: EventTime) -> Range<EventTime> {
        let (bucket, length) = (self.windows.bucket_of(time, self.timing), self.windows.buckets());
        self.windows.start_of(bucket + 1 - length, self.timing)
            ..self.windows.start_of(bucket + length, self.timing)
    }

    fn partners_of_right(&self, time: EventTime) -> Range<EventTime> {
        Nearness::<K, L, R>::partners_of_left(self, time)
    }

    fn emit(&self, key: &K, left: &Row<L>, right: &Row<R>, diff: i64, output: &mut Output<Self::Out>) {
        let [a, b] = [left.time, right.time].map(|time| self.windows.bucket_of(time, self.timing));
        for number in a.max(b)..a.min(b) + self.windows.buckets() {
            let (window, value) =
                (self.windows.window(number, self.timing), (left.value.clone(), right.value.clone()));
            if window.start >= output.complete_from() {
                output.push(Windowed { window, key: key.clone(), value }.into_row(diff));
            }
        }
    }
}

struct InTime<N, L, R> {
    nearness: N,
    values: PhantomData<(L, R)>,
}

impl<K, L: Data, R: Data, N: Nearness<K, L, R>> KeyLogic<K> for InTime<N, L, R> {
    type In = Side<L, R>;
    type Out = N::Out;
    type State = (Timeline<L>, Timeline<R>);

    fn absorb(
        &self,
        (lefts, rights): &mut Self::State,
        row: Row<Side<L, R>>,
        output: &Output<N::Out>,
    ) -> Tick {
        let Row { value, time, diff, origin } = row;
        match value {
            Side::Left(value) => lefts.push(Row { value, time, diff, origin }),
            Side::Right(value) => rights.push(Row { value, time, diff, origin }),
        }
        output.tick()
    }

    fn fire(&self, key: &K, (lefts, rights): &mut Self::State, output: &mut Output<N::Out>) -> Result<Next> {
        let (nearness, closed_before) = (&self.nearness, output.closed_before());
        let mut pair = |left: &Row<L>, right: &Row<R>| {
            left.diff
                .checked_mul(right.diff)
                .map(|diff| nearness.emit(key, left, right, diff, output))
                .ok_or(Error::Overflow)
        };
        for left in lefts.arrived()? {
            rights.during(nearness.partners_of_left(left.time)).try_for_each(|right| pair(left, right))?;
        }
        lefts.settle()?;
        for right in rights.arrived()? {
            lefts.during(nearness.partners_of_right(right.time)).try_for_each(|left| pair(left, right))?;
        }
        rights.settle()?;

        let (left_needed, right_needed) =
            (|time| nearness.partners_of_left(time).end, |time| nearness.partners_of_right(time).end);
        while lefts.pop_if(|time| left_needed(time) <= closed_before).is_some() {}
        while rights.pop_if(|time| right_needed(time) <= closed_before).is_some() {}
        let needed_until = lefts.last_time().map(left_needed).max(rights.last_time().map(right_needed));
        Ok(needed_until.map_or(Next::Forget, |time| Next::At(output.lateness().closes(time))))
    }
}
