//! The operator that holds the exact counts of one worker's keys, and publishes its shortlists.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::ops::Range;

use foldhash::quality::RandomState;
use hashbrown::HashMap;
use slab::Slab;
use tidewheel_dataflow::state::PREFETCH_DISTANCE;
use tidewheel_dataflow::{Era, EventTime, Operator, Output, Result, Row, Tick};

use super::group::Group;
use super::saving::Loaded;
use super::track::Replacement;
use super::{Key, Phase, Ranked, Timetable};

pub(super) struct Owner<K, A, GroupsOf> {
    pub timetable: Timetable,
    pub era: Era,
    pub groups: GroupsOf,
    pub cells: PhantomData<(K, A)>,
}

/// A place in [`Owned::groups`].
pub(super) type GroupId = usize;

pub(super) struct Owned<K, A, G> {
    pub hasher: RandomState,
    /// Only groups with counts exist.
    pub groups: Slab<Group<G, K>>,
    pub group_ids: HashMap<G, GroupId>,
    /// The groups of the attributes seen in this tick, as ranges of `memo`.
    memo_ranges: HashMap<A, Range<usize>>,
    memo: Vec<GroupId>,
    /// The groups with changes that take effect at each tick.
    pub changing: BTreeMap<Tick, Vec<GroupId>>,
    pub series: Vec<Series>,
    /// Whether there has been a save.
    pub is_saved: bool,
    /// What has been loaded, until it is put in its place.
    pub loaded: Loaded,
}

impl<K, A, G> Default for Owned<K, A, G> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            groups: Slab::new(),
            group_ids: HashMap::new(),
            memo_ranges: HashMap::new(),
            memo: Vec::new(),
            changing: BTreeMap::new(),
            series: Vec::new(),
            is_saved: false,
            loaded: Loaded::default(),
        }
    }
}

#[derive(Default)]
pub(super) struct Series {
    /// The groups that have counts in this series.
    pub active: Vec<GroupId>,
    /// The next tick at which one of its windows opens or closes.
    pub due: Option<Tick>,
}

impl Series {
    /// Whether all active groups need a visit. A series without a timer has just woken, or has ended.
    fn is_due(&self, tick: Tick) -> bool {
        self.due.is_none_or(|due| due <= tick)
    }
}

impl<K: Key, A, GroupsOf> Owner<K, A, GroupsOf> {
    /// Brings a group's track in one series to the end of the tick.
    fn publish<G: Key>(
        &self,
        group: &mut Group<G, K>,
        (series, phase): (usize, Phase),
        output: &mut Output<Ranked<G, K>>,
    ) -> Result<()> {
        group.tracks[series].slide(phase, &group.keys)?;
        group.tracks[series].publish(phase, &group.keys, |Replacement { window, old, new, is_final }| {
            if !self.timetable.is_complete(series, window, output) {
                return;
            }
            let (board, size) = ((series, window, &group.name), new.len());
            if let Some(old) = old {
                output.push(Row { diff: -1, ..self.timetable.ranked(board, old, false) });
            }
            output.push_large(self.timetable.ranked(board, new, is_final), size);
        })
    }

    /// The earliest time that any of a group's counts is for.
    fn kept_from<G>(&self, group: &Group<G, K>) -> EventTime {
        let tracks = group.tracks.iter().zip(&self.timetable.top.series);
        let starts = tracks.filter_map(|(track, windows)| {
            Some(windows.start_of(track.first_bucket()?, self.timetable.timing))
        });
        starts
            .chain(group.first_pending().map(|end| end - self.timetable.timing.refresh()))
            .min()
            .unwrap_or(EventTime::MAX)
    }

    /// Counts a group's changes that are due, and publishes them in the series that will not do so anyway.
    fn count<G: Key>(
        &self,
        (id, group): (GroupId, &mut Group<G, K>),
        series: &mut [Series],
        phases: &[Phase],
        output: &mut Output<Ranked<G, K>>,
    ) -> Result<()> {
        let tick = output.tick();
        let panes: Vec<_> = std::iter::from_fn(|| group.take_due(tick).transpose()).collect::<Result<_>>()?;
        for (index, phase) in phases.iter().enumerate() {
            let held = panes.iter().map(|(end, changes)| (self.timetable.bucket(index, *end), changes));
            let mut held = held.filter(|(bucket, _)| !phase.holding(*bucket).is_empty()).peekable();
            if held.peek().is_none() {
                continue;
            }
            let track = &mut group.tracks[index];
            if track.first_bucket().is_none() {
                series[index].active.push(id);
            }
            track.slide(*phase, &group.keys)?;
            for (bucket, changes) in held {
                changes.runs().iter().try_for_each(|run| track.count(bucket, run, *phase, &group.keys))?;
            }
            if !series[index].is_due(tick) {
                self.publish(group, (index, *phase), output)?;
            }
        }
        if group.keys.is_worth_sweeping() {
            group.sweep(self.kept_from(group));
        }
        Ok(())
    }
}

