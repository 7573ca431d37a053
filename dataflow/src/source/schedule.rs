//! Decides which partition is read next, and when none is.
//!
//! The source's frontier is the lowest stamp among its partitions. Reading favours the partition
//! that holds it back, and pauses while too much that was read has yet to reach the sinks. Chunks
//! at or beyond the frontier cannot drain until more is read, so they never stop the lowest
//! partition; they only stop their own, which is how a partition that is ahead waits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::live::{Delays, Watch};
use super::{Chunk, Decoded, Partition, PartitionStatus, Reach};
use crate::{EventTime, Stamp, Tick};

/// How many chunks per worker may be between the source and the sinks.
const UNDRAINED_PER_WORKER: usize = 12;
/// Or how many turns' worth, if that is more.
const UNDRAINED_TURNS: usize = 8;
/// How many turns' worth of chunks a partition may read beyond the frontier.
const AHEAD_TURNS: usize = 4;

/// A chunk that waits for the clock.
pub(super) struct Unstamped<C: Chunk> {
    pub chunk: C,
    pub decoded: Decoded<C::Record>,
}

/// A partition, and how far it has come.
pub(super) struct Lane<P: Partition> {
    /// Absent while a worker reads from it.
    pub reader: Option<P>,
    pub name: Option<Arc<str>>,
    /// Present if it is live.
    pub watch: Option<Watch>,
    pub ended: bool,
    /// Whether another process reads it.
    pub is_foreign: bool,
    chunks_read: u64,
    chunks_stamped: u64,
    /// Chunks decoded before an earlier one was, by their number.
    unstamped: BTreeMap<u64, Unstamped<P::Chunk>>,
    /// The last stamp of each chunk that has not drained.
    undrained: VecDeque<Stamp>,
    /// Since when it has had nothing to read.
    pub silent_since: Option<Instant>,
    pub clock: Clock,
    pub positions: u64,
    /// How many positions an earlier run has read, which this one passes over.
    pub read_before: u64,
}

impl<P: Partition> Lane<P> {
    pub fn new(reader: P, clock: Clock) -> Self {
        Self {
            name: reader.name().map(Arc::from),
            watch: reader.liveness().map(|_| Watch::new()),
            reader: Some(reader),
            ended: false,
            is_foreign: false,
            chunks_read: 0,
            chunks_stamped: 0,
            unstamped: BTreeMap::new(),
            undrained: VecDeque::new(),
            silent_since: None,
            clock,
            positions: 0,
            read_before: 0,
        }
    }

    /// Makes it a partition that has appeared when its source had come to `frontier`.
    pub fn join_at(&mut self, frontier: Stamp) {
        self.reader.iter_mut().for_each(Partition::start_as_newcomer);
        self.clock.catch_up(frontier);
    }

    pub fn has_stamped_all(&self) -> bool {
        self.chunks_stamped == self.chunks_read
    }

    /// Whether it is live, had nothing at its last read, and has not called since.
    pub fn is_dormant(&self) -> bool {
        self.reader.is_some() && self.watch.as_ref().is_some_and(|watch| !watch.bell.has_rung())
    }

    /// The waker for its next read, which is by `worker`.
    pub fn waker(&self, worker: &Waker) -> Waker {
        self.watch.as_ref().map_or_else(|| worker.clone(), |watch| watch.bell.arm(worker))
    }

    fn stamp(&self) -> Stamp {
        if self.is_foreign || self.ended && self.has_stamped_all() { Stamp::END } else { self.clock.stamp() }
    }

    pub fn has_shrunk(&self) -> bool {
        self.positions < self.read_before && self.stamp() == Stamp::END
    }

    /// Takes the reader back, and numbers the chunk that it gave.
    pub fn note_chunk(&mut self, reader: P) -> u64 {
        (self.reader, self.silent_since) = (Some(reader), None);
        self.watch.iter().for_each(|watch| watch.bell.ring());
        self.chunks_read += 1;
        self.chunks_read - 1
    }

    pub fn note_silence(&mut self, reader: P) {
        self.reader = Some(reader);
        if self.watch.is_none() {
            self.silent_since.get_or_insert_with(Instant::now);
        }
    }

    /// How long until it is idle, if it is silent and all that it has read is stamped.
    pub fn idle_in(&self, patience: Duration) -> Option<Duration> {
        let since = self.silent_since.filter(|_| self.has_stamped_all())?;
        Some(patience.saturating_sub(since.elapsed()))
    }

    pub fn is_idle(&self, patience: Option<Duration>) -> bool {
        patience.is_some_and(|patience| self.idle_in(patience) == Some(Duration::ZERO))
    }

    pub fn note_end(&mut self, reader: P) {
        (self.reader, self.ended) = (Some(reader), true);
    }

    /// Takes a decoded chunk, and shows `stamp` each one whose turn has now come.
    pub fn note_decoded(
        &mut self,
        number: u64,
        chunk: Unstamped<P::Chunk>,
        mut stamp: impl FnMut(&mut Self, Unstamped<P::Chunk>),
    ) {
        self.unstamped.insert(number, chunk);
        while let Some(next) = self.unstamped.remove(&self.chunks_stamped) {
            stamp(self, next);
            self.chunks_stamped += 1;
            self.undrained.push_back(self.clock.stamp());
        }
    }
}

