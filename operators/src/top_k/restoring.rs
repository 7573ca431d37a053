//! Puts an owner's loaded runs in their places, as they were after the last tick that it closed.

use hashbrown::HashSet;
use tidewheel_dataflow::{Era, LatenessSchedule, Result, Span, Tick};

use super::Key;
use super::group::Place;
use super::owner::{Owned, Owner, Series};
use super::track::Track;

impl<K: Key, A, GroupsOf> Owner<K, A, GroupsOf> {
    /// Does nothing unless the state has just been loaded.
    pub fn restore<G: Key>(
        &self,
        owned: &mut Owned<K, A, G>,
        (era, now): (Era, Tick),
        lateness: &LatenessSchedule,
    ) -> Result<()> {
        let mut loaded = std::mem::take(&mut owned.loaded);
        loaded.end_run()?;
        if owned.groups.iter().all(|(_, group)| !group.tracks.is_empty()) {
            return Ok(());
        } else if era > self.era {
            // All windows are final.
            *owned = Owned::default();
            return Ok(());
        }
        let (Owned { groups, group_ids, changing, series, .. }, timing) = (owned, self.timetable.timing);
        groups
            .iter_mut()
            .for_each(|(_, group)| group.tracks.resize_with(self.timetable.top.series.len(), Track::default));
        let closed = (now > Tick::MIN)
            .then(|| timing.tick_from((now.time() - Span::MILLISECOND).floor(timing.refresh())));
        let phases = closed.map(|closed| self.timetable.phases(closed, lateness)).unwrap_or_default();

        for (id, place, run) in loaded.runs {
            let (group, mut counted_at) = (&mut groups[id], None);
            match place {
                Place::Pane { end, due } if due >= now => {
                    group.note_run((end, due), run.clone())?;
                    changing.entry(due).or_default().push(id);
                    counted_at = Some(end.time() - timing.refresh());
                }
                Place::Pane { end, .. } => {
                    let start = end.time() - timing.refresh();
                    for ((track, windows), phase) in
                        group.tracks.iter_mut().zip(&self.timetable.top.series).zip(&phases)
                    {
                        if track.restore(windows.bucket_of(start, timing), &run, *phase)? {
                            counted_at = Some(start);
                        }
                    }
                }
                Place::Bucket { series, bucket } => {
                    let is_needed = group.tracks[series].restore(bucket, &run, phases[series])?;
                    counted_at =
                        is_needed.then(|| self.timetable.top.series[series].start_of(bucket, timing));
                }
            }
            counted_at.inspect(|time| run.ids.iter().for_each(|key| group.keys.touch(*key, *time)));
        }

        let emptied: HashSet<_> = loaded.emptied.into_iter().collect();
        for (index, (phase, closed)) in phases.into_iter().zip(closed.into_iter().cycle()).enumerate() {
            let mut active = Vec::new();
            for (id, group) in groups.iter_mut() {
                group.tracks[index]
                    .rebuild(phase, &group.keys, |window| emptied.contains(&(id, index, window)))?;
                active.extend(group.tracks[index].first_bucket().map(|_| id));
            }
            let due = self.timetable.next_due(index, phase, closed, lateness).filter(|_| !active.is_empty());
            series.push(Series { active, due });
        }
        groups.retain(|_, group| !group.is_empty());
        group_ids.retain(|_, id| groups.contains(*id));
        Ok(())
    }
}
