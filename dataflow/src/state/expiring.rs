//! A map from fingerprints that forgets by event time.
//!
//! Entries are appended to a queue of blocks, and found through an [`Index`]. Expiry is checked on
//! lookup, so it is exact. Memory is reclaimed a block at a time from the front, which costs no work
//! per entry; only if entries dated far ahead block the front is the whole queue compacted.

use std::collections::VecDeque;

use super::{Index, Keeping, Loading, PREFETCH_DISTANCE, Saving, State, prefetch, typical_size};
use crate::{Data, EventTime, Fingerprint, Result};

const BLOCK: usize = 1024;
/// How many entries are looked at to judge whether most have expired.
const SAMPLES: usize = 64;
/// How many entries ahead of the end of the queue to prefetch.
const WRITE_AHEAD: usize = 8;

/// Values by fingerprint, each remembered for as long as its time is not below a rising bound.
pub struct ExpiringMap<V> {
    index: Index,
    blocks: VecDeque<Block<V>>,
    /// Expired blocks, whose entries are dropped as they are overwritten.
    spare: Vec<Vec<Entry<V>>>,
    /// The places of the first entry, and of the next one.
    first: usize,
    end: usize,
    forgotten_before: EventTime,
    len_when_sampled: usize,
    /// The end at the last save, and the places below it that may have changed since.
    saved_end: usize,
    changed: Vec<u32>,
    /// The latest time in each save that is kept, oldest first.
    saves: VecDeque<EventTime>,
}

struct Block<V> {
    entries: Vec<Entry<V>>,
    latest: EventTime,
}

struct Entry<V> {
    key: Fingerprint,
    time: EventTime,
    value: V,
}

/// A remembered value.
pub struct Occupied<'map, V> {
    entry: &'map mut Entry<V>,
    latest: &'map mut EventTime,
}

impl<V> Occupied<'_, V> {
    /// The value is forgotten once this falls below the bound.
    pub fn time(&self) -> EventTime {
        self.entry.time
    }

    /// The value.
    pub fn value(&mut self) -> &mut V {
        &mut self.entry.value
    }

    /// Remembers another time and value, and returns the old ones.
    pub fn replace(self, time: EventTime, value: V) -> (EventTime, V) {
        *self.latest = time.max(*self.latest);
        (std::mem::replace(&mut self.entry.time, time), std::mem::replace(&mut self.entry.value, value))
    }
}

/// The place for a key that is not in the map.
pub struct Vacancy<'map, V> {
    key: Fingerprint,
    map: &'map mut ExpiringMap<V>,
}

impl<V> Vacancy<'_, V> {
    /// Remembers `value` under the key.
    #[inline(always)]
    pub fn insert(self, time: EventTime, value: V) {
        self.map.push(Entry { key: self.key, time, value });
    }
}

impl<V> Default for ExpiringMap<V> {
    fn default() -> Self {
        Self {
            index: Index::default(),
            blocks: VecDeque::new(),
            spare: Vec::new(),
            first: 0,
            end: 0,
            forgotten_before: EventTime::MIN,
            len_when_sampled: 0,
            saved_end: 0,
            changed: Vec::new(),
            saves: VecDeque::new(),
        }
    }
}

/// A key's group is its fingerprint's. What was forgotten may be loaded again, so call
/// [`ExpiringMap::forget_before`] before each batch.
impl<V: Data> State for ExpiringMap<V> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Saved;

    fn save(&mut self, saving: &mut Saving<'_>) -> Result<()> {
        // Nothing is saved yet, or compaction has dropped entries whose older versions are.
        if self.saved_end == 0 {
            saving.start_over();
        }
        if saving.is_whole() {
            self.saves.clear();
        }
        while self.saves.pop_front_if(|latest| *latest < self.forgotten_before).is_some() {
            saving.drop_oldest();
        }
        let (mut changed, new) =
            (std::mem::take(&mut self.changed), std::mem::replace(&mut self.saved_end, self.end));
        changed.retain(|place| !saving.is_whole() && *place as usize >= self.first);
        changed.sort_unstable();
        changed.dedup();
        let new = if saving.is_whole() { self.first } else { new.max(self.first) }..self.end;
        // A changed entry is saved even if it has expired, since its older version may not have.
        let live = new.filter(|place| self.at(*place).time >= self.forgotten_before);
        let mut latest = EventTime::MIN;
        for Entry { key, time, value } in
            changed.into_iter().map(|place| place as usize).chain(live).map(|at| self.at(at))
        {
            saving.put::<(Fingerprint, i64, V)>(Some(key.key_group()), &(key, time.millis(), value))?;
            latest = latest.max(*time);
        }
        self.saves.push_back(latest);
        Ok(())
    }

    fn load(&mut self, loading: &mut Loading<'_>) -> Result<()> {
        let mut entries = Vec::with_capacity(PREFETCH_DISTANCE);
        loop {
            while entries.len() < PREFETCH_DISTANCE
                && let Some((key, millis, value)) = loading.take()?
            {
                self.prefetch(key);
                entries.push((key, EventTime::from_millis(millis), value));
            }
            if entries.is_empty() {
                return Ok(());
            }
            for (key, time, value) in entries.drain(..) {
                match self.entry(key) {
                    Ok(older) => drop(older.replace(time, value)),
                    Err(vacancy) => vacancy.insert(time, value),
                }
            }
        }
    }

    fn footprint(&self) -> usize {
        let samples =
            (self.first..self.end).step_by(self.len() / SAMPLES + 1).map(|place| &self.at(place).value);
        let entry = size_of::<Entry<V>>() + typical_size(samples) - size_of::<V>();
        (self.len() + self.spare.len() * BLOCK) * entry + self.index.footprint()
    }
}