/// The state of a source, which its workers share under a lock.
pub(super) struct Schedule<P: Partition> {
    pub lanes: Vec<Lane<P>>,
    /// Workers that found nothing to read.
    waiting: Vec<Waker>,
    /// How many times the other processes have been told how far it has come.
    pub readings: u64,
    /// Since when the operators after it have been too busy to take more.
    held_back_since: Option<Instant>,
    /// For how long they had been before that.
    held_back: Duration,
    /// How many partitions it was opened with, and the clock for one that comes later.
    pub opened: usize,
    pub blank_clock: Clock,
    pub delays: Delays,
    /// Up to when its clocks have run on while all were idle.
    pub coasted_at: Option<Instant>,
    /// A tick that the sinks have yet to reach, and when the sources had.
    pub under_way: Option<(Tick, EventTime)>,
    /// When its status was last shown.
    pub shown_at: Option<Instant>,
}

impl<P: Partition> Schedule<P> {
    pub fn new(partitions: Vec<P>, blank_clock: Clock) -> Self {
        Self {
            opened: partitions.len(),
            lanes: partitions.into_iter().map(|reader| Lane::new(reader, blank_clock.clone())).collect(),
            waiting: Vec::new(),
            readings: 0,
            held_back_since: None,
            held_back: Duration::ZERO,
            blank_clock,
            delays: Delays::default(),
            coasted_at: None,
            under_way: None,
            shown_at: None,
        }
    }

    /// No record that is stamped from now on will be below this.
    pub fn frontier(&self) -> Stamp {
        self.lanes.iter().map(Lane::stamp).min().unwrap_or(Stamp::END)
    }

    pub fn reach(&self, patience: Option<Duration>) -> Reach {
        let (stamps, lowest) = (|| self.lanes.iter().map(|lane| lane.clock.stamp()), self.frontier().tick);
        Reach {
            slowest: self
                .lanes
                .iter()
                .filter(|lane| !lane.is_idle(patience))
                .map(Lane::stamp)
                .min()
                .unwrap_or(Stamp::END),
            furthest: stamps().max().unwrap_or(Stamp::START),
            crest: stamps().filter(|stamp| stamp.tick == lowest).max().unwrap_or(Stamp::START),
        }
    }

    /// How this process's partitions stand, and for how long they have been held back in all.
    pub fn status(&self, patience: Option<Duration>) -> (Vec<PartitionStatus>, Duration) {
        let status = |(number, lane): (usize, &Lane<P>)| PartitionStatus {
            number,
            name: lane.name.clone(),
            watermark: lane.clock.watermark(),
            read_up_to: lane
                .watch
                .as_ref()
                .map(|watch| watch.intake.read_up_to)
                .filter(|time| *time > EventTime::MIN),
            is_idle: lane.is_idle(patience),
        };
        let own = self.lanes.iter().enumerate().filter(|(_, lane)| !lane.is_foreign);
        let held_back = self.held_back + self.held_back_since.map_or(Duration::ZERO, |since| since.elapsed());
        (own.map(status).collect(), held_back)
    }

    /// Lends out the partition that is best read now, other than those in `tried`. A worker reads `turn`
    /// chunks at a time.
    pub fn lend(
        &mut self,
        drained: Stamp,
        (workers, turn): (usize, usize),
        tried: &[usize],
    ) -> Option<(usize, P)> {
        let frontier = self.frontier();
        let mut draining = 0;
        for lane in &mut self.lanes {
            while lane.undrained.pop_front_if(|stamp| *stamp < drained).is_some() {}
            draining += lane.undrained.partition_point(|stamp| *stamp < frontier);
        }
        if draining >= UNDRAINED_PER_WORKER.max(UNDRAINED_TURNS * turn) * workers {
            self.held_back_since.get_or_insert_with(Instant::now);
            return None;
        }
        self.held_back += self.held_back_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        let untried =
            self.lanes.iter().zip(0..).filter(|(lane, index)| !(lane.is_dormant() || tried.contains(index)));
        let mut lowest: Vec<_> = untried.map(|(lane, index)| (lane.stamp(), index)).collect();
        if lowest.len() > workers {
            lowest.select_nth_unstable(workers);
            lowest.truncate(workers);
        }
        lowest.sort_unstable();
        lowest.into_iter().find_map(|(_, index)| {
            let lane = &mut self.lanes[index];
            let ahead = lane.undrained.len() - lane.undrained.partition_point(|stamp| *stamp <= frontier);
            let has_room = !(lane.ended || lane.is_foreign)
                && ahead < AHEAD_TURNS * turn
                && lane.unstamped.len() < workers;
            Some((index, lane.reader.take_if(|_| has_room)?))
        })
    }

    pub fn wake_on_change(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|other| other.will_wake(waker)) {
            self.waiting.push(waker.clone());
        }
    }

    pub fn changed(&mut self) {
        self.waiting.drain(..).for_each(Waker::wake);
    }
}
