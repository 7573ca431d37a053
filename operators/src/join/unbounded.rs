//! The join of all records so far.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Error, EventTime, Output, Result, Row, Stream, Tick, Updates, consolidate};

use super::{Side, both_sides};
use crate::keyed::{KeyLogic, Next, per_key};
use crate::{Key, KeyedStream};

impl<K: Key, L: Data> KeyedStream<K, L> {
    /// Pairs each record with every record of `other` that has its key, whenever either comes.
    /// Both sides are kept for good, unless they are taken back. The pairs have no event time.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let pairs = results([(0, 11), (9, 21), (9, 22)], |numbers| {
    ///     let (low, high) = numbers.split(|number| *number < 20);
    ///     low.key_by(|number| number % 10).join(high.key_by(|number| number % 10))
    /// });
    /// assert_eq!(pairs, [(11, 21)]);
    /// ```
    pub fn join<R: Data>(self, other: KeyedStream<K, R>) -> Stream<(L, R)> {
        self.0.operator("join", |left| {
            let rows = both_sides(left, other);
            let updates = if rows.is_revised() { Updates::Changes } else { Updates::Appends };
            per_key(rows, Unbounded(PhantomData)).with_updates(updates).undated()
        })
    }
}

struct Unbounded<L, R>(PhantomData<(L, R)>);

/// One key's records on one side.
#[derive(Clone, Serialize, Deserialize)]
struct Records<T> {
    rows: Vec<Row<T>>,
    /// How many of them have met the other side. The rest are of this tick.
    paired: usize,
    retractions: usize,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), paired: 0, retractions: 0 }
    }
}

impl<T: Data> Records<T> {
    fn push(&mut self, value: T, diff: i64) {
        // Most keys get one row, and a `Vec` would make room for four.
        self.rows.reserve_exact(usize::from(self.rows.capacity() == 0));
        self.rows.push(Row::computed(value, EventTime::MIN, diff));
        self.retractions += usize::from(diff < 0);
    }

    /// Ends the tick. Retractions are cancelled once they are enough to pay for it.
    fn settle(&mut self) -> Result<()> {
        if 4 * self.retractions > self.rows.len() {
            consolidate(&mut self.rows)?;
            self.retractions = 0;
        }
        self.paired = self.rows.len();
        Ok(())
    }
}

impl<K, L: Data, R: Data> KeyLogic<K> for Unbounded<L, R> {
    type In = Side<L, R>;
    type Out = (L, R);
    type State = (Records<L>, Records<R>);

    fn absorb(
        &self,
        (lefts, rights): &mut Self::State,
        row: Row<Side<L, R>>,
        output: &Output<(L, R)>,
    ) -> Tick {
        match row.value {
            Side::Left(value) => lefts.push(value, row.diff),
            Side::Right(value) => rights.push(value, row.diff),
        }
        output.tick()
    }

    fn fire(&self, _: &K, (lefts, rights): &mut Self::State, output: &mut Output<(L, R)>) -> Result<Next> {
        let mut pair = |left: &Row<L>, right: &Row<R>| {
            let pair = |diff| Row::computed((left.value.clone(), right.value.clone()), EventTime::MIN, diff);
            left.diff.checked_mul(right.diff).map(|diff| output.push(pair(diff))).ok_or(Error::Overflow)
        };
        let (old_rights, new_rights) = rights.rows.split_at(rights.paired);
        for left in &lefts.rows[lefts.paired..] {
            old_rights.iter().try_for_each(|right| pair(left, right))?;
        }
        for right in new_rights {
            lefts.rows.iter().try_for_each(|left| pair(left, right))?;
        }
        lefts.settle()?;
        rights.settle()?;
        Ok(if lefts.rows.is_empty() && rights.rows.is_empty() { Next::Forget } else { Next::Wait })
    }
}
