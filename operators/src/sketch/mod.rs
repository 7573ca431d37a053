//! The top K keys of each window and group, estimated in memory that does not grow with the number of keys.

mod count_min;
mod saving;
mod track;

use std::marker::PhantomData;

use tidewheel_dataflow::{KeyGroup, Operator, Output, Result, Row, Stream, Tick, stable_hash};

pub use count_min::{CountMin, Precision};
use saving::{Group, Groups};
use track::Track;

use crate::counts::add;
use crate::top_k::{Phase, Timetable};
use crate::{Key, Ranked, TopK};

/// Adds [`estimate_top_k`](Estimate::estimate_top_k) to streams of (key, attributes).
pub trait Estimate<K: Key, A> {
    /// As [`top_k`](crate::Rank::top_k), with a [`CountMin`] for each step of each series and group. Each board
    /// gives its [accuracy](crate::Entries::accuracy). Which keys are on it is not guaranteed.
    ///
    /// Panes are counted exactly until they end. Each group is ranked by one worker.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::operators::{Estimate, Precision};
    ///
    /// let top = TopK { k: 1, series: vec![Windows::tumbling(Span::hours(1))], provisional: false };
    /// let (letters, precision) = ("banana".chars().map(|letter| (0, (letter, ()))), Precision::new(0.01, 0.01).unwrap());
    /// let boards = results(letters, |letters| letters.estimate_top_k(top, precision, |()| [()]));
    /// assert_eq!((boards[0].entries[0].key, boards[0].entries.accuracy().unwrap().error_bound), ('a', 1));
    /// ```
    fn estimate_top_k<G: Key, Of: IntoIterator<Item = G>>(
        self,
        top: TopK,
        precision: Precision,
        groups: impl Fn(&A) -> Of + Send + Sync + 'static,
    ) -> Stream<Ranked<G, K>>;
}

impl<K: Key, A: Key> Estimate<K, A> for Stream<(K, A)> {
    fn estimate_top_k<G: Key, Of: IntoIterator<Item = G>>(
        self,
        top: TopK,
        precision: Precision,
        groups: impl Fn(&A) -> Of + Send + Sync + 'static,
    ) -> Stream<Ranked<G, K>> {
        self.operator("estimate_top_k", |counts| {
            let timetable = Timetable::of(&counts, "estimate_top_k", top);
            counts.depends_on("the sketch", precision);
            let grouped = counts.flat_map(move |(key, attributes)| {
                groups(&attributes).into_iter().map(move |group| (group, key.clone()))
            });
            let warm_up = timetable.create_warm_up();
            let estimator = Estimator { timetable, precision, keys: PhantomData };
            grouped
                .exchange(|(group, _)| Some(KeyGroup::of(group)))
                .apply("sketches", estimator)
                .with_warm_up(warm_up)
                .in_time()
        })
    }
}

struct Estimator<G, K> {
    timetable: Timetable,
    precision: Precision,
    keys: PhantomData<(G, K)>,
}

impl<G: Key, K: Key> Estimator<G, K> {
    fn close(
        &self,
        (name, group): (&G, &mut Group<K>),
        phases: &[Phase],
        output: &mut Output<Ranked<G, K>>,
    ) -> Result<()> {
        let (tick, mut panes) = (output.tick(), Vec::new());
        while let Some(pane) = group.pending.first_entry().filter(|pane| *pane.key() <= tick) {
            let (end, counts) = pane.remove_entry();
            let counts = counts.into_iter().filter(|(_, count)| *count != 0).map(|(key, count)| {
                let hash = stable_hash(&key);
                ((key, hash), count)
            });
            panes.push((end, counts.collect::<Vec<_>>()));
        }
        panes.retain(|(_, counts)| !counts.is_empty());
        (group.due, group.is_unsaved) = (None, true);
        group.tracks.resize_with(phases.len(), Track::default);
        for (series, (track, phase)) in group.tracks.iter_mut().zip(phases).enumerate() {
            let changes: Vec<_> = panes
                .iter()
                .map(|(end, counts)| (self.timetable.bucket(series, *end), &counts[..]))
                .collect();
            track.close_tick((*phase, self.precision), &changes, |window, old, new, is_final| {
                if !self.timetable.is_complete(series, window, output) {
                    return;
                }
                let ranked =
                    |entries, is_final| self.timetable.ranked((series, window, name), entries, is_final);
                old.into_iter().for_each(|old| output.push(Row { diff: -1, ..ranked(old, false) }));
                output.push_large(ranked(new.clone(), is_final), new.len());
            })?;
            let due = self
                .timetable
                .next_due(series, *phase, tick, output.lateness())
                .filter(|_| !track.buckets.is_empty());
            group.due = group.due.into_iter().chain(due).min();
        }
        Ok(())
    }
}

impl<G: Key, K: Key> Operator for Estimator<G, K> {
    type In = (G, K);
    type Out = Ranked<G, K>;
    type State = Groups<G, K>;

    fn apply(
        &self,
        groups: &mut Self::State,
        mut rows: Vec<Row<(G, K)>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()> {
        self.timetable.place_late_rows(&mut rows, output.tick(), output.lateness());
        for Row { value: (name, key), time, diff, .. } in rows {
            let group = groups.all.entry(name).or_default();
            let count = group
                .pending
                .entry(self.timetable.timing.tick_after(time))
                .or_default()
                .entry(key)
                .or_default();
            (*count, group.is_unsaved) = (add(*count, diff)?, true);
        }
        Ok(())
    }

    fn close_tick(&self, groups: &mut Self::State, output: &mut Output<Self::Out>) -> Result<()> {
        let tick = output.tick();
        if self.timer(groups).is_none_or(|timer| timer > tick) {
            return Ok(());
        }
        let phases = self.timetable.phases(tick, output.lateness());
        let mut due =
            groups.all.iter_mut().filter(|(_, group)| group.timer().is_some_and(|timer| timer <= tick));
        due.try_for_each(|group| self.close(group, &phases, output))?;
        for (name, _) in groups.all.extract_if(|_, group| group.timer().is_none()) {
            groups.removed.iter_mut().for_each(|removed| removed.push(name.clone()));
        }
        Ok(())
    }

    fn reschedule(&self, groups: &mut Self::State, tick: Tick, _: &Output<Self::Out>) {
        groups.all.values_mut().for_each(|group| group.due = group.due.map(|due| due.min(tick)));
    }

    fn timer(&self, groups: &Self::State) -> Option<Tick> {
        groups.all.values().filter_map(Group::timer).min()
    }
}