impl<K, A, G, Groups, GroupsOf> Operator for Owner<K, A, GroupsOf>
where
    A: Key,
    G: Key,
    K: Key,
    Groups: IntoIterator<Item = G>,
    GroupsOf: Fn(&A) -> Groups + Send + Sync + 'static,
{
    type In = (K, A);
    type Out = Ranked<G, K>;
    type State = Owned<K, A, G>;
    const RESTATES: bool = true;

    fn apply(
        &self,
        owned: &mut Self::State,
        mut rows: Vec<Row<(K, A)>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()> {
        let Owned { hasher, groups, group_ids, memo_ranges, memo, changing, is_saved, .. } = owned;
        self.timetable.place_late_rows(&mut rows, output.tick(), output.lateness());
        let (mut counts, mut last) = (Vec::with_capacity(rows.len()), None::<(&A, Range<usize>)>);
        for row in rows.iter().filter(|row| row.diff != 0) {
            let (key, attributes) = &row.value;
            let as_before = last.take().filter(|(before, _)| *before == attributes).map(|(_, range)| range);
            let range = as_before.or_else(|| memo_ranges.get(attributes).cloned()).unwrap_or_else(|| {
                let start = memo.len();
                memo.extend(
                    (self.groups)(attributes).into_iter().filter(|name| output.facet().has(name)).map(
                        |name| {
                            let add = |name: &G| {
                                groups.insert(Group::new(
                                    name.clone(),
                                    self.timetable.top.series.len(),
                                    *is_saved,
                                ))
                            };
                            *group_ids.entry(name).or_insert_with_key(add)
                        },
                    ),
                );
                memo_ranges.entry(attributes.clone()).or_insert(start..memo.len()).clone()
            });
            last = Some((attributes, range.clone()));
            let hash = hasher.hash_one(key) as u32;
            memo[range].iter().for_each(|id| counts.push((*id, hash, row)));
        }
        // A lookup misses the cache twice in a row, so each step runs some way ahead of the next.
        for place in 0..counts.len() + 2 * PREFETCH_DISTANCE {
            if let Some(&(id, hash, _)) = counts.get(place) {
                groups[id].keys.prefetch_index(hash);
            }
            if let Some(&(id, hash, _)) = counts.get(place.wrapping_sub(PREFETCH_DISTANCE)) {
                groups[id].keys.prefetch_key(hash);
            }
            if let Some(&(id, hash, row)) = counts.get(place.wrapping_sub(2 * PREFETCH_DISTANCE)) {
                let (group, end) = (&mut groups[id], self.timetable.timing.tick_after(row.time));
                let key = group.keys.id(&row.value.0, hash, row.time);
                let due = end.max(output.tick());
                if group.note((end, due), key, row.diff)? {
                    changing.entry(due).or_default().push(id);
                }
            }
        }
        Ok(())
    }

    fn close_tick(&self, owned: &mut Self::State, output: &mut Output<Self::Out>) -> Result<()> {
        let tick = output.tick();
        owned.memo_ranges.clear();
        owned.memo.clear();
        if self.timer(owned).is_none_or(|timer| timer > tick) {
            return Ok(());
        }
        let Owned { groups, group_ids, changing, series, .. } = owned;
        series.resize_with(self.timetable.top.series.len(), Series::default);
        let phases = self.timetable.phases(tick, output.lateness());
        let mut changed = changing.remove(&tick).unwrap_or_default();
        changed.sort_unstable();
        changed.dedup();
        changed.into_iter().try_for_each(|id| self.count((id, &mut groups[id]), series, &phases, output))?;

        for (index, series) in series.iter_mut().enumerate().filter(|(_, series)| series.is_due(tick)) {
            for id in std::mem::take(&mut series.active) {
                self.publish(&mut groups[id], (index, phases[index]), output)?;
                if groups[id].tracks[index].first_bucket().is_some() {
                    series.active.push(id);
                } else if groups[id].is_empty() {
                    group_ids.remove(&groups.remove(id).name);
                }
            }
            let due = self.timetable.next_due(index, phases[index], tick, output.lateness());
            series.due = due.filter(|_| !series.active.is_empty());
        }
        Ok(())
    }

    fn restate(&self, owned: &mut Self::State, output: &mut Output<Self::Out>) -> Result<()> {
        self.restore(owned, (output.era(), output.tick()), output.lateness())?;
        for (_, group) in &owned.groups {
            for (series, track) in group.tracks.iter().enumerate() {
                for (window, entries) in track.published() {
                    if self.timetable.is_complete(series, window, output) {
                        output.push(self.timetable.ranked(
                            (series, window, &group.name),
                            entries.clone(),
                            false,
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn timer(&self, owned: &Self::State) -> Option<Tick> {
        owned.series.iter().filter_map(|series| series.due).chain(owned.changing.keys().next().copied()).min()
    }
}