impl<V> ExpiringMap<V> {
    /// Prepares for a call to [`ExpiringMap::entry`] a few rows from now.
    #[inline(always)]
    pub fn prefetch(&self, key: Fingerprint) {
        self.index.prefetch(key.table_hash());
    }

    /// The entry for `key`, or the place for one.
    #[inline(always)]
    pub fn entry(&mut self, key: Fingerprint) -> Result<Occupied<'_, V>, Vacancy<'_, V>> {
        let is_wanted = |entry: &Entry<V>| entry.key == key && entry.time >= self.forgotten_before;
        match self.index.find(key.table_hash(), |place| is_wanted(self.at(place))) {
            Some(place) => {
                if place < self.saved_end {
                    self.changed.push(place as u32);
                }
                let Block { entries, latest } = &mut self.blocks[(place - self.first) / BLOCK];
                Ok(Occupied { entry: &mut entries[place % BLOCK], latest })
            }
            None => Err(Vacancy { key, map: self }),
        }
    }

    /// Forgets the entries whose time is below `bound`.
    pub fn forget_before(&mut self, bound: EventTime) {
        if bound <= self.forgotten_before {
            return;
        }
        self.forgotten_before = bound;
        while self.len() >= BLOCK
            && let Some(block) = self.blocks.pop_front_if(|block| block.latest < bound)
        {
            self.spare.push(block.entries);
            self.index.remove_lowest(BLOCK);
            self.first += BLOCK;
        }
        self.spare.truncate(self.blocks.len() + 1);
        if self.first > Index::PLACE_LIMIT / 2 || self.has_mostly_expired() {
            self.compact();
        }
    }

    fn len(&self) -> usize {
        self.end - self.first
    }

    #[inline(always)]
    fn at(&self, place: usize) -> &Entry<V> {
        &self.blocks[(place - self.first) / BLOCK].entries[place % BLOCK]
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry<V>) {
        self.index.insert(entry.key.table_hash(), self.end);
        let offset = self.end % BLOCK;
        if offset == 0 {
            self.add_block();
        }
        self.end += 1;
        let block = self.blocks.back_mut().expect("one was added");
        block.latest = entry.time.max(block.latest);
        block.entries.get(offset + WRITE_AHEAD).into_iter().for_each(prefetch);
        match block.entries.get_mut(offset) {
            Some(stale) => *stale = entry,
            None => block.entries.push(entry),
        }
    }

    #[cold]
    fn add_block(&mut self) {
        let entries = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK));
        self.blocks.push_back(Block { entries, latest: EventTime::MIN });
    }

    fn has_mostly_expired(&mut self) -> bool {
        self.len_when_sampled = self.len_when_sampled.min(self.len());
        if self.len() < self.len_when_sampled + BLOCK {
            return false;
        }
        self.len_when_sampled = self.len();
        let samples = (0..SAMPLES).map(|sample| self.at(self.first + sample * self.len() / SAMPLES));
        samples.filter(|entry| entry.time >= self.forgotten_before).count() < SAMPLES / 2
    }

    fn compact(&mut self) {
        let (forgotten_before, len) = (self.forgotten_before, self.len());
        let old = std::mem::replace(self, Self { forgotten_before, ..Self::default() });
        let entries = old.blocks.into_iter().flat_map(|block| block.entries).take(len);
        entries.filter(|entry| entry.time >= forgotten_before).for_each(|entry| self.push(entry));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn it_remembers_exactly_what_has_not_expired_in_bounded_room() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut map, mut model) = (ExpiringMap::default(), HashMap::new());
        for now in 0..2_000_i64 {
            map.forget_before(EventTime::from_millis(now));
            model.retain(|_, (time, _)| *time >= now);
            for value in 0..50 {
                let key = rng.random_range(0..5_000_u32);
                let time =
                    now + if now > 1_000 && rng.random_bool(0.001) { 10_000 } else { rng.random_range(0..5) };
                match map.entry(Fingerprint::of(&key.to_le_bytes())) {
                    Ok(mut entry) => {
                        assert_eq!(
                            model.insert(key, (time, value)),
                            Some((entry.time().millis(), *entry.value()))
                        );
                        entry.replace(EventTime::from_millis(time), value);
                    }
                    Err(vacancy) => {
                        assert_eq!(model.insert(key, (time, value)), None);
                        vacancy.insert(EventTime::from_millis(time), value);
                    }
                }
            }
            assert!(map.len() < 3 * model.len() + 2 * BLOCK, "at {now}");
        }
    }
}
