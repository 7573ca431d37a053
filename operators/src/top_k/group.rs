//! All that an owner knows of one group.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{EventTime, Result, Tick};

use super::bucket::{Bucket, Run};
use super::dictionary::{Dictionary, KeyId};
use super::track::Track;

/// How many changes to one pane may pile up before they are added together.
const UNSORTED_LIMIT: usize = 1 << 17;

pub(super) struct Group<G, K> {
    pub name: G,
    pub keys: Dictionary<K>,
    /// Changes that have yet to take effect, by the end of their pane. Boxed, since most groups are small, and a
    /// tree has room for eleven from the start.
    pending: BTreeMap<Tick, Box<Pending>>,
    /// One for each series.
    pub tracks: Vec<Track<K>>,
    /// The runs that have come since the last save, once there has been one.
    unsaved: Option<Vec<(Place, Rc<Run>)>>,
}

struct Pending {
    /// The tick at which they take effect.
    due: Tick,
    unsorted: Vec<(KeyId, i64)>,
    sorted: Bucket,
}

/// Where a saved run belongs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Place {
    /// In all series, once `due` has closed.
    Pane {
        end: Tick,
        due: Tick,
    },
    Bucket {
        series: usize,
        bucket: i64,
    },
}

impl Pending {
    fn new(due: Tick, unsorted: Vec<(KeyId, i64)>) -> Box<Self> {
        Box::new(Self { due, unsorted, sorted: Bucket::default() })
    }

    #[cold]
    fn sort(&mut self, end: Tick, unsaved: &mut Option<Vec<(Place, Rc<Run>)>>) -> Result<()> {
        if self.unsorted.is_empty() {
            return Ok(());
        }
        let run = Rc::new(Run::new(std::mem::take(&mut self.unsorted))?);
        unsaved
            .iter_mut()
            .for_each(|unsaved| unsaved.push((Place::Pane { end, due: self.due }, Rc::clone(&run))));
        self.sorted.push(run)
    }
}

impl<G, K: super::Key> Group<G, K> {
    /// `is_saved` says whether there has been a save, which the next one will add to.
    pub fn new(name: G, series: usize, is_saved: bool) -> Self {
        let tracks = (0..series).map(|_| Track::default()).collect();
        Self {
            name,
            keys: Dictionary::default(),
            pending: BTreeMap::new(),
            tracks,
            unsaved: is_saved.then(Vec::new),
        }
    }

    /// Notes a change to the pane that ends at `end`, and says whether it is the first that waits there.
    #[inline]
    pub fn note(&mut self, (end, due): (Tick, Tick), id: KeyId, diff: i64) -> Result<bool> {
        let Some(pending) = self.pending.get_mut(&end) else {
            self.pending.insert(end, Pending::new(due, vec![(id, diff)]));
            return Ok(true);
        };
        if pending.unsorted.len() == UNSORTED_LIMIT {
            pending.sort(end, &mut self.unsaved)?;
        }
        pending.unsorted.push((id, diff));
        Ok(false)
    }

    /// The same for a run that has been loaded.
    pub fn note_run(&mut self, (end, due): (Tick, Tick), run: Rc<Run>) -> Result<()> {
        self.pending.entry(end).or_insert_with(|| Pending::new(due, Vec::new())).sorted.push(run)
    }

    /// Takes the changes to the next pane that has ended by `tick`.
    pub fn take_due(&mut self, tick: Tick) -> Result<Option<(Tick, Bucket)>> {
        let Some(first) = self.pending.first_entry().filter(|first| *first.key() <= tick) else {
            return Ok(None);
        };
        let (end, mut pending) = first.remove_entry();
        pending.sort(end, &mut self.unsaved)?;
        Ok(Some((end, pending.sorted)))
    }

    /// Frees the ids of keys that have no count from `kept_from` on.
    pub fn sweep(&mut self, kept_from: EventTime) {
        let is_kept =
            |(place, _): &(Place, _)| matches!(place, Place::Pane { end, .. } if end.time() > kept_from);
        self.unsaved.iter_mut().for_each(|unsaved| unsaved.retain(is_kept));
        self.keys.sweep(kept_from);
    }

    /// The runs that have come since the last call, or all that there are.
    pub fn runs_to_save(&mut self, is_whole: bool) -> Result<Vec<(Place, Rc<Run>)>> {
        self.pending.iter_mut().try_for_each(|(end, pending)| pending.sort(*end, &mut self.unsaved))?;
        if let Some(unsaved) = self.unsaved.replace(Vec::new()).filter(|_| !is_whole) {
            return Ok(unsaved);
        }
        let panes = self
            .pending
            .iter()
            .map(|(end, pending)| (Place::Pane { end: *end, due: pending.due }, &pending.sorted));
        let buckets = self.tracks.iter().enumerate().flat_map(|(series, track)| {
            track.buckets().map(move |(bucket, runs)| (Place::Bucket { series, bucket }, runs))
        });
        Ok(panes
            .chain(buckets)
            .flat_map(|(place, all)| all.runs().iter().map(move |run| (place, Rc::clone(run))))
            .collect())
    }

    pub fn footprint(&self, key_size: usize) -> usize {
        let pending = (self.pending.values())
            .map(|it| it.sorted.footprint() + it.unsorted.capacity() * size_of::<(KeyId, i64)>());
        let tracks = self.tracks.iter().map(|track| track.footprint(key_size));
        self.keys.footprint(key_size) + pending.chain(tracks).sum::<usize>()
    }

    /// The end of the first pane whose changes are waiting.
    pub fn first_pending(&self) -> Option<EventTime> {
        self.pending.keys().next().map(|end| end.time())
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.tracks.iter().all(|track| track.first_bucket().is_none())
    }
}
