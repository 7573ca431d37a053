//! How many different values there are.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::fast::RandomState;
use tidewheel_dataflow::{Data, Result, stable_hash};

use super::extremes::over_contenders;
use super::{Aggregate, Contenders};

/// The exact number of different values.
pub struct Distinct<F>(pub F);

fn change<V: Eq + Hash>(values: &mut HashMap<V, i64, RandomState>, value: V, copies: i64) {
    match values.entry(value) {
        Entry::Occupied(held) if *held.get() == -copies => drop(held.remove()),
        place => *place.or_default() += copies,
    }
}

impl<T, V: Data + Eq + Hash, F: Fn(&T) -> V + Send + Sync + 'static> Aggregate<T> for Distinct<F> {
    type Accumulator = HashMap<V, i64, RandomState>;
    type Output = u64;
    const NAME: &'static str = "count_distinct";
    const RETRACTS: bool = true;

    fn add(&self, values: &mut Self::Accumulator, record: T, copies: i64) {
        change(values, self.0(&record), copies);
    }

    fn merge(&self, values: &mut Self::Accumulator, other: Self::Accumulator) {
        other.into_iter().for_each(|(value, copies)| change(values, value, copies));
    }

    fn result(&self, values: &Self::Accumulator) -> Result<u64> {
        Ok(values.len() as u64)
    }
}

/// How many of the lowest hashes are kept.
const SAMPLE: usize = 4096;

/// An estimate of the number of different values, from how dense their 4,096 lowest hashes are.
///
/// It is exact below 4,096. Above, its standard error is 1.6%, and it takes about 120 kB. On revised
/// input it keeps every hash, since any may be needed when a lower one is taken back.
pub struct ApproximateDistinct<F>(pub F);

impl<T, V: Data, F: Fn(&T) -> V + Send + Sync + 'static> Aggregate<T> for ApproximateDistinct<F> {
    type Accumulator = Contenders<Reverse<u64>, ()>;
    type Output = u64;
    over_contenders!("approximate_distinct", |_distinct| SAMPLE);

    fn add(&self, hashes: &mut Self::Accumulator, record: T, copies: i64) {
        hashes.add(Reverse(stable_hash(&self.0(&record))), (), copies);
    }

    fn result(&self, hashes: &Self::Accumulator) -> Result<u64> {
        Ok(match hashes.iter().nth(SAMPLE - 1) {
            Some((Reverse(highest), ..)) => {
                ((SAMPLE - 1) as f64 * (u64::MAX as f64 / *highest as f64)).round() as u64
            }
            None => hashes.iter().count() as u64,
        })
    }
}
