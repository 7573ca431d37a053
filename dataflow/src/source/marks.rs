//! A source in checkpoints, and across processes. Partitions are dealt out to those in turn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clock::Clock;
use super::driver::Driver;
use super::live::Delays;
use super::{Counts, Partition};
use crate::checkpoint::Manifest;
use crate::cluster::Seat;
use crate::runtime::{ProcessPart, Reading};
use crate::{Bookmark, Error, EventTime, Result, Span, Tick};

/// How far one process has read.
#[derive(Serialize, Deserialize)]
struct Mark {
    counts: Counts,
    partitions: BTreeMap<usize, PartitionMark>,
    #[serde(default)]
    delays: Delays,
}

#[derive(Serialize, Deserialize)]
struct PartitionMark {
    positions: u64,
    ended: bool,
    clock: Clock,
    /// In a list, since JSON would not tell a bookmark of nothing from none.
    bookmark: Option<[Value; 1]>,
}

fn parse(mark: &Value) -> Result<Mark> {
    let mut parsed = Mark::deserialize(mark)
        .map_err(|cause| Error::State(format!("a source's stored position is unusable: {cause}")))?;
    // Format 1 has only `latest`, which is an upper bound.
    if mark["counts"].get("latest_record").is_none() {
        parsed.counts.latest_record = parsed.counts.latest;
    }
    Ok(parsed)
}

/// How far a source had read at a checkpoint, over all its partitions.
pub(crate) struct SourcePosition {
    pub lateness: Span,
    /// The lowest tick of a partition that has not ended.
    pub lowest_tick: Option<Tick>,
    pub highest_tick: Tick,
    pub latest_record: Option<EventTime>,
}

impl Manifest {
    /// The bookmark that it has of a partition of the source `operator`.
    pub fn partition_bookmark(&self, operator: &str, partition: usize) -> Result<Option<Bookmark>> {
        Ok(self.partition_bookmarks(operator)?.remove(&partition))
    }

    /// Those of all partitions, by number.
    pub fn partition_bookmarks(&self, operator: &str) -> Result<BTreeMap<usize, Bookmark>> {
        let bookmark =
            |(number, mark): (_, PartitionMark)| mark.bookmark.map(|[it]| (number, Bookmark::of(it)));
        Ok(self.partitions_of(operator)?.into_iter().filter_map(bookmark).collect())
    }

    /// Whether `operator` is a source that has been read to its end. A live job may go on without it.
    pub fn has_read_all(&self, operator: &str) -> bool {
        self.partitions_of(operator).is_ok_and(|all| !all.is_empty() && all.values().all(|it| it.ended))
    }

    /// What the source `operator` had read, in all processes.
    pub fn source_counts(&self, operator: &str) -> Result<Counts> {
        let mut counts = Counts::default();
        self.source_marks(operator)?.into_iter().for_each(|mark| counts.add(mark.counts));
        Ok(counts)
    }

    /// The highest tick that a partition of the source `operator` had reached.
    pub fn get_source_tick(&self, operator: &str) -> Result<Tick> {
        Ok(self.get_source_position(operator)?.map_or(Tick::MIN, |position| position.highest_tick))
    }

    /// Returns `None` if it has no partition of the source `operator`.
    pub(crate) fn get_source_position(&self, operator: &str) -> Result<Option<SourcePosition>> {
        let (partitions, latest_record) =
            (self.partitions_of(operator)?, self.source_counts(operator)?.latest_record);
        let get_tick = |mark: &PartitionMark| mark.clock.stamp().tick;
        Ok(partitions.values().max_by_key(|mark| get_tick(mark)).map(|furthest| SourcePosition {
            lateness: furthest.clock.lateness(),
            lowest_tick: partitions.values().filter(|mark| !mark.ended).map(get_tick).min(),
            highest_tick: get_tick(furthest),
            latest_record,
        }))
    }

    fn partitions_of(&self, operator: &str) -> Result<BTreeMap<usize, PartitionMark>> {
        Ok(self.source_marks(operator)?.into_iter().flat_map(|mark| mark.partitions).collect())
    }

