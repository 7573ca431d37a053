//! The best keys of one window, kept up to date as counts rise and fall.
//!
//! Invariant: the candidates are exactly the keys that rank above the floor, in order. Up to 2K are
//! kept, so counts can fall a long way before fewer than K are left and all keys must be looked at.

use hashbrown::HashSet;

use super::dictionary::{Dictionary, KeyId};
use super::{Entry, Key};

#[derive(Clone)]
pub(super) struct Ranking<K> {
    candidates: Vec<(Entry<K>, KeyId)>,
    /// Without a floor, every key with a count above zero is a candidate.
    floor: Option<Entry<K>>,
}

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self { candidates: Vec::new(), floor: None }
    }
}

/// A key's count before and after.
pub(super) struct Change {
    pub id: KeyId,
    pub old: i64,
    pub new: i64,
}

impl<K: Key> Ranking<K> {
    /// The ranking of `counts`, which is indexed by key id.
    pub fn of(counts: &[i64], keys: &Dictionary<K>, k: usize) -> Self {
        let mut ranking = Self::default();
        ranking.update((0..).zip(counts).map(|(id, count)| Change { id, old: 0, new: *count }), keys, k);
        ranking
    }

    /// Takes changes, at most one per key, and says whether any touched a candidate.
    pub fn update(&mut self, changes: impl Iterator<Item = Change>, keys: &Dictionary<K>, k: usize) -> bool {
        let least = self.floor.as_ref().map_or(1, |floor| floor.count);
        let ranks = |id: KeyId, count: i64| {
            count > least || count == least && self.floor.as_ref().is_none_or(|floor| keys[id] < floor.key)
        };
        let (mut leaving, mut entering) = (HashSet::new(), Vec::new());
        for Change { id, old, new } in changes.filter(|change| change.old.max(change.new) >= least) {
            if ranks(id, old) {
                leaving.insert(id);
            }
            if ranks(id, new) {
                entering.push((Entry { key: keys[id].clone(), count: new }, id));
            }
        }
        if leaving.is_empty() && entering.is_empty() {
            return false;
        }
        let by_entry = |a: &(Entry<K>, KeyId), b: &(Entry<K>, KeyId)| a.0.cmp(&b.0);
        if entering.len() > 2 * k + 1 {
            entering.select_nth_unstable_by(2 * k + 1, by_entry);
            entering.truncate(2 * k + 1);
        }
        entering.sort_unstable_by(by_entry);
        self.candidates.retain(|(_, id)| !leaving.contains(id));
        self.candidates.append(&mut entering);
        // The stable sort merges the two sorted halves in one pass.
        self.candidates.sort_by(by_entry);
        if self.candidates.len() > 2 * k {
            self.floor = self.candidates.drain(2 * k..).next().map(|(entry, _)| entry);
        }
        true
    }

    /// Whether keys at or below the floor may belong to the best `k`.
    pub fn is_short(&self, k: usize) -> bool {
        self.floor.is_some() && self.candidates.len() < k
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    pub fn is_blank(&self) -> bool {
        self.floor.is_none() && self.candidates.is_empty()
    }

    pub fn best(&self, k: usize) -> impl Iterator<Item = &Entry<K>> {
        self.candidates.iter().take(k).map(|(entry, _)| entry)
    }
}
