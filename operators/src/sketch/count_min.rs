//! A Count-Min sketch that takes negative counts too.
//!
//! Count-Min's bound holds only for counts that never fall. So gains and losses each have a sketch, and an
//! estimate is their difference: it is too high by at most ε times all gains, or too low by at most ε times all losses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::Result;

use crate::Accuracy;
use crate::counts::add;

/// Up to this many keys, counts are kept as they are, so that a quiet stretch of time takes little room.
const FEW: usize = 512;
const MOST_COUNTERS: usize = 1 << 26;

/// The size of a sketch, and what that guarantees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precision {
    epsilon: f64,
    delta: f64,
    width: usize,
    depth: usize,
}

impl Precision {
    /// An estimate is off by more than `epsilon` times the total with a chance of at most `delta`.
    pub fn new(epsilon: f64, delta: f64) -> Result<Self, String> {
        if ![epsilon, delta].iter().all(|share| *share > 0.0 && *share < 1.0) {
            return Err("epsilon and delta must be above 0 and below 1".into());
        }
        let (width, depth) = ((std::f64::consts::E / epsilon).ceil(), (-delta.ln()).ceil());
        match width * depth <= MOST_COUNTERS as f64 {
            true => Ok(Self { epsilon, delta, width: width as usize, depth: depth as usize }),
            false => Err(format!("a sketch has at most {MOST_COUNTERS} counters; raise epsilon")),
        }
    }

    /// The memory of one sketch. With losses, it takes twice as much.
    pub fn bytes(self) -> u64 {
        (self.width * self.depth * size_of::<i64>()) as u64
    }

    /// A key's counter in each row, by SplitMix64 of its hash.
    #[inline]
    fn places(self, hash: u64) -> impl Iterator<Item = usize> {
        (0..self.depth).map(move |row| {
            let mut bits = hash.wrapping_add((row as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            row * self.width + ((u128::from(bits) * self.width as u128) >> 64) as usize
        })
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} × {} counters (epsilon {}, delta {})", self.width, self.depth, self.epsilon, self.delta)
    }
}

/// Estimates the counts of keys, which go by a [stable hash](tidewheel_dataflow::stable_hash). Every call must
/// be given the same [`Precision`].
///
/// ```
/// use tidewheel::operators::{CountMin, Precision};
///
/// let (precision, mut sketch) = (Precision::new(0.01, 0.001).unwrap(), CountMin::default());
/// (0..10_000).try_for_each(|key| sketch.add(precision, key, 1))?;
/// sketch.add(precision, 7, 500)?;
/// assert!(sketch.estimate(precision, 7).abs_diff(501) <= sketch.accuracy(precision).error_bound);
/// # Ok::<(), tidewheel::Error>(())
/// ```
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CountMin {
    gains: Counters,
    losses: Counters,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Counters {
    /// No counter is above it.
    total: i64,
    /// One of these two is empty.
    few: BTreeMap<u64, i64>,
    rows: Vec<i64>,
}

impl Counters {
    fn spread(&mut self, precision: Precision) {
        if self.rows.is_empty() {
            self.rows = vec![0; precision.width * precision.depth];
            std::mem::take(&mut self.few)
                .into_iter()
                .for_each(|(hash, count)| self.raise(precision, hash, count));
        }
    }

    #[inline]
    fn raise(&mut self, precision: Precision, hash: u64, count: i64) {
        precision.places(hash).for_each(|place| self.rows[place] += count);
    }

    #[inline]
    fn add(&mut self, precision: Precision, hash: u64, count: i64) -> Result<()> {
        self.total = add(self.total, count)?;
        if !self.rows.is_empty() {
            self.raise(precision, hash, count);
            return Ok(());
        }
        *self.few.entry(hash).or_default() += count;
        if self.few.len() > FEW {
            self.spread(precision);
        }
        Ok(())
    }

    fn merge(&mut self, precision: Precision, sign: i64, other: &Self) -> Result<()> {
        if other.total > 0 {
            self.total = add(self.total, sign * other.total)?;
            self.spread(precision);
            self.rows.iter_mut().zip(&other.rows).for_each(|(own, other)| *own += sign * other);
            other.few.iter().for_each(|(hash, count)| self.raise(precision, *hash, sign * count));
        }
        Ok(())
    }

    #[inline]
    fn estimate(&self, precision: Precision, hash: u64) -> i64 {
        match self.rows.is_empty() {
            true => self.few.get(&hash).copied().unwrap_or(0),
            false => precision.places(hash).map(|place| self.rows[place]).min().unwrap_or(0),
        }
    }
}

impl CountMin {
    /// Adds to a key's count, or takes from it.
    #[inline]
    pub fn add(&mut self, precision: Precision, hash: u64, count: i64) -> Result<()> {
        let side = if count < 0 { &mut self.losses } else { &mut self.gains };
        side.add(precision, hash, add(count, 0)?.abs())
    }

    /// Adds another sketch if `sign` is 1, and takes one off that it has had if it is -1. The result does not depend
    /// on the way that it came about.
    pub fn merge(&mut self, precision: Precision, sign: i64, other: &Self) -> Result<()> {
        self.gains.merge(precision, sign, &other.gains)?;
        self.losses.merge(precision, sign, &other.losses)
    }

    /// Adds another sketch, but stays small if both are.
    pub(super) fn absorb(&mut self, precision: Precision, other: &Self) -> Result<()> {
        for (own, other) in [(&mut self.gains, &other.gains), (&mut self.losses, &other.losses)] {
            match other.rows.is_empty() {
                true => other.few.iter().try_for_each(|(hash, count)| own.add(precision, *hash, *count))?,
                false => own.merge(precision, 1, other)?,
            }
        }
        Ok(())
    }

    /// About how much a key has.
    #[inline]
    pub fn estimate(&self, precision: Precision, hash: u64) -> i64 {
        self.gains.estimate(precision, hash) - self.losses.estimate(precision, hash)
    }

    /// How far an estimate may be off.
    pub fn accuracy(&self, precision: Precision) -> Accuracy {
        let sketches = if self.losses.total > 0 { 2.0 } else { 1.0 };
        Accuracy {
            error_bound: (precision.epsilon * self.gains.total.max(self.losses.total) as f64).ceil() as u64,
            confidence: (1.0 - sketches * precision.delta).max(0.0),
        }
    }

    pub(super) fn footprint(&self) -> usize {
        [&self.gains, &self.losses].map(|side| size_of_val(&side.rows[..]) + 32 * side.few.len()).iter().sum()
    }
}
