//! Gives a group's keys small numbers, so that counts can live in plain arrays.

use tidewheel_dataflow::EventTime;
use tidewheel_dataflow::state::{Index, prefetch};

/// A key's number. It is given to another key once no count mentions it.
pub(super) type KeyId = u32;

/// Below this many new keys, sweeping is not worth its while.
const SWEEP_SLACK: usize = 64;

pub(super) struct Dictionary<K> {
    index: Index,
    /// Each key, beside the latest time at which it was counted.
    keys: Vec<(K, EventTime)>,
    free: Vec<KeyId>,
    len_after_sweep: usize,
}

impl<K> Default for Dictionary<K> {
    fn default() -> Self {
        Self { index: Index::default(), keys: Vec::new(), free: Vec::new(), len_after_sweep: 0 }
    }
}

impl<K: Clone + Eq> Dictionary<K> {
    /// The first of two steps that prepare for a call to `id`.
    #[inline]
    pub fn prefetch_index(&self, hash: u32) {
        self.index.prefetch(hash);
    }

    #[inline]
    pub fn prefetch_key(&self, hash: u32) {
        self.keys
            .get(self.index.guess(hash).min(self.keys.len().wrapping_sub(1)))
            .into_iter()
            .for_each(prefetch);
    }

    /// The id of a key that is being counted at `time`.
    #[inline]
    pub fn id(&mut self, key: &K, hash: u32, time: EventTime) -> KeyId {
        if let Some(id) = self.index.find(hash, |id| self.keys[id].0 == *key) {
            self.keys[id].1 = time.max(self.keys[id].1);
            return id as KeyId;
        }
        let id = self.free.pop().map_or(self.keys.len(), |id| id as usize);
        match self.keys.get_mut(id) {
            Some(freed) => *freed = (key.clone(), time),
            None => self.keys.push((key.clone(), time)),
        }
        self.index.insert(hash, id);
        id as KeyId
    }

    /// Notes that a key has a count at `time`.
    pub fn touch(&mut self, id: KeyId, time: EventTime) {
        self.keys[id as usize].1 = time.max(self.keys[id as usize].1);
    }

    pub fn samples(&self) -> impl Iterator<Item = &K> {
        self.keys.iter().map(|(key, _)| key).take(8)
    }

    pub fn footprint(&self, key_size: usize) -> usize {
        self.keys.len() * (key_size + size_of::<EventTime>()) + self.index.footprint()
    }

    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        self.keys.len()
    }

    fn len(&self) -> usize {
        self.keys.len() - self.free.len()
    }

    /// Whether enough keys have come since the last sweep to pay for another.
    pub fn is_worth_sweeping(&self) -> bool {
        self.len() >= self.len_after_sweep + self.len_after_sweep / 4 + SWEEP_SLACK
    }

    /// Frees the ids of keys last counted before `kept_from`.
    pub fn sweep(&mut self, kept_from: EventTime) {
        let is_kept: Vec<bool> =
            self.keys.iter().map(|(_, last_counted)| *last_counted >= kept_from).collect();
        let free: Vec<KeyId> =
            (0..self.keys.len() as KeyId).rev().filter(|id| !is_kept[*id as usize]).collect();

        if free.len() > self.free.len() {
            self.index.retain(|id| is_kept[id]);
            // So that the next sweep finds them free again.
            free.iter().for_each(|id| self.keys[*id as usize].1 = EventTime::MIN);
            self.free = free;
        }
        self.len_after_sweep = self.len();
    }
}

impl<K> std::ops::Index<KeyId> for Dictionary<K> {
    type Output = K;

    #[inline]
    fn index(&self, id: KeyId) -> &K {
        &self.keys[id as usize].0
    }
}
