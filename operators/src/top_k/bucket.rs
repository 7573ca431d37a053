//! The counts of one stretch of time, as immutable sorted runs.

use std::rc::Rc;

use tidewheel_dataflow::Result;

use super::dictionary::KeyId;
use crate::counts::add;

/// From this length on, a radix sort is the faster.
const RADIX_FROM: usize = 256;

/// Counts in order of key id, each id once.
pub(super) struct Run {
    pub ids: Vec<KeyId>,
    pub counts: Vec<i64>,
}

impl Run {
    pub fn new(mut counts: Vec<(KeyId, i64)>) -> Result<Self> {
        if counts.len() < RADIX_FROM || counts.is_sorted_by_key(|(id, _)| *id) {
            counts.sort_unstable_by_key(|(id, _)| *id);
        } else {
            radsort::sort_by_key(&mut counts, |(id, _)| *id);
        }
        let mut run = Self::with_capacity(counts.len());
        for same in counts.chunk_by(|a, b| a.0 == b.0) {
            run.ids.push(same[0].0);
            run.counts.push(same.iter().try_fold(0, |sum, (_, count)| add(sum, *count))?);
        }
        Ok(run.shrunk())
    }

    fn merge(&self, other: &Self) -> Result<Self> {
        let (mut run, mut left, mut right) = (Self::with_capacity(self.ids.len() + other.ids.len()), 0, 0);
        // Which side is next cannot be predicted, so this chooses by arithmetic and not by branching.
        while let (Some(a), Some(b)) = (self.ids.get(left), other.ids.get(right)) {
            run.ids.push(*a.min(b));
            run.counts
                .push(add(self.counts[left] * i64::from(a <= b), other.counts[right] * i64::from(b <= a))?);
            (left, right) = (left + usize::from(a <= b), right + usize::from(b <= a));
        }
        for (rest, from) in [(self, left), (other, right)] {
            run.ids.extend(&rest.ids[from..]);
            run.counts.extend(&rest.counts[from..]);
        }
        Ok(run.shrunk())
    }

    fn with_capacity(len: usize) -> Self {
        Self { ids: Vec::with_capacity(len), counts: Vec::with_capacity(len) }
    }

    /// Copies, since an allocator may keep the room that `shrink_to_fit` gives back.
    fn shrunk(self) -> Self {
        Self { ids: self.ids.clone(), counts: self.counts.clone() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyId, i64)> {
        self.ids.iter().copied().zip(self.counts.iter().copied())
    }

    pub fn get(&self, id: KeyId) -> i64 {
        self.ids.binary_search(&id).map_or(0, |place| self.counts[place])
    }
}

/// Runs that add up to a bucket's counts. Each is less than half the one before, so they are few.
#[derive(Default)]
pub(super) struct Bucket(Vec<Rc<Run>>);

impl Bucket {
    pub fn push(&mut self, mut run: Rc<Run>) -> Result<()> {
        while let Some(last) = self.0.pop_if(|last| last.ids.len() <= 2 * run.ids.len()) {
            run = Rc::new(last.merge(&run)?);
        }
        self.0.push(run);
        Ok(())
    }

    pub fn runs(&self) -> &[Rc<Run>] {
        &self.0
    }

    /// Its share of the memory of its runs, which other series may have too.
    pub fn footprint(&self) -> usize {
        let bytes =
            |run: &Rc<Run>| size_of::<Run>() + size_of_val(&run.ids[..]) + size_of_val(&run.counts[..]);
        self.0.iter().map(|run| bytes(run) / Rc::strong_count(run)).sum()
    }
}
