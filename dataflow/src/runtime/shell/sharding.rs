//! Cuts a state that is on disk into shards that fit in memory.
//!
//! How much its rows will add to it is a guess. So the first shard is a small one, and each tells
//! how far off the guess is for the next.

use crate::key::KeyRange;
use crate::state::{Facet, Weights};

/// The first shard may outgrow its guess by this factor.
const CAUTION: f64 = 6.0;

pub(super) struct Sharding {
    groups: KeyRange,
    /// The smallest facets that are not yet in a shard, with their guessed sizes.
    facets: Vec<(Facet, usize)>,
    /// A facet that is being cut by key: its key groups that are left, and the guess for each.
    rest: Option<(Facet, KeyRange, f64)>,
    shard_bytes: f64,
    /// The guess for the last shard.
    guess: f64,
    /// How much larger than guessed shards have turned out.
    excess: Option<f64>,
}

impl Sharding {
    pub fn new(groups: KeyRange, weights: Option<&Weights>, bytes: usize, shard_bytes: usize) -> Self {
        let facets = weights.map_or(vec![(Facet::WHOLE, bytes)], |weights| weights.shares(bytes));
        Self { groups, facets, rest: None, shard_bytes: shard_bytes as f64, guess: 0.0, excess: None }
    }

    pub fn is_done(&self) -> bool {
        self.facets.is_empty() && self.rest.is_none()
    }

    /// The key groups that are left, of a state without facets.
    pub fn rest(&self) -> Option<KeyRange> {
        self.rest.map(|(_, rest, _)| rest).or((!self.is_done()).then_some(self.groups))
    }

    pub fn next(&mut self) -> (KeyRange, Facet) {
        let most = self.shard_bytes / self.excess.unwrap_or(CAUTION);
        let (facet, groups, each) = self.rest.take().unwrap_or_else(|| {
            let (mut facet, mut bytes) = self.facets.pop().expect("it is not done");
            self.facets.retain(|(other, size)| {
                let fits = *size == 0 || bytes == 0 || (bytes + size) as f64 <= most;
                if fits {
                    (facet, bytes) = (facet.and(*other), bytes + size);
                }
                !fits
            });
            (facet, self.groups, bytes as f64 / self.groups.len() as f64)
        });
        let parts = ((each * groups.len() as f64 / most).ceil() as usize).clamp(1, groups.len());
        let first = groups.part(0, parts);
        self.rest = (parts > 1).then_some((facet, KeyRange(first.1, groups.1), each));
        self.guess = each * first.len() as f64;
        (first, facet)
    }

    /// Learns how large the last shard got.
    pub fn learn(&mut self, peak_bytes: usize) {
        // A tiny one is mostly what any state takes.
        if self.guess >= self.shard_bytes / (8.0 * CAUTION) {
            self.excess = Some(
                (peak_bytes as f64 / self.guess).max(self.excess.map_or(1.0, |before| before * 0.8)).max(1.0),
            );
        }
    }
}
