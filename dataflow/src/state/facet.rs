//! A second way to split a state that is on disk, beside by key group.

use serde::{Deserialize, Serialize};

use crate::stable_hash;

const SLOTS: usize = u64::BITS as usize;

fn slot(name: &impl Serialize) -> usize {
    (stable_hash(name) >> (u64::BITS - SLOTS.ilog2())) as usize
}

/// The part of a state that goes by some of its names, such as some of a ranking's groups. Unlike a
/// share of the keys, each facet is given all rows, and takes from them what is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facet(u64);

impl Facet {
    /// The only facet of a state that is not split so.
    pub const WHOLE: Self = Self(u64::MAX);

    /// Whether what goes by this name is in this facet.
    pub fn has(self, name: &impl Serialize) -> bool {
        self == Self::WHOLE || self.0 >> slot(name) & 1 == 1
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// True of just one of a state's facets.
    pub(crate) fn is_first(self) -> bool {
        self.overlaps(Self(1))
    }
}

/// How many bytes of a state go by which names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights(Vec<usize>);

impl Weights {
    /// From each name, and its bytes.
    pub fn of<'a, Name: Serialize + 'a>(pieces: impl Iterator<Item = (&'a Name, usize)>) -> Self {
        let mut slots = vec![0; SLOTS];
        pieces.for_each(|(name, bytes)| slots[slot(name)] += bytes);
        Self(slots)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.into_iter().zip(other.0).map(|(own, other)| own + other).collect())
    }

    /// The smallest facets, each with its share of `bytes`.
    pub(crate) fn shares(&self, bytes: usize) -> Vec<(Facet, usize)> {
        let total = self.0.iter().sum::<usize>() as u128;
        let share = |weight: usize| {
            (weight as u128 * bytes as u128).checked_div(total).map_or(bytes / SLOTS, |it| it as usize)
        };
        self.0.iter().enumerate().map(|(slot, weight)| (Facet(1 << slot), share(*weight))).collect()
    }
}
