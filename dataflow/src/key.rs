//! Hashes of keys that are the same on every machine and in every build.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::canonical;

/// A 128-bit hash that stands for a key in state: XXH3 of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    // Never zero, so that an absent fingerprint takes no more room.
    high: NonZeroU64,
    low: u64,
}

impl Fingerprint {
    /// The fingerprint of some bytes.
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self::within(0, bytes)
    }

    /// The fingerprint of some bytes among the others of one `context`, itself a stable hash.
    #[inline]
    pub fn within(context: u64, bytes: &[u8]) -> Self {
        let hash = xxh3_128_with_seed(bytes, context);
        Self { high: NonZeroU64::new((hash >> 64) as u64).unwrap_or(NonZeroU64::MIN), low: hash as u64 }
    }

    /// The fingerprint of this key paired with a number. It stays in the same key group.
    #[inline]
    pub fn with(self, number: i64) -> Self {
        // An odd factor maps distinct numbers to distinct products.
        Self { high: self.high, low: self.low ^ (number as u64).wrapping_mul(GOLDEN_RATIO) }
    }

    /// Its bytes, which are never all zero.
    #[inline(always)]
    pub fn to_array(self) -> [u8; 16] {
        (u128::from(self.high.get()) << 64 | u128::from(self.low)).to_le_bytes()
    }

    /// The fingerprint whose [`Fingerprint::to_array`] this is, if any.
    #[inline(always)]
    pub fn from_array(bytes: &[u8; 16]) -> Option<Self> {
        let bits = u128::from_le_bytes(*bytes);
        Some(Self { high: NonZeroU64::new((bits >> 64) as u64)?, low: bits as u64 })
    }

    /// The key group that holds this key's state.
    #[inline]
    pub fn key_group(self) -> KeyGroup {
        KeyGroup::of_hash(self.high.get())
    }

    /// Bits for a hash table, independent of those that chose the key group.
    #[inline]
    pub(crate) fn table_hash(self) -> u32 {
        (self.low >> 32) as u32
    }
}

/// As 32 hexadecimal digits.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_le_bytes(self.to_array()))
    }
}

pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// One of a fixed number of shares of all keys. A worker owns a range of key groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyGroup(pub(crate) u16);

impl KeyGroup {
    /// How many key groups there are, and so the most workers that a pipeline can have.
    pub const COUNT: usize = 1024;

    /// The group of any key, by a hash of its serialized form, which Rust's `Hash` does not pin.
    #[inline]
    pub fn of<K: Serialize + ?Sized>(key: &K) -> Self {
        Self::of_hash(stable_hash(key))
    }

    #[inline]
    fn of_hash(hash: u64) -> Self {
        Self((hash >> (u64::BITS - Self::COUNT.ilog2())) as u16)
    }

    #[inline]
    pub(crate) fn owner(self, workers: usize) -> usize {
        usize::from(self.0) * workers / Self::COUNT
    }
}

/// A range of key groups, such as those that a worker owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyRange(pub u16, pub u16);

impl KeyRange {
    pub const ALL: Self = Self(0, KeyGroup::COUNT as u16);

    /// The `index`th of `count` nearly equal parts. Those of `ALL` are what workers own.
    pub fn part(self, index: usize, count: usize) -> Self {
        let start = |index: usize| self.0 + (index * self.len()).div_ceil(count) as u16;
        Self(start(index), start(index + 1))
    }

    pub fn len(self) -> usize {
        usize::from(self.1 - self.0)
    }

    pub fn first(self) -> KeyGroup {
        KeyGroup(self.0)
    }

    #[inline]
    pub fn contains(self, group: KeyGroup) -> bool {
        (self.0..self.1).contains(&group.0)
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self(self.0.max(other.0), self.1.min(other.1))).filter(|both| both.0 < both.1)
    }
}

/// A hash of a value's serialized form that is the same on every machine and in every build.
#[inline]
pub fn stable_hash<K: Serialize + ?Sized>(key: &K) -> u64 {
    let mut hasher = KeyHasher(0);
    canonical::write(key, &mut hasher);
    hasher.0
}

struct KeyHasher(u64);

impl canonical::Destination for KeyHasher {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.0 = match *bytes {
            // Markers are frequent, and too short to be worth the full hash.
            [first] | [first, 0] => {
                (self.0.rotate_left(29) ^ (u64::from(first) + 1)).wrapping_mul(GOLDEN_RATIO)
            }
            _ => xxh3_64_with_seed(bytes, self.0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_are_xxh3() {
        // XXH3-128 of the empty input, from the xxHash specification's test vectors.
        let empty = Fingerprint::of(b"");
        assert_eq!((empty.high.get(), empty.low), (0x99aa_06d3_0147_98d8, 0x6001_c324_468d_497f));
    }

    #[test]
    fn a_workers_range_is_the_groups_that_it_owns() {
        for (workers, group) in
            [1, 3, 7, 1024].into_iter().flat_map(|n| (0..1024).map(move |g| (n, KeyGroup(g))))
        {
            assert!(KeyRange::ALL.part(group.owner(workers), workers).contains(group));
        }
    }

    #[test]
    fn similar_keys_spread_evenly_over_workers() {
        let mut owned = [0; 3];
        for key in 0..30_000 {
            owned[KeyGroup::of(&key).owner(3)] += 1;
            owned[KeyGroup::of(&format!("key-{key}")).owner(3)] += 1;
        }
        assert!(owned.iter().all(|keys| (19_000..21_000).contains(keys)), "{owned:?}");
    }
}
