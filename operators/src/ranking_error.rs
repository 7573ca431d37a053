//! How far published boards were from the true ones.

use hashbrown::HashMap;
use serde::Serialize;
use tidewheel_dataflow::Tally;

use crate::{Entries, Key};

/// The differences between some published boards and the true ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RankingError {
    /// How many boards were compared.
    pub boards: u64,
    /// How many of them differed.
    pub wrong_boards: u64,
    /// The entries of the true boards.
    pub entries: u64,
    /// Those whose key the published board lacked.
    pub missing: u64,
    /// Those whose key it had at another rank.
    pub misplaced: u64,
    /// The share of the entries that were not missing.
    pub recall: f64,
    /// The most by which the count of a key on both boards was off.
    pub largest_count_error: u64,
    /// How many such counts were further off than the error bound that their board gave.
    pub beyond_bound: u64,
}

/// That of no boards.
impl Default for RankingError {
    fn default() -> Self {
        RankingErrors::default().total()
    }
}

/// Adds up a [`RankingError`] from any thread. Clones share it.
#[derive(Clone, Debug)]
pub struct RankingErrors {
    /// Those of boards, wrong boards, entries, and the missing, misplaced and beyond their bound.
    sums: [Tally; 6],
    largest: Tally,
}

impl Default for RankingErrors {
    fn default() -> Self {
        Self { sums: Default::default(), largest: Tally::highest() }
    }
}

impl RankingErrors {
    /// Compares one board, unless it is empty both ways.
    pub fn compare<K: Key>(&self, published: &Entries<K>, truth: &Entries<K>) {
        let places: HashMap<_, _> = published.iter().enumerate().map(|(rank, it)| (&it.key, rank)).collect();
        let bound = published.accuracy().map_or(u64::MAX, |accuracy| accuracy.error_bound);
        let (mut missing, mut misplaced, mut beyond, mut largest) = (0, 0, 0, 0);
        for (rank, entry) in truth.iter().enumerate() {
            let Some(place) = places.get(&entry.key) else {
                missing += 1;
                continue;
            };
            let error = published[*place].count.abs_diff(entry.count);
            (misplaced, beyond) =
                (misplaced + usize::from(*place != rank), beyond + usize::from(error > bound));
            largest = largest.max(error);
        }
        let (exists, is_wrong) = (published.len() + truth.len() > 0, **published != **truth);
        let amounts = [exists.into(), is_wrong.into(), truth.len(), missing, misplaced, beyond];
        self.sums.iter().zip(amounts).for_each(|(sum, amount)| sum.add(amount as i128));
        self.largest.add(largest.into());
    }

    /// All comparisons so far.
    pub fn total(&self) -> RankingError {
        let [boards, wrong_boards, entries, missing, misplaced, beyond_bound] =
            self.sums.each_ref().map(|sum| sum.total() as u64);
        let (recall, largest_count_error) =
            (1.0 - missing as f64 / entries.max(1) as f64, self.largest.total() as u64);
        RankingError {
            boards,
            wrong_boards,
            entries,
            missing,
            misplaced,
            recall,
            largest_count_error,
            beyond_bound,
        }
    }

    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.sums.iter().chain([&self.largest])
    }
}
