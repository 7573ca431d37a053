//! The best records of each key so far.

use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, Stream, Tick, Updates};

use super::{Key, KeyLogic, KeyedStream, Next, per_key};
use crate::Aggregations;
use crate::aggregate::{TopN, best_first};

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// The `n` records of each key with the highest `rank` so far. Ties go to the lower record, by
    /// its fields. A record that is pushed out is taken back. The results have no event time.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let highest = results([(0, 5), (1, 9), (2, 7)], |bids| bids.key_by(|_| ()).top_n(2, |bid| *bid));
    /// assert_eq!(highest, [7, 9]);
    /// ```
    pub fn top_n<R: Data + PartialOrd>(
        self,
        n: usize,
        rank: impl Fn(&T) -> R + Send + Sync + 'static,
    ) -> Stream<T> {
        self.0.operator("top_n", |rows| match rows.is_revised() {
            // Any record may be needed when a better one is taken back, so all are kept.
            true => KeyedStream(rows).aggregate(TopN(n, rank)).flat_map(|best| best.value),
            false => {
                rows.depends_on("the n", n);
                let rank = Arc::new(rank);
                let same_rank = Arc::clone(&rank);
                let contenders = rows.map_rows("top_n", move |rows| without_beaten(rows, n, &*same_rank));
                per_key(contenders, Best { n, rank, values: PhantomData })
                    .with_updates(Updates::NetChanges)
                    .undated()
            }
        })
    }

    /// The latest record of each key by event time, or by position in the input among equals.
    /// It is taken back when a later one comes. The results have no event time.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let prices = results([(0, ('a', 5)), (1, ('a', 3))], |prices| prices.key_by(|price| price.0).latest());
    /// assert_eq!(prices, [('a', 3)]);
    /// ```
    pub fn latest(self) -> Stream<T> {
        self.0.require_event_time("latest");
        self.0.operator("latest", |rows| {
            let placed = |row: Row<(K, T)>| {
                let place = (row.time, row.origin);
                row.map(|(key, value)| (key, (place, value)))
            };
            let rows = rows.map_rows("latest", move |rows| rows.into_iter().map(placed).collect());
            KeyedStream(rows).top_n(1, |(place, _)| *place).map(|(_, value)| value)
        })
    }
}

/// Drops the rows that `n` others of their batch beat, so that a hot key's records need not travel.
fn without_beaten<K: Key, T: Data, R: PartialOrd>(
    mut rows: Vec<Row<(K, T)>>,
    n: usize,
    rank: impl Fn(&T) -> R,
) -> Vec<Row<(K, T)>> {
    let (hasher, mut is_beaten) = (RandomState::default(), vec![false; rows.len()]);
    let mut places: Vec<_> =
        rows.iter().map(|row| hasher.hash_one(&row.value.0)).zip(0..rows.len()).collect();
    places.sort_unstable_by_key(|(hash, _)| *hash);
    for rivals in places
        .chunk_by_mut(|a, b| a.0 == b.0 && rows[a.1].value.0 == rows[b.1].value.0)
        .filter(|rivals| rivals.len() > n)
    {
        rivals.select_nth_unstable_by(n, |(_, a), (_, b)| {
            let (a, b) = (&rows[*a], &rows[*b]);
            best_first((&rank(&a.value.1), &a.value.1), (&rank(&b.value.1), &b.value.1))
                .then(a.origin.cmp(&b.origin))
        });
        rivals[n..].iter().for_each(|(_, place)| is_beaten[*place] = true);
    }
    let mut is_beaten = is_beaten.into_iter();
    rows.retain(|_| is_beaten.next() == Some(false));
    rows
}

/// For input that is never taken back, so that only the best `n` need be kept.
struct Best<T, Rank> {
    n: usize,
    rank: Arc<Rank>,
    values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Leaders<T> {
    /// Best first, each with whether it has been emitted.
    best: Vec<(Row<T>, bool)>,
    /// Emitted, and pushed out in this tick.
    pushed_out: Vec<Row<T>>,
}

impl<T> Default for Leaders<T> {
    fn default() -> Self {
        Self { best: Vec::new(), pushed_out: Vec::new() }
    }
}

impl<K, T: Data, R: PartialOrd, Rank: Fn(&T) -> R + Send + Sync + 'static> KeyLogic<K> for Best<T, Rank> {
    type In = T;
    type Out = T;
    type State = Leaders<T>;

    fn absorb(&self, leaders: &mut Leaders<T>, row: Row<T>, output: &Output<T>) -> Tick {
        let rank = (self.rank)(&row.value);
        // Among equal records the one that is out stays, so that a tick's changes never cancel.
        let stays_ahead = |(held, is_emitted): &(Row<T>, bool)| {
            let order = best_first((&(self.rank)(&held.value), &held.value), (&rank, &row.value));
            order.is_lt() || order.is_eq() && (*is_emitted || held.origin <= row.origin)
        };
        let place = leaders.best.partition_point(stays_ahead);
        let copies = (self.n - place).min(row.diff as usize);
        for row in std::iter::repeat_n(Row { time: EventTime::MIN, diff: 1, ..row }, copies) {
            if leaders.best.len() == self.n {
                leaders
                    .pushed_out
                    .extend(leaders.best.pop().filter(|(_, is_emitted)| *is_emitted).map(|(old, _)| old));
            }
            if leaders.best.len() == leaders.best.capacity() {
                // Grows as a `Vec` would, but never past `n`.
                leaders.best.reserve_exact(leaders.best.len().max(4).min(self.n - leaders.best.len()));
            }
            leaders.best.insert(place, (row, false));
        }
        output.tick()
    }

    fn fire(&self, _: &K, leaders: &mut Leaders<T>, output: &mut Output<T>) -> Result<Next> {
        for old in std::mem::take(&mut leaders.pushed_out) {
            output.push(Row { diff: -1, ..old });
        }
        for (row, is_emitted) in leaders.best.iter_mut().filter(|(_, is_emitted)| !is_emitted) {
            *is_emitted = true;
            output.push(row.clone());
        }
        Ok(Next::Wait)
    }
}