    fn source_marks(&self, operator: &str) -> Result<Vec<Mark>> {
        self.parts
            .get(&format!("{operator}: source"))
            .iter()
            .flat_map(|part| part.marks())
            .map(parse)
            .collect()
    }
}

impl<P: Partition, Time: Send + Sync, Id: Send + Sync, Keep: Send + Sync> ProcessPart
    for Driver<P, Time, Id, Keep>
{
    fn start(&self, seat: Seat, marks: Option<&[Value]>) -> Result<()> {
        self.seat.get_or_init(|| seat);
        self.pace.0.start(
            self.pace.1,
            seat.processes,
            self.patience.is_some() || self.admission.liveness.is_some(),
        );
        let (mut counts, mut partitions) = (Counts::default(), BTreeMap::new());
        let mut schedule = self.schedule.lock();
        for mark in marks.into_iter().flatten() {
            let mark = parse(mark)?;
            counts.add(mark.counts);
            partitions.extend(mark.partitions);
            schedule.delays = schedule.delays.or_slower(mark.delays);
        }
        // Process 0 carries on the counts of earlier runs.
        match seat.process {
            0 => self.admission.progress.carry_on(counts),
            _ => drop(self.admission.progress.hear(0, 0, (counts, false))),
        }
        if let Some(lost) = partitions.keys().next_back().filter(|last| **last >= schedule.lanes.len()) {
            return Err(Error::State(format!(
                "the checkpoint has read a partition {lost}, which its source no longer has"
            )));
        }
        let frontier = partitions.values().map(|mark| mark.clock.stamp()).min();
        for (index, lane) in schedule.lanes.iter_mut().enumerate() {
            lane.is_foreign = (self.admission.first_partition + index) % seat.processes != seat.process;
            if lane.is_foreign || marks.is_none() {
                continue;
            }
            let mut from = None;
            if let Some(PartitionMark { positions, ended, clock, bookmark }) = partitions.remove(&index) {
                (lane.ended, lane.clock, from) =
                    (ended, clock.with_settings_of(&lane.clock), bookmark.map(|[value]| Bookmark::of(value)));
                *(if ended || from.is_some() { &mut lane.positions } else { &mut lane.read_before }) =
                    positions;
            } else if let Some(frontier) = frontier {
                lane.join_at(frontier);
            }
            lane.reader.as_mut().expect("no worker has it yet").resume(from)?;
        }
        Ok(())
    }

    fn mark(&self) -> Result<Value> {
        let mut partitions = BTreeMap::new();
        for (index, lane) in
            self.schedule.lock().lanes.iter().enumerate().filter(|(_, lane)| !lane.is_foreign)
        {
            let bookmark =
                lane.reader.as_ref().expect("all workers have paused").bookmark()?.map(|it| [it.value]);
            let (positions, clock) = (lane.positions.max(lane.read_before), lane.clock.clone());
            partitions.insert(index, PartitionMark { positions, ended: lane.ended, clock, bookmark });
        }
        let delays = self.schedule.lock().delays;
        Ok(serde_json::to_value(Mark { counts: self.admission.progress.own(), partitions, delays })
            .expect("marks are JSON"))
    }

    fn add_up(&self, mark: &Value) -> Result<()> {
        let mut schedule = self.schedule.lock();
        for (index, PartitionMark { bookmark, .. }) in parse(mark)?.partitions {
            if let (Some([end]), Some(reader)) =
                (bookmark, schedule.lanes.get_mut(index).and_then(|lane| lane.reader.as_mut()))
            {
                reader.was_read_to(Bookmark::of(end))?;
            }
        }
        Ok(())
    }

    fn hear(&self, Reading { process, sequence, counts, reach, is_behind }: Reading) {
        if self.admission.progress.hear(process, sequence, (counts, is_behind)) {
            self.pace.0.report((self.pace.1, process), reach);
        }
    }
}
