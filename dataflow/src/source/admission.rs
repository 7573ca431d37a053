//! Sorts a source's records into those on time, those that are late, and rejects.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::live::Delays;
use super::schedule::{Lane, Unstamped};
use super::{Chunk, Counts, Liveness, Parsed, Partition, PartitionRecord, Progress};
use crate::row::Segment;
use crate::runtime::Port;
use crate::{
    Data, EventTime, Fingerprint, LatenessSchedule, Origin, Result, Row, Span, Stamp, push_in_place,
};

/// How far ahead of the machine's clock a record may be dated.
pub const FUTURE_ALLOWANCE: Span = Span::days(1);

/// What is wrong with a record that is dated beyond [`FUTURE_ALLOWANCE`].
pub fn too_far_ahead(time: EventTime) -> String {
    format!("{time} is more than a day ahead of the clock")
}

/// Why a record was set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// It did not decode.
    Invalid,
    /// It is dated more than a day ahead of the machine's clock.
    Future,
    /// Its pane was closed when it arrived.
    Late,
}

/// A record that was set aside, as it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reject {
    /// Its partition's number within the source, from 0.
    pub partition: usize,
    /// Its partition's name, such as a file's path, if it has one.
    pub input: Option<String>,
    /// Its place in the partition, such as a line number.
    pub position: u64,
    /// Why, as a category.
    pub reason: Reason,
    /// Why, in words.
    pub detail: String,
    /// The record.
    pub record: String,
}

/// Says where the record is, and what is wrong with it.
impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, position, detail, .. } = self;
        match &self.input {
            Some(name) => write!(f, "line {position} of {name}: {detail}"),
            None => write!(f, "record {position} of partition {partition}: {detail}"),
        }
    }
}

/// A chunk that its partition's clock has seen.
pub(super) struct Stamped<C: Chunk> {
    chunk: Unstamped<C>,
    partition: usize,
    name: Option<Arc<str>>,
    positions_before: u64,
    future_after: EventTime,
    /// Each stamp in the chunk, with the index of its first record.
    runs: Vec<(usize, Stamp)>,
}

/// Where one worker's share of a source goes.
pub(super) struct Ports<T, V> {
    pub on_time: Port<T>,
    pub late: Port<T>,
    pub rejects: Port<Reject>,
    pub valid: Port<V>,
}

/// The rules of one source.
pub(super) struct Admission<Time, Id, Keep> {
    pub time: Time,
    pub id: Id,
    pub keep: Keep,
    /// Records without event time cannot be late.
    pub has_event_time: bool,
    pub first_partition: usize,
    pub liveness: Option<Liveness>,
    pub progress: Progress,
}

impl<Time, Id, Keep> Admission<Time, Id, Keep> {
    /// Runs the clock over a chunk. This is the only part of reading that is not parallel.
    pub fn stamp<P>(
        &self,
        partition: usize,
        (lane, delays): (&mut Lane<P>, &mut Delays),
        mut chunk: Unstamped<P::Chunk>,
    ) -> Stamped<P::Chunk>
    where
        P: Partition,
        Time: Fn(&PartitionRecord<P>) -> EventTime,
        Id: Fn(&PartitionRecord<P>) -> Option<Fingerprint>,
    {
        if lane.positions < lane.read_before {
            chunk
                .decoded
                .records
                .retain(|parsed| lane.positions + u64::from(parsed.position) > lane.read_before);
        }
        let (received, clock_before) = (chunk.chunk.received(), lane.clock.time());
        let future_after = received.unwrap_or_else(EventTime::now) + FUTURE_ALLOWANCE;
        if let (Some(Liveness::TrailsReceipt(delay)), Some(received)) = (self.liveness, received) {
            lane.clock.raise(received - delay);
        }
        let ceiling = received.unwrap_or(EventTime::MAX);
        let (mut runs, mut earliest, mut latest) = (Vec::new(), EventTime::MAX, None);
        for (index, parsed) in chunk.decoded.records.iter().enumerate() {
            if let Ok(record) = &parsed.record
                && let time = (self.time)(record)
                && time <= future_after
            {
                if P::IS_TIMED_BY_RECORDS {
                    let sent =
                        chunk.chunk.sent(parsed.position).filter(|sent| time <= *sent + FUTURE_ALLOWANCE);
                    let time = time.min(ceiling).min(sent.unwrap_or(EventTime::MAX));
                    if lane.clock.observe(time, (self.id)(record))
                        && let Some(received) = received
                    {
                        delays.note(time, received);
                    }
                }
                (earliest, latest) = (earliest.min(time), latest.max(Some(time)));
            }
            if lane.clock.count_record() || index == 0 {
                runs.push((index, lane.clock.stamp()));
            }
        }
        let latest_record = latest;
        if let Some(watermark) = chunk.decoded.watermark {
            lane.clock.reach(watermark);
            latest = latest.max(Some(watermark));
        }
        let clock = Some(lane.clock.time()).filter(|clock| *clock > EventTime::MIN);
        self.progress.add(Counts {
            earliest: Some(earliest).filter(|time| *time < EventTime::MAX),
            latest,
            latest_record,
            clock,
            ..Counts::default()
        });
        if let Some(watch) = lane.watch.as_mut().filter(|_| lane.clock.time() > clock_before) {
            watch.still_since = Instant::now();
        }
        let positions_before = chunk.chunk.base_position().unwrap_or(lane.positions);
        lane.positions += u64::from(chunk.decoded.positions);
        Stamped { chunk, partition, name: lane.name.clone(), positions_before, future_after, runs }
    }

