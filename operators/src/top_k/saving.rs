//! An owner's counts in checkpoints, and on disk.
//!
//! Only runs of counts are saved, beside the keys that they are of. Totals and rankings are worked
//! out again from those, so any share of the keys can be loaded.

use std::hash::BuildHasher;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::{Keeping, Loading, PREFETCH_DISTANCE, Saving, State, Weights, typical_size};
use tidewheel_dataflow::{EventTime, KeyGroup, Result};

use super::Key;
use super::bucket::Run;
use super::dictionary::KeyId;
use super::group::{Group, Place};
use super::owner::{GroupId, Owned};

/// The most keys or counts in one entry.
const ENTRY_ITEMS: usize = 1 << 13;

#[derive(Serialize, Deserialize)]
enum Saved<G, K> {
    /// Starts a group. It lists each (series, window) whose shortlist has become empty.
    Group(G, Vec<(usize, i64)>),
    /// More of its keys, which are numbered from 0 in this order.
    Keys(Vec<K>),
    /// Starts a run.
    Run(Place),
    /// More of the run: how far each key's number is beyond the last one's, and its count.
    Counts(Vec<u32>, Vec<i64>),
}

#[derive(Default)]
pub(super) struct Loaded {
    pub runs: Vec<(GroupId, Place, Rc<Run>)>,
    pub emptied: Vec<(GroupId, usize, i64)>,
    /// The group that is being read, and the id of each of its saved keys that is for this owner.
    group: GroupId,
    ids: Vec<Option<KeyId>>,
    /// Whether it is of another facet.
    is_foreign: bool,
    /// The run that is being read, and the number of its last key.
    run: Option<Place>,
    counts: Vec<(KeyId, i64)>,
    number: u32,
}

impl Loaded {
    pub fn end_run(&mut self) -> Result<()> {
        if let Some(place) = self.run.take().filter(|_| !self.counts.is_empty()) {
            self.runs.push((self.group, place, Rc::new(Run::new(std::mem::take(&mut self.counts))?)));
        }
        Ok(())
    }
}

fn save_group<G: Key, K: Key>(group: &mut Group<G, K>, saving: &mut Saving<'_>) -> Result<()> {
    let runs = group.runs_to_save(saving.is_whole())?;
    let emptied = group.tracks.iter().enumerate().flat_map(|(series, track)| {
        track.published().filter(|(_, entries)| entries.is_empty()).map(move |(window, _)| (series, window))
    });
    let emptied: Vec<_> = emptied.collect();
    if runs.is_empty() && emptied.is_empty() {
        return Ok(());
    }
    let mut put = |entry: Saved<&G, &K>| saving.put::<Saved<G, K>>(None, &entry);
    put(Saved::Group(&group.name, emptied))?;

    // A bit for each id that is used, and for each word of them, how many come before it.
    let (mut used, mut before, mut keys) =
        (vec![0_u64; group.keys.id_limit().div_ceil(64)], Vec::new(), Vec::new());
    runs.iter().flat_map(|(_, run)| &run.ids).for_each(|id| used[*id as usize / 64] |= 1 << (id % 64));
    let mut count = 0;
    for (word, mut bits) in (0..).zip(used.iter().copied()) {
        before.push(count);
        count += bits.count_ones();
        while bits != 0 {
            keys.push(&group.keys[64 * word + bits.trailing_zeros()]);
            bits &= bits - 1;
        }
        if keys.len() >= ENTRY_ITEMS {
            put(Saved::Keys(std::mem::take(&mut keys)))?;
        }
    }
    put(Saved::Keys(keys))?;

    for (place, run) in &runs {
        put(Saved::Run(*place))?;
        let mut last = 0;
        let mut gap = |id: &KeyId| {
            let word = *id as usize / 64;
            let number = before[word] + (used[word] & !(u64::MAX << (id % 64))).count_ones();
            number - std::mem::replace(&mut last, number)
        };
        for (ids, counts) in run.ids.chunks(ENTRY_ITEMS).zip(run.counts.chunks(ENTRY_ITEMS)) {
            put(Saved::Counts(ids.iter().map(&mut gap).collect(), counts.to_vec()))?;
        }
    }
    Ok(())
}

impl<K: Key, A: 'static, G: Key> State for Owned<K, A, G> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Saved;

    fn save(&mut self, saving: &mut Saving<'_>) -> Result<()> {
        self.is_saved = true;
        self.groups.iter_mut().try_for_each(|(_, group)| save_group(group, saving))
    }

    fn load(&mut self, loading: &mut Loading<'_>) -> Result<()> {
        let Self { hasher, groups, group_ids, loaded, .. } = self;
        while let Some(entry) = loading.take::<Saved<G, K>>()? {
            match entry {
                Saved::Group(name, emptied) => {
                    loaded.end_run()?;
                    loaded.is_foreign = !loading.facet().has(&name);
                    if loaded.is_foreign {
                        continue;
                    }
                    let add = |name: &G| groups.insert(Group::new(name.clone(), 0, false));
                    loaded.group = *group_ids.entry(name).or_insert_with_key(add);
                    loaded.ids.clear();
                    loaded
                        .emptied
                        .extend(emptied.into_iter().map(|(series, window)| (loaded.group, series, window)));
                }
                _ if loaded.is_foreign => {}
                Saved::Keys(keys) => {
                    let hash = |key: &K| loading.owns(KeyGroup::of(key)).then(|| hasher.hash_one(key) as u32);
                    let (hashes, dictionary): (Vec<_>, _) =
                        (keys.iter().map(hash).collect(), &mut groups[loaded.group].keys);
                    for (at, key) in keys.iter().enumerate() {
                        hashes
                            .get(at + PREFETCH_DISTANCE)
                            .copied()
                            .flatten()
                            .inspect(|hash| dictionary.prefetch_index(*hash));
                        loaded.ids.push(hashes[at].map(|hash| dictionary.id(key, hash, EventTime::MIN)));
                    }
                }
                Saved::Run(place) => {
                    loaded.end_run()?;
                    (loaded.run, loaded.number) = (Some(place), 0);
                }
                Saved::Counts(gaps, counts) => {
                    for (gap, count) in gaps.into_iter().zip(counts) {
                        loaded.number += gap;
                        loaded.counts.extend(loaded.ids[loaded.number as usize].map(|id| (id, count)));
                    }
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        self.footprints().map(|(_, bytes)| bytes).sum()
    }

    /// Each share of the keys has shortlists of its own for every board, but groups have no boards in common.
    fn weights(&self) -> Option<Weights> {
        Some(Weights::of(self.footprints()))
    }
}

impl<K: Key, A, G> Owned<K, A, G> {
    fn footprints(&self) -> impl Iterator<Item = (&G, usize)> {
        let key_size = typical_size(self.groups.iter().flat_map(|(_, group)| group.keys.samples()));
        self.groups
            .iter()
            .map(move |(_, group)| (&group.name, size_of::<Group<G, K>>() + group.footprint(key_size)))
    }
}
