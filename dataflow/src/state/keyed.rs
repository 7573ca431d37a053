//! A value and a timer for each key.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;
use serde::Serialize;
use slab::Slab;

use super::{Index, Keeping, Loading, Saving, State, prefetch, typical_size};
use crate::{Data, KeyGroup, Result, Tick};

/// A value and a timer for each key, whose group is [`KeyGroup::of`] the key.
///
/// A key has a *place* from its first use until it is removed.
pub struct KeyedState<K, V> {
    hasher: RandomState,
    index: Index,
    slots: Slab<Slot<K, V>>,
    /// May name slots that have since been set to fire at another tick.
    timers: BTreeMap<Tick, Vec<u32>>,
    /// Since the last save. May name places that are free, or that new keys have taken.
    changed: Vec<u32>,
    removed: Vec<K>,
}

#[derive(Serialize)]
struct Slot<K, V> {
    key: K,
    fires: Option<Tick>,
    value: V,
    #[serde(skip)]
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    New,
    Saved,
    Changed,
}

/// A key, with its timer and value unless it is removed.
type Entry<K, V> = (K, Option<(Option<Tick>, V)>);

impl<K, V> Default for KeyedState<K, V> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            index: Index::default(),
            slots: Slab::new(),
            timers: BTreeMap::new(),
            changed: Vec::new(),
            removed: Vec::new(),
        }
    }
}

impl<K: Hash + Eq, V: Default> KeyedState<K, V> {
    /// The hash that other methods take.
    #[inline]
    pub fn hash(&self, key: &K) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// The first of two steps that prepare for a call to [`KeyedState::place`].
    #[inline]
    pub fn prefetch_index(&self, hash: u32) {
        self.index.prefetch(hash);
    }

    /// The second step.
    #[inline]
    pub fn prefetch_value(&self, hash: u32) {
        self.slots.get(self.index.guess(hash)).into_iter().for_each(prefetch);
    }

    /// The place of a key, which gets the default value if it is new.
    #[inline]
    pub fn place(&mut self, key: K, hash: u32) -> usize {
        self.index.find(hash, |place| self.slots[place].key == key).unwrap_or_else(|| {
            let place =
                self.slots.insert(Slot { key, fires: None, value: V::default(), status: Status::New });
            self.index.insert(hash, place);
            // Until the first save, which is whole, there is nothing to note.
            if self.changed.capacity() > 0 {
                self.note(place);
            }
            place
        })
    }

    fn note(&mut self, place: usize) {
        if self.changed.len() > 2 * self.slots.capacity() {
            self.changed.sort_unstable();
            self.changed.dedup();
        }
        self.changed.push(place as u32);
    }

    #[inline]
    fn slot(&mut self, place: usize) -> &mut Slot<K, V> {
        if self.slots[place].status == Status::Saved {
            self.slots[place].status = Status::Changed;
            self.note(place);
        }
        &mut self.slots[place]
    }

    /// The key and value at a place.
    #[inline]
    pub fn at(&mut self, place: usize) -> (&K, &mut V) {
        let slot = self.slot(place);
        (&slot.key, &mut slot.value)
    }

    /// Sets the timer at a place to `tick`, unless it is set to an earlier one.
    #[inline]
    pub fn fire_by(&mut self, place: usize, tick: Tick) {
        if self.slots[place].fires.is_none_or(|fires| tick < fires) {
            self.slot(place).fires = Some(tick);
            self.timers.entry(tick).or_default().push(place as u32);
        }
    }

    /// Moves every timer that is set to a later tick to `tick`.
    pub fn fire_all_by(&mut self, tick: Tick) {
        let indexes = Vec::from_iter(
            self.slots.iter().filter(|(_, slot)| slot.fires.is_some()).map(|(index, _)| index),
        );
        indexes.into_iter().for_each(|index| self.fire_by(index, tick));
    }

    /// The earliest tick at which a timer may be set.
    pub fn timer(&self) -> Option<Tick> {
        self.timers.keys().next().copied()
    }

    /// Clears each timer that is set to `tick`, and calls `fire` with its place.
    #[inline]
    pub fn fire(&mut self, tick: Tick, mut fire: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        for place in self.timers.remove(&tick).into_iter().flatten().map(|place| place as usize) {
            if self.slots.get(place).is_some_and(|slot| slot.fires == Some(tick)) {
                self.slot(place).fires = None;
                fire(self, place)?;
            }
        }
        Ok(())
    }

    /// Forgets the key at a place.
    #[inline]
    pub fn remove(&mut self, place: usize) {
        let Slot { key, status, .. } = self.slots.remove(place);
        self.index.remove(self.hash(&key), place);
        if status != Status::New {
            self.removed.push(key);
        }
    }

    /// All values, in any order.
    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.into_entries().map(|(_, value)| value)
    }

    /// All keys and their values, in any order.
    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.slots.into_iter().map(|(_, slot)| (slot.key, slot.value))
    }
}

impl<K: Data + Hash + Eq, V: Data + Default> State for KeyedState<K, V> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Saved;

    fn save(&mut self, saving: &mut Saving<'_>) -> Result<()> {
        let (is_whole, changed) =
            (saving.is_whole(), std::mem::replace(&mut self.changed, Vec::with_capacity(1)));
        for key in std::mem::take(&mut self.removed).into_iter().filter(|_| !is_whole) {
            saving.put::<Entry<K, V>>(Some(KeyGroup::of(&key)), &(key, None::<()>))?;
        }
        let mut save = |slot: &mut Slot<K, V>| {
            if std::mem::replace(&mut slot.status, Status::Saved) == Status::Saved && !is_whole {
                return Ok(());
            }
            saving.put::<Entry<K, V>>(
                Some(KeyGroup::of(&slot.key)),
                &(&slot.key, Some((slot.fires, &slot.value))),
            )
        };
        match is_whole {
            true => self.slots.iter_mut().try_for_each(|(_, slot)| save(slot)),
            false => changed
                .into_iter()
                .try_for_each(|at| self.slots.get_mut(at as usize).map_or(Ok(()), &mut save)),
        }
    }

    fn load(&mut self, loading: &mut Loading<'_>) -> Result<()> {
        while let Some((key, kept)) = loading.take::<Entry<K, V>>()? {
            let hash = self.hash(&key);
            let place = self.place(key, hash);
            let Some((fires, value)) = kept else {
                self.remove(place);
                continue;
            };
            (self.slots[place].fires, self.slots[place].value) = (None, value);
            // One that is past has been replaced by a later entry.
            fires.into_iter().for_each(|tick| self.fire_by(place, tick));
        }
        // Those are the timers of entries that have been, or will be, replaced.
        while self.timers.first_key_value().is_some_and(|(tick, _)| *tick < loading.now().1) {
            self.timers.pop_first();
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        // Far apart, since old keys and new ones may differ in size.
        let samples =
            (0..256).filter_map(|sample| self.slots.get(sample * 1_000_003 % self.slots.capacity().max(1)));
        self.slots.len() * (typical_size(samples) + size_of::<u32>()) + self.index.footprint()
    }
}
