//! Turns a revised stream into records that a sink can append.

use std::hash::Hash;
use std::marker::PhantomData;

use hashbrown::hash_map::{Entry, HashMap};
use serde::{Deserialize, Serialize};

use crate::operator::Retention;
use crate::row::consolidate_by;
use crate::state::{ByKey, ByValue, Grouping, Ledger};
use crate::{Data, Error, EventTime, KeyGroup, Operator, Output, Result, Row, Stream, Updates};

/// A record that comes, or goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change<T> {
    /// How many copies come; negative if they are taken back.
    pub diff: i64,
    /// The record.
    pub value: T,
}

/// The new state of one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upsert<K, T> {
    /// The key.
    pub key: K,
    /// Its record from now on, or `None` if the key is deleted.
    pub value: Option<T>,
}

impl<T: Data> Stream<T> {
    /// Each tick's net changes, as records that are never taken back.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let changes = results([(0, 'a'), (5, 'a')], |letters| {
    ///     letters.key_by(|letter| *letter).count().map(|count| count.value).changes()
    /// });
    /// assert_eq!(changes.iter().map(|change| (change.diff, change.value)).collect::<Vec<_>>(), [(-1, 1), (1, 1), (1, 2)]);
    /// ```
    pub fn changes(self) -> Stream<Change<T>> {
        self.operator("changes", |mut stream| {
            if stream.shape.updates == Updates::Changes {
                stream = stream.exchange(|value| Some(KeyGroup::of(value))).within_ticks(ByValue, net);
            }
            let change = |Row { value, time, diff, origin }| Row {
                value: Change { diff, value },
                time,
                diff: 1,
                origin,
            };
            let changes = stream.map_rows("changes", move |rows| rows.into_iter().map(change).collect());
            changes.into_changelog()
        })
    }

    /// The new record of each `key` that a tick changed, or its deletion. At most one record may
    /// have a key at a time; two that come in one tick end the run.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let upserts = results([(0, 'a'), (5, 'a')], |letters| {
    ///     letters.key_by(|letter| *letter).count().upserts(|count| count.key)
    /// });
    /// assert_eq!(upserts[1], Upsert { key: 'a', value: Some(Keyed { key: 'a', value: 2 }) });
    /// ```
    pub fn upserts<K: Data + Hash + Eq>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<Upsert<K, T>> {
        self.operator("upserts", |stream| {
            let is_net = stream.shape.updates != Updates::Changes;
            let keyed =
                stream.map(move |value| (key(&value), value)).exchange(|(key, _)| Some(KeyGroup::of(key)));
            keyed
                .within_ticks(ByKey, move |rows| upserts(if is_net { rows } else { net(rows)? }))
                .into_changelog()
        })
    }

    /// Marks the stream as one whose records describe retractions, and are never retracted themselves.
    fn into_changelog(mut self) -> Self {
        self.shape.revised_if_late_at = None;
        self.with_updates(Updates::Appends).undated()
    }

    /// Passes all of a worker's rows of each tick through `close`. Nothing is kept between ticks.
    fn within_ticks<U: Data, By: Grouping<T>>(
        self,
        _: By,
        close: impl Fn(Vec<Row<T>>) -> Result<Vec<Row<U>>> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.apply_unnamed(
            "rows of the tick",
            Retention::WithinTick,
            WithinTicks(close, PhantomData::<(T, By)>),
        )
    }
}

/// The net change of each value, wherever and whenever its rows are from.
fn net<T: Data>(mut rows: Vec<Row<T>>) -> Result<Vec<Row<T>>> {
    consolidate_by(&mut rows, |_| ())?;
    Ok(rows.into_iter().map(|row| Row::computed(row.value, EventTime::MIN, row.diff)).collect())
}

fn upserts<K: Data + Hash + Eq, T: Data>(rows: Vec<Row<(K, T)>>) -> Result<Vec<Row<Upsert<K, T>>>> {
    let mut by_key = HashMap::with_capacity(rows.len());
    for Row { value: (key, value), diff, origin, .. } in rows {
        let held = by_key.entry(key);
        let has_record = matches!(&held, Entry::Occupied(held) if matches!(held.get(), (Some(_), _)));
        if diff > i64::from(!has_record) {
            let key = serde_json::to_string(held.key()).unwrap_or_default();
            return Err(Error::Input(format!(
                "two records have the upsert key {key}; add what tells them apart to it"
            )));
        }
        let held = held.or_insert((None, origin));
        held.1 = origin.max(held.1);
        if diff > 0 {
            held.0 = Some(value);
        }
    }
    let upsert =
        |(key, (value, origin))| Row { value: Upsert { key, value }, time: EventTime::MIN, diff: 1, origin };
    Ok(by_key.into_iter().map(upsert).collect())
}

struct WithinTicks<F, T, By>(F, PhantomData<(T, By)>);

impl<T: Data, U: Data, F, By: Grouping<T>> Operator for WithinTicks<F, T, By>
where
    F: Fn(Vec<Row<T>>) -> Result<Vec<Row<U>>> + Send + Sync + 'static,
{
    type In = T;
    type Out = U;
    type State = Ledger<T, By>;

    fn apply(&self, held: &mut Self::State, rows: Vec<Row<T>>, output: &mut Output<U>) -> Result<()> {
        held.extend(Some(output.tick()), rows);
        Ok(())
    }

    fn close_tick(&self, held: &mut Self::State, output: &mut Output<U>) -> Result<()> {
        output.extend(self.0(held.take(output.tick()))?);
        Ok(())
    }
}
