//! The state of a ranking that estimates, and how it is saved. A save has only the buckets that have changed.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::{Keeping, Loading, Saving, State};
use tidewheel_dataflow::{KeyGroup, Result, Tick};

use super::track::{Bucket, Open, Track};
use crate::Key;

/// Exact counts, by the end of their pane, until they take effect.
type Pending<K> = BTreeMap<Tick, HashMap<K, i64>>;

pub(super) struct Group<K> {
    pub pending: Pending<K>,
    pub tracks: Vec<Track<K>>,
    /// The next tick at which one of its windows opens or closes.
    pub due: Option<Tick>,
    pub is_unsaved: bool,
}

impl<K> Default for Group<K> {
    fn default() -> Self {
        Self { pending: Pending::new(), tracks: Vec::new(), due: None, is_unsaved: true }
    }
}

impl<K> Group<K> {
    pub fn timer(&self) -> Option<Tick> {
        self.pending.keys().next().copied().into_iter().chain(self.due).min()
    }
}

pub(super) struct Groups<G, K> {
    pub all: HashMap<G, Group<K>>,
    /// Since the last save, once there has been one.
    pub removed: Option<Vec<G>>,
}

impl<G, K> Default for Groups<G, K> {
    fn default() -> Self {
        Self { all: HashMap::new(), removed: None }
    }
}

/// Its first bucket, and its windows.
type TrackHead<K> = (Option<i64>, BTreeMap<i64, Open<K>>);

/// An entry is one of these beside its group.
#[derive(Serialize, Deserialize)]
enum Saved<K> {
    Removed,
    /// Its timer and its tracks. What was pending before is no more.
    Head(Option<Tick>, Vec<TrackHead<K>>),
    Pending(Tick, Vec<(K, i64)>),
    Bucket(usize, i64, Bucket<K>),
}

impl<G: Key, K: Key> State for Groups<G, K> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Saved;

    fn save(&mut self, saving: &mut Saving<'_>) -> Result<()> {
        let is_whole = saving.is_whole();
        let mut put =
            |name: &G, saved: Saved<K>| saving.put::<(G, Saved<K>)>(Some(KeyGroup::of(name)), &(name, saved));
        self.removed.replace(Vec::new()).iter().flatten().try_for_each(|name| put(name, Saved::Removed))?;
        for (name, group) in &mut self.all {
            if !(std::mem::take(&mut group.is_unsaved) || is_whole) {
                continue;
            }
            let heads = group.tracks.iter().map(|it| (it.buckets.keys().next().copied(), it.windows.clone()));
            put(name, Saved::Head(group.due, heads.collect()))?;
            for (end, counts) in &group.pending {
                put(name, Saved::Pending(*end, counts.iter().map(|(key, it)| (key.clone(), *it)).collect()))?;
            }
            for (series, track) in group.tracks.iter_mut().enumerate() {
                for (number, bucket) in &mut track.buckets {
                    if std::mem::take(&mut bucket.is_unsaved) || is_whole {
                        put(name, Saved::Bucket(series, *number, bucket.clone()))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn load(&mut self, loading: &mut Loading<'_>) -> Result<()> {
        while let Some((name, saved)) = loading.take::<(G, Saved<K>)>()? {
            let group = self.all.entry(name.clone()).or_default();
            match saved {
                Saved::Removed => drop(self.all.remove(&name)),
                Saved::Head(due, heads) => {
                    (group.due, group.pending) = (due, Pending::new());
                    group.tracks.resize_with(heads.len(), Track::default);
                    for (track, (first, windows)) in group.tracks.iter_mut().zip(heads) {
                        (track.buckets, track.windows) =
                            (track.buckets.split_off(&first.unwrap_or(i64::MAX)), windows);
                    }
                }
                Saved::Pending(end, counts) => drop(group.pending.insert(end, counts.into_iter().collect())),
                Saved::Bucket(series, number, bucket) => {
                    drop(group.tracks[series].buckets.insert(number, bucket))
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        let of = |group: &Group<K>| {
            let pending = group.pending.values().map(|counts| counts.capacity() * size_of::<(K, i64)>());
            pending.chain(group.tracks.iter().map(Track::footprint)).sum::<usize>()
        };
        self.all.values().map(of).sum()
    }
}
