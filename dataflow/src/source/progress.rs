//! What a source has read so far.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Reject;
use crate::EventTime;

/// A source's counts, which can be watched from any thread. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Mutex<Shares>>);

#[derive(Debug, Default)]
struct Shares {
    /// Of this process in this run, and of the runs that it carries on.
    fresh: Counts,
    earlier: Counts,
    /// The newest from each other process: its sequence number, its counts, and whether it is behind.
    others: BTreeMap<usize, (u64, Counts, bool)>,
    is_live: bool,
    is_behind: bool,
    partitions: Vec<PartitionStatus>,
    held_back: Duration,
}

/// How a partition stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its number within the source.
    pub number: usize,
    /// What it calls itself.
    pub name: Option<Arc<str>>,
    /// Its watermark, once it has one.
    pub watermark: Option<EventTime>,
    /// If it is live: all that was received before this wall time has been read.
    pub read_up_to: Option<EventTime>,
    /// Whether it follows the others.
    pub is_idle: bool,
}

/// What became of the records read so far, and how far their times reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// All records.
    pub read: u64,
    /// Those that did not decode.
    pub invalid: u64,
    /// Those dated more than a day ahead of the machine's clock.
    pub future: u64,
    /// Valid ones that the reading's own filter dropped.
    pub skipped: u64,
    /// Those whose pane was closed when they arrived.
    pub late: u64,
    /// The time of the earliest valid record.
    pub earliest: Option<EventTime>,
    /// The time of the latest valid record, or the latest watermark that the source gave.
    pub latest: Option<EventTime>,
    /// The time of the latest valid record.
    #[serde(default)]
    pub latest_record: Option<EventTime>,
    /// The furthest partition clock, which a single wild timestamp does not move.
    pub clock: Option<EventTime>,
    /// The first invalid record, by partition and position.
    pub first_invalid: Option<Reject>,
}

impl Counts {
    /// Whether there are records, and not one is valid.
    pub fn has_only_bad_records(&self) -> bool {
        self.read > 0 && self.read == self.invalid + self.future
    }

    pub(super) fn add(&mut self, more: Self) {
        self.read += more.read;
        self.invalid += more.invalid;
        self.future += more.future;
        self.skipped += more.skipped;
        self.late += more.late;
        self.earliest = self.earliest.into_iter().chain(more.earliest).min();
        self.latest = self.latest.max(more.latest);
        self.latest_record = self.latest_record.max(more.latest_record);
        self.clock = self.clock.max(more.clock);
        self.first_invalid = self.first_invalid.take().into_iter().chain(more.first_invalid).min();
    }
}

impl Progress {
    /// The counts at this moment, of all processes and of the runs that this one resumes.
    pub fn counts(&self) -> Counts {
        let mut counts = self.own();
        self.0.lock().others.values().for_each(|(_, other, _)| counts.add(other.clone()));
        counts
    }

    /// The counts of this process in this run.
    pub fn in_this_run(&self) -> Counts {
        self.0.lock().fresh.clone()
    }

    /// The partitions that this process reads, as of a moment ago.
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        self.0.lock().partitions.clone()
    }

    /// For how long in all this process has not read because the operators were too busy.
    pub fn held_back(&self) -> Duration {
        self.0.lock().held_back
    }

    /// Whether results wait for a live partition, in any process, that has a backlog or is out of reach, or
    /// for operators that do not keep up with it.
    pub fn is_behind(&self) -> bool {
        let shares = self.0.lock();
        shares.is_behind || shares.others.values().any(|(.., is_behind)| *is_behind)
    }

    pub(crate) fn latest(&self) -> EventTime {
        let shares = self.0.lock();
        let all = shares.others.values().map(|(_, other, _)| other).chain([&shares.fresh, &shares.earlier]);
        let latest = all.filter_map(|counts| counts.latest).max().unwrap_or(EventTime::MIN);
        if shares.is_live { EventTime::MAX } else { latest }
    }

    pub(super) fn own(&self) -> Counts {
        let shares = self.0.lock();
        let mut counts = shares.earlier.clone();
        counts.add(shares.fresh.clone());
        counts
    }

    pub(super) fn is_behind_here(&self) -> bool {
        self.0.lock().is_behind
    }

    pub(super) fn add(&self, more: Counts) {
        self.0.lock().fresh.add(more);
    }

    pub(super) fn carry_on(&self, earlier: Counts) {
        self.0.lock().earlier = earlier;
    }

    pub(super) fn set_live(&self, is_live: bool) {
        let shares = &mut *self.0.lock();
        (shares.is_live, shares.is_behind) = (is_live, is_live);
    }

    pub(super) fn show(&self, (partitions, held_back): (Vec<PartitionStatus>, Duration), is_behind: bool) {
        let shares = &mut *self.0.lock();
        (shares.partitions, shares.held_back, shares.is_behind) = (partitions, held_back, is_behind);
    }

    /// Takes another process's counts, and says whether they are its newest.
    pub(super) fn hear(&self, process: usize, sequence: u64, (counts, is_behind): (Counts, bool)) -> bool {
        let mut shares = self.0.lock();
        let is_newer = shares.others.get(&process).is_none_or(|(known, ..)| *known < sequence);
        if is_newer {
            shares.others.insert(process, (sequence, counts, is_behind));
        }
        is_newer
    }
}
