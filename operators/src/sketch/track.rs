//! One group's sketches and candidates in one series of windows.
//!
//! Each bucket has a sketch, and one more holds their sum over a window. That one is moved to whichever open
//! window has changed. A window's candidates are the best of those that it had and the keys that have changed.
//! When counts may have fallen, its buckets' own candidates compete too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::Result;

use super::{CountMin, Precision};
use crate::top_k::Phase;
use crate::{Entries, Entry, Key};

/// How many candidates are kept beyond twice the entries of a board.
const SPARE: usize = 64;

/// A key beside its hash.
pub(super) type Hashed<K> = (K, u64);

/// A bucket's number, and what a pane adds to its keys.
type Changes<'a, K> = (i64, &'a [(Hashed<K>, i64)]);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bucket<K> {
    sketch: CountMin,
    candidates: Vec<Hashed<K>>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Open<K> {
    candidates: Vec<Hashed<K>>,
    /// Its board, once that has had an entry.
    board: Option<Entries<K>>,
}

pub(super) struct Track<K> {
    pub buckets: BTreeMap<i64, Bucket<K>>,
    /// The windows that have been looked at and are open, and the newest.
    pub windows: BTreeMap<i64, Open<K>>,
    /// The sum of the buckets of a window.
    sum: (Option<i64>, CountMin),
}

impl<K> Default for Track<K> {
    fn default() -> Self {
        Self { buckets: BTreeMap::new(), windows: BTreeMap::new(), sum: Default::default() }
    }
}

/// The keys with the highest estimates above zero, best first.
fn best<'a, K: Key>(
    keys: impl Iterator<Item = &'a Hashed<K>>,
    estimate: impl Fn(u64) -> i64,
    limit: usize,
) -> Vec<(Entry<K>, u64)> {
    let (mut heap, mut floor) = (BTreeSet::new(), 1);
    for (key, hash) in keys {
        let count = estimate(*hash);
        if count >= floor && heap.insert((Entry { key: key.clone(), count }, *hash)) && heap.len() > limit {
            floor = heap.pop_last().expect("it is over the limit").0.count;
        }
    }
    heap.into_iter().collect()
}

fn hashed<K>(ranking: Vec<(Entry<K>, u64)>) -> Vec<Hashed<K>> {
    ranking.into_iter().map(|(entry, hash)| (entry.key, hash)).collect()
}

impl<K: Key> Track<K> {
    /// Ends a tick in which buckets have had `changes`. `report` gets each window whose board has changed or is
    /// final, with its old board, its new one, and whether it is final.
    pub fn close_tick(
        &mut self,
        (phase, precision): (Phase, Precision),
        changes: &[Changes<'_, K>],
        mut report: impl FnMut(i64, Option<Entries<K>>, Entries<K>, bool),
    ) -> Result<()> {
        let (limit, mut stale) = (2 * phase.k + SPARE, BTreeSet::new());
        for (number, counts) in changes.iter().filter(|(number, _)| !phase.holding(*number).is_empty()) {
            let mut added = CountMin::default();
            counts.iter().try_for_each(|((_, hash), count)| added.add(precision, *hash, *count))?;
            if self.sum.0.is_some_and(|window| phase.covered(window).contains(number)) {
                self.sum.1.merge(precision, 1, &added)?;
            }
            let Bucket { sketch, candidates, is_unsaved } = match self.buckets.get_mut(number) {
                Some(bucket) => bucket.sketch.absorb(precision, &added).map(|()| bucket)?,
                None => (self.buckets.entry(*number)).or_insert(Bucket {
                    sketch: added,
                    candidates: Vec::new(),
                    is_unsaved: true,
                }),
            };
            let keys = candidates.iter().chain(counts.iter().map(|(key, _)| key));
            (*candidates, *is_unsaved) =
                (hashed(best(keys, |it| sketch.estimate(precision, it), limit)), true);
            stale.extend(phase.holding(*number));
        }
        if self.buckets.is_empty() {
            return Ok(());
        }
        stale.extend(Some(phase.newest).filter(|newest| !self.windows.contains_key(newest)));

        for window in stale {
            self.move_sum(window, (phase, precision))?;
            let changed = changes.iter().filter(|(number, _)| phase.covered(window).contains(number));
            let changed = changed.flat_map(|(_, counts)| *counts);
            let may_have_fallen =
                !self.windows.contains_key(&window) || changed.clone().any(|(_, it)| *it < 0);
            let of_buckets = self.buckets.range(phase.covered(window)).filter(|_| may_have_fallen);
            let earlier = self.windows.range(..=window).next_back().into_iter();
            let keys = (earlier.flat_map(|(_, open)| &open.candidates))
                .chain(of_buckets.flat_map(|(_, bucket)| &bucket.candidates))
                .chain(changed.map(|(key, _)| key));
            let ranking = best(keys, |hash| self.sum.1.estimate(precision, hash), limit);
            let entries = ranking.iter().take(phase.k).map(|(entry, _)| entry.clone()).collect();
            let new = Entries::new(entries, Some(self.sum.1.accuracy(precision)));
            let open = self.windows.entry(window).or_insert(Open { candidates: Vec::new(), board: None });
            open.candidates = hashed(ranking);
            if open.board.as_deref().unwrap_or_default() != &*new {
                let old = open.board.replace(new.clone());
                if phase.provisional {
                    report(window, old, new, false);
                }
            }
        }
        for (window, open) in self.windows.range_mut(phase.closing()) {
            if let Some(board) = open.board.take() {
                report(*window, phase.provisional.then(|| board.clone()), board, true);
            }
        }

        if self.sum.0.is_some() {
            self.move_sum(phase.newest, (phase, precision))?;
        }
        self.buckets = self.buckets.split_off(&phase.first_needed());
        self.windows = self.windows.split_off(&phase.first_open.min(phase.newest));
        if self.buckets.is_empty() {
            *self = Self::default();
        }
        Ok(())
    }

    fn move_sum(&mut self, window: i64, (phase, precision): (Phase, Precision)) -> Result<()> {
        for (sign, range) in phase.between(self.sum.0.replace(window), window) {
            self.buckets
                .range(range)
                .try_for_each(|(_, it)| self.sum.1.merge(precision, sign, &it.sketch))?;
        }
        Ok(())
    }

    pub fn footprint(&self) -> usize {
        let keys = |keys: &Vec<Hashed<K>>| size_of_val(&keys[..]);
        let buckets =
            self.buckets.values().map(|bucket| bucket.sketch.footprint() + keys(&bucket.candidates));
        let windows = self.windows.values().map(|open| 2 * keys(&open.candidates));
        self.sum.1.footprint() + buckets.chain(windows).sum::<usize>()
    }
}
