//! Which chain feeds which, and so whose progress a chain waits for before it sends more.
//!
//! As a rule, all wait for the sinks. But an operator that is on disk lets many ticks pile up there
//! before it closes them, so those before it must not wait for anything that comes after it.

use std::collections::BTreeSet;

use timely::scheduling::Activator;

use crate::Stamp;

#[derive(Default)]
pub(super) struct Topology {
    chains: Vec<Node>,
    lagging: BTreeSet<usize>,
}

struct Node {
    activator: Activator,
    /// All chains that its rows have been through.
    upstream: BTreeSet<usize>,
    frontier: Stamp,
    /// Once any chain lags: those whose input this one waits for.
    awaited: Vec<usize>,
}

impl Topology {
    pub fn add(&mut self, activator: Activator, feeders: impl Iterator<Item = usize>) {
        let upstream =
            feeders.flat_map(|feeder| self.chains[feeder].upstream.iter().copied().chain([feeder])).collect();
        self.chains.push(Node { activator, upstream, frontier: Stamp::START, awaited: Vec::new() });
    }

    pub fn wake_all(&self) {
        self.chains.iter().for_each(|chain| chain.activator.activate());
    }

    pub fn len(&self) -> usize {
        self.chains.len()
    }

    /// Notes the frontier at a chain's start, and says whether another may be waiting for that.
    pub fn reach(&mut self, chain: usize, frontier: Stamp) -> bool {
        std::mem::replace(&mut self.chains[chain].frontier, frontier) != frontier && !self.lagging.is_empty()
    }

    /// The lowest frontier of a source.
    pub fn sources(&self) -> Stamp {
        let sources = self.chains.iter().filter(|chain| chain.upstream.is_empty());
        sources.map(|source| source.frontier).min().unwrap_or(Stamp::END)
    }

    /// Notes that a chain lags, and says whether that is news.
    pub fn lag(&mut self, lagging: usize) -> bool {
        if !self.lagging.insert(lagging) {
            return false;
        }
        for chain in 0..self.chains.len() {
            let is_own = |other: &usize| *other == chain || self.chains[chain].upstream.contains(other);
            let is_awaited = |later: &usize| {
                let upstream = &self.chains[*later].upstream;
                upstream.contains(&chain) && upstream.intersection(&self.lagging).all(is_own)
            };
            self.chains[chain].awaited = (0..self.chains.len()).filter(is_awaited).collect();
        }
        true
    }

    /// How far a chain's output has been taken in, unless none lags and the sinks tell that.
    pub fn drained(&self, chain: usize) -> Option<Stamp> {
        let frontiers = self.chains[chain].awaited.iter().map(|later| self.chains[*later].frontier);
        (!self.lagging.is_empty()).then(|| frontiers.min().unwrap_or(Stamp::END))
    }
}
