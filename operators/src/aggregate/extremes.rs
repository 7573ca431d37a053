//! The lowest, the highest and the best few.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Result, canonical};

use super::Aggregate;

/// Orders (rank, item) pairs: higher ranks first, those like NaN last, and then by their fields.
#[inline]
pub(crate) fn best_first<R: PartialOrd, T: Serialize>(a: (&R, &T), b: (&R, &T)) -> Ordering {
    let is_unordered = |rank: &R| rank.partial_cmp(rank).is_none();
    let by_rank = match (is_unordered(a.0), is_unordered(b.0)) {
        (false, false) => b.0.partial_cmp(a.0).unwrap_or(Ordering::Equal),
        (a, b) => a.cmp(&b),
    };
    by_rank.then_with(|| canonical::compare(a.1, b.1))
}

#[derive(Clone, Serialize, Deserialize)]
struct Contender<R, T>(R, T);

impl<R: PartialOrd + Serialize, T: Serialize> Ord for Contender<R, T> {
    fn cmp(&self, other: &Self) -> Ordering {
        // The rank is compared by its fields too, since 0.0 and -0.0 are equal and yet differ.
        best_first((&self.0, &(&self.1, &self.0)), (&other.0, &(&other.1, &other.0)))
    }
}

impl<R: PartialOrd + Serialize, T: Serialize> PartialOrd for Contender<R, T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R: PartialOrd + Serialize, T: Serialize> PartialEq for Contender<R, T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<R: PartialOrd + Serialize, T: Serialize> Eq for Contender<R, T> {}

/// Items by rank, best first, each with its number of copies.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "R: Data + PartialOrd, T: Data")]
pub struct Contenders<R, T>(BTreeMap<Contender<R, T>, i64>);

impl<R, T> Default for Contenders<R, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Data + PartialOrd, T: Data> Contenders<R, T> {
    pub(super) fn add(&mut self, rank: R, item: T, copies: i64) {
        match self.0.entry(Contender(rank, item)) {
            Entry::Vacant(place) => drop(place.insert(copies)),
            Entry::Occupied(held) if *held.get() == -copies => drop(held.remove()),
            Entry::Occupied(held) => *held.into_mut() += copies,
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(Contender(rank, item), copies)| self.add(rank, item, copies));
    }

    pub(super) fn keep(&mut self, best: usize) {
        while self.0.len() > best {
            self.0.pop_last();
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&R, &T, usize)> {
        self.0
            .iter()
            .filter(|(_, copies)| **copies > 0)
            .map(|(Contender(rank, item), copies)| (rank, item, *copies as usize))
    }

    fn best(&self) -> R {
        self.iter().next().expect("a result is of at least one record").0.clone()
    }
}

/// Fills in an aggregate whose accumulator is [`Contenders`], of which it needs `$kept`.
macro_rules! over_contenders {
    ($name:literal, |$this:ident| $kept:expr) => {
        const NAME: &'static str = $name;
        const RETRACTS: bool = true;

        fn merge(&self, contenders: &mut Self::Accumulator, other: Self::Accumulator) {
            contenders.merge(other);
        }

        fn trim(&self, contenders: &mut Self::Accumulator) {
            let $this = self;
            contenders.keep($kept);
        }
    };
}
pub(super) use over_contenders;

/// The highest of a value in each record. On revised input it keeps every value.
pub struct Max<F>(pub F);

impl<T, V: Data + PartialOrd, F: Fn(&T) -> V + Send + Sync + 'static> Aggregate<T> for Max<F> {
    type Accumulator = Contenders<V, ()>;
    type Output = V;
    over_contenders!("max", |_max| 1);

    fn add(&self, values: &mut Self::Accumulator, record: T, copies: i64) {
        values.add(self.0(&record), (), copies);
    }

    fn result(&self, values: &Self::Accumulator) -> Result<V> {
        Ok(values.best())
    }
}

/// The lowest of a value in each record. On revised input it keeps every value.
pub struct Min<F>(pub F);

impl<T, V: Data + PartialOrd, F: Fn(&T) -> V + Send + Sync + 'static> Aggregate<T> for Min<F> {
    type Accumulator = Contenders<Reverse<V>, ()>;
    type Output = V;
    over_contenders!("min", |_min| 1);

    fn add(&self, values: &mut Self::Accumulator, record: T, copies: i64) {
        values.add(Reverse(self.0(&record)), (), copies);
    }

    fn result(&self, values: &Self::Accumulator) -> Result<V> {
        Ok(values.best().0)
    }
}

/// The given number of records with the highest rank, best first. Ties go to the lower record, by
/// its fields. On revised input it keeps every record.
pub struct TopN<F>(pub usize, pub F);

impl<T: Data, R: Data + PartialOrd, F: Fn(&T) -> R + Send + Sync + 'static> Aggregate<T> for TopN<F> {
    type Accumulator = Contenders<R, T>;
    type Output = Vec<T>;
    over_contenders!("top_n", |top| top.0);

    fn add(&self, records: &mut Self::Accumulator, record: T, copies: i64) {
        records.add(self.1(&record), record, copies);
    }

    fn result(&self, records: &Self::Accumulator) -> Result<Vec<T>> {
        Ok(records
            .iter()
            .flat_map(|(_, record, copies)| std::iter::repeat_n(record, copies))
            .take(self.0)
            .cloned()
            .collect())
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("the top {}", self.0)]
    }
}