    /// Sends each record of a chunk its way.
    pub fn admit<C: Chunk, T: Data, V: Data>(
        &self,
        stamped: Stamped<C>,
        ports: &Ports<T, V>,
        lateness: &LatenessSchedule,
    ) -> Result<()>
    where
        Time: Fn(&C::Record) -> EventTime,
        Keep: Fn(C::Record) -> (Option<T>, Option<V>),
    {
        let Stamped {
            chunk: Unstamped { chunk, decoded },
            partition,
            name,
            positions_before,
            future_after,
            runs,
        } = stamped;
        let mut counts = Counts { read: decoded.records.len() as u64, ..Counts::default() };
        let ends = runs.iter().skip(1).map(|(start, _)| *start).chain([decoded.records.len()]);
        let mut records = decoded.records.into_iter();
        let origin = |position| Origin::new(self.first_partition + partition, position);
        let keeps_rejects = ports.rejects.is_read();
        for (&(start, stamp), end) in runs.iter().zip(ends) {
            let open_from = if self.has_event_time { lateness.open_from(stamp.tick) } else { EventTime::MIN };
            let (mut on_time, mut late, mut rejects) =
                (Vec::with_capacity(end - start), Vec::new(), Vec::new());
            let mut valid = Vec::with_capacity(if ports.valid.is_read() { end - start } else { 0 });
            let mut set_aside = |position, extent, time, fault: Fault| {
                let count = match fault {
                    Fault::Invalid(_) => &mut counts.invalid,
                    Fault::Future => &mut counts.future,
                    Fault::Late => &mut counts.late,
                };
                *count += 1;
                let is_first_invalid = *count == 1 && matches!(fault, Fault::Invalid(_));
                if keeps_rejects || is_first_invalid {
                    let (reason, detail) = fault.describe(time, open_from);
                    let reject = Reject {
                        partition,
                        input: name.as_deref().map(String::from),
                        position,
                        reason,
                        detail,
                        record: chunk.raw(extent),
                    };
                    if is_first_invalid {
                        // A live job would carry the record, and whatever it gives away, in its state for good.
                        let record =
                            if self.liveness.is_some() { String::new() } else { reject.record.clone() };
                        counts.first_invalid = Some(Reject { record, ..reject.clone() });
                    }
                    rejects.push(Row { value: reject, time, diff: 1, origin: origin(position) });
                }
            };
            for _ in start..end {
                // It is judged where it lies, so that the usual record moves only once.
                let Parsed { position, extent, record } = &records.as_slice()[0];
                let (position, extent) = (positions_before + u64::from(*position), extent.clone());
                let time = record.as_ref().map_or(stamp.tick.time(), &self.time);
                if record.is_err() || time > future_after {
                    let fault = record.as_ref().err().cloned().map_or(Fault::Future, Fault::Invalid);
                    set_aside(position, extent, time, fault);
                    records.next();
                    continue;
                }
                let (origin, is_on_time) = (origin(position), time >= open_from);
                let record = records.next().and_then(|parsed| parsed.record.ok()).expect("it was just seen");
                let (kept, noted) = (self.keep)(record);
                match kept {
                    Some(value) => {
                        let rows = if is_on_time { &mut on_time } else { &mut late };
                        push_in_place(rows, || Row { value, time, diff: 1, origin });
                        if !is_on_time {
                            set_aside(position, extent, time, Fault::Late);
                        }
                    }
                    None => counts.skipped += 1,
                }
                if let Some(value) = noted {
                    valid.push(Row { value, time, diff: 1, origin });
                }
            }
            ports.on_time.push(Segment { stamp, rows: on_time })?;
            ports.late.push(Segment { stamp, rows: late })?;
            ports.valid.push(Segment { stamp, rows: valid })?;
            ports.rejects.push(Segment { stamp, rows: rejects })?;
        }
        self.progress.add(counts);
        Ok(())
    }
}

enum Fault {
    Invalid(String),
    Future,
    Late,
}

impl Fault {
    fn describe(self, time: EventTime, open_from: EventTime) -> (Reason, String) {
        match self {
            Self::Invalid(detail) => (Reason::Invalid, detail),
            Self::Future => (Reason::Future, too_far_ahead(time)),
            Self::Late => (Reason::Late, format!("{time} came after all before {open_from} had closed")),
        }
    }
}
