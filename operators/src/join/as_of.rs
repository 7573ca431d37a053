//! Looks records up in a table that changes, as it was at their time.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, Span, Stream, Tick, Timing, Updates};

use super::{Side, both_sides};
use crate::keyed::{KeyLogic, Next, Published, Timeline, per_key};
use crate::{Key, KeyedStream};

impl<K: Key, L: Data> KeyedStream<K, L> {
    /// Pairs each record with the latest record of `table` that has its key and is not dated after
    /// it, or with `None`. Each key's latest version is kept for good.
    ///
    /// A pair comes once the watermarks of both sides have passed the record. With allowed lateness,
    /// a late version revises the pairs that it applies to.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let converted = results([(0, 1), (5, 100), (10, 2), (20, 200), (30, 3)], |numbers| {
    ///     let (orders, rates) = numbers.split(|number| *number < 100);
    ///     orders.key_by(|_| 'E').join_as_of(rates.key_by(|_| 'E'))
    /// });
    /// assert_eq!(converted, [(1, None), (2, Some(100)), (3, Some(200))]);
    /// ```
    pub fn join_as_of<R: Data>(self, table: KeyedStream<K, R>) -> Stream<(L, Option<R>)> {
        self.0.require_event_time("join_as_of");
        table.0.require_event_time("join_as_of");
        self.0.operator("join_as_of", |records| {
            let rows = both_sides(records, table);
            let timing = rows.timing();
            per_key(rows, AsOf { timing, values: PhantomData }).with_late_updates(Updates::Changes)
        })
    }
}

struct AsOf<L, R> {
    timing: Timing,
    values: PhantomData<(L, R)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct History<L, R> {
    records: Timeline<L>,
    versions: Timeline<R>,
    /// The pairs of records dated before this have been emitted.
    paired_before: EventTime,
    published: Published<(L, Option<R>)>,
}

impl<L, R> Default for History<L, R> {
    fn default() -> Self {
        Self {
            records: Timeline::default(),
            versions: Timeline::default(),
            paired_before: EventTime::MIN,
            published: Published::default(),
        }
    }
}

impl<K, L: Data, R: Data> KeyLogic<K> for AsOf<L, R> {
    type In = Side<L, R>;
    type Out = (L, Option<R>);
    type State = History<L, R>;

    fn absorb(&self, history: &mut Self::State, row: Row<Side<L, R>>, _: &Output<Self::Out>) -> Tick {
        let Row { value, time, diff, origin } = row;
        match value {
            Side::Left(value) => history.records.push(Row { value, time, diff, origin }),
            Side::Right(value) => history.versions.push(Row { value, time, diff, origin }),
        }
        self.timing.tick_after(time)
    }

    fn fire(&self, _: &K, history: &mut Self::State, output: &mut Output<Self::Out>) -> Result<Next> {
        let History { records, versions, paired_before, published } = history;
        let (now, closed_before) = (output.tick().time(), output.closed_before());
        let from = [records.settle()?, versions.settle()?]
            .into_iter()
            .flatten()
            .fold(std::mem::replace(paired_before, now), Ord::min);
        let version_before = |time| versions.during(EventTime::MIN..time).next_back();
        let pair = |record: &Row<L>| {
            let version =
                version_before(record.time + Span::MILLISECOND).map(|version| version.value.clone());
            record.clone().map(|record| (record, version))
        };
        published.replace(from..now, records.during(from..now).map(pair), closed_before, output)?;

        published.forget_before(closed_before);
        records.forget_before(closed_before);
        if let Some(in_force) = version_before(closed_before).map(|version| version.time) {
            versions.forget_before(in_force);
        }
        Ok(match (records.next_time(now), records.last_time()) {
            (Some(waiting), _) => Next::At(self.timing.tick_after(waiting)),
            (None, Some(last)) => Next::At(output.lateness().closes(last + Span::MILLISECOND)),
            (None, None) if versions.last_time().is_some() => Next::Wait,
            (None, None) => Next::Forget,
        })
    }
}
