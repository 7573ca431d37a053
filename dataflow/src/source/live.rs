//! Time in a source that never ends.
//!
//! Records move a partition's clock as they do in a file, though never past their receipt. While there
//! are none, the wall clock has a say, but only where the partition vouches that nothing is waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::schedule::{Lane, Schedule};
use super::{Pace, Partition};
use crate::{EventTime, Result, Span, Stamp};

/// How often quiet partitions are looked at, at least.
const LOOK: Duration = Duration::from_millis(200);
/// A partition that is out of touch for longer starts its wait for idleness over.
const BREAK: Duration = Duration::from_secs(1);
/// A partition is behind once records have waited in it for this long.
const BEHIND: Span = Span::seconds(5);

/// What becomes of a live partition's clock while its records do not move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It trails the time of receipt by no more than this.
    TrailsReceipt(Span),
    /// Once it has stood for this long, and the partition is read to its end, the partition is idle. It
    /// then follows the slowest active one, and if there is none, runs on at the wall clock's pace.
    IdlesAfter(Duration),
}

/// How a live partition stands to what feeds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intake {
    /// All records that were received before this wall time have been read.
    pub read_up_to: EventTime,
    /// Whether it is known for certain that there is nothing more to read now.
    pub is_at_end: bool,
}

/// What a live lane has beside the others.
pub(super) struct Watch {
    pub bell: Arc<Bell>,
    pub intake: Intake,
    /// When records last moved its clock, or it came back in touch.
    pub still_since: Instant,
    /// Since when it has been seen not to be at its end.
    away_since: Option<Instant>,
}

impl Watch {
    pub fn new() -> Self {
        let bell = Arc::new(Bell { has_rung: true.into(), worker: Mutex::new(None) });
        let (now, intake) = (Instant::now(), Intake { read_up_to: EventTime::MIN, is_at_end: false });
        Self { bell, intake, still_since: now, away_since: Some(now) }
    }
}

/// How long a source's last records took to come, in whichever partition.
///
/// It takes two records in a row to move a clock, which a quiet source may not get for long. But a record
/// that took about as long as the one before is no wild one, so once all is idle, time may go on from it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Delays {
    /// In milliseconds.
    last: Option<i64>,
    /// The time that the last record would have, had it taken as long as the slower of the last two.
    vouched: Option<EventTime>,
}

impl Delays {
    #[inline]
    pub fn note(&mut self, time: EventTime, received: EventTime) {
        let delay = received.millis().saturating_sub(time.millis());
        let longer = self.last.replace(delay).map_or(delay, |before| before.max(delay));
        self.vouched = Some(EventTime::from_millis(received.millis().saturating_sub(longer)));
    }

    /// Of two processes' notes, the more cautious.
    pub fn or_slower(self, other: Self) -> Self {
        if other.last > self.last { other } else { self }
    }
}

/// Tells which partitions have something new, so that a turn need not ask them all.
pub(super) struct Bell {
    has_rung: AtomicBool,
    worker: Mutex<Option<Waker>>,
}

impl Bell {
    pub fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::SeqCst)
    }

    pub fn ring(&self) {
        self.has_rung.store(true, Ordering::SeqCst);
    }

    /// The waker for a read by `worker`.
    pub fn arm(self: &Arc<Self>, worker: &Waker) -> Waker {
        *self.worker.lock() = Some(worker.clone());
        self.has_rung.store(false, Ordering::SeqCst);
        Arc::clone(self).into()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::SeqCst) {
            self.worker.lock().iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl<P: Partition> Lane<P> {
    /// Whether its clock has seen all that the partition had to give.
    fn is_settled(&self) -> bool {
        self.is_dormant() && self.has_stamped_all()
    }

    /// Asks the partition how it stands, and lets its clock trail the receipt if it does that.
    fn look(&mut self, liveness: Liveness, now: Instant) {
        let is_settled = self.is_settled();
        let (Some(watch), Some(reader)) = (&mut self.watch, &self.reader) else { return };
        watch.intake = reader.intake();
        watch.intake.is_at_end &= is_settled;
        if !watch.intake.is_at_end {
            watch.away_since.get_or_insert(now);
        } else if watch.away_since.take().is_some_and(|since| now - since > BREAK) {
            watch.still_since = now;
        }
        match liveness {
            Liveness::TrailsReceipt(delay) if is_settled => self.clock.raise(watch.intake.read_up_to - delay),
            Liveness::TrailsReceipt(_) => {}
            Liveness::IdlesAfter(_) => {
                self.silent_since = watch.intake.is_at_end.then_some(watch.still_since)
            }
        }
    }
}

impl<P: Partition> Schedule<P> {
    /// Takes on the partitions that have appeared, and asks each how it stands.
    pub fn look_around(&mut self, liveness: Liveness) -> Result<()> {
        let (known, frontier) = (self.lanes.len(), self.frontier());
        let mut own = self.lanes.iter_mut().filter(|lane| !lane.is_foreign);
        let newcomers = own.find_map(|lane| lane.reader.as_mut()).map(|reader| reader.newcomers(known));
        for reader in newcomers.transpose()?.into_iter().flatten() {
            let mut lane = Lane::new(reader, self.blank_clock.clone());
            lane.join_at(frontier);
            // A process that had no partition has let go of its frontier.
            lane.is_foreign = self.lanes[self.lanes.len() % self.opened].is_foreign;
            self.lanes.push(lane);
            self.changed();
        }
        let now = Instant::now();
        self.own_lanes().for_each(|lane| lane.look(liveness, now));
        Ok(())
    }

    /// Moves the clocks of quiet partitions, and says how soon that may next end a tick.
    pub fn pass_time(&mut self, liveness: Liveness, pace: &Pace, waker: &Waker) -> Duration {
        let (lead, is_any_active) = pace.lead(waker);
        let crest = pace.crest(self.frontier().tick);
        // Rounds only pace the reading, so a quiet partition must not hold a busy one back by them.
        let quiet = self.own_lanes().filter(|lane| lane.is_settled());
        quiet.filter(|lane| lane.clock.stamp().tick == crest.tick).for_each(|lane| lane.clock.follow(crest));
        if let Liveness::IdlesAfter(patience) = liveness {
            self.own_lanes()
                .filter(|lane| lane.is_idle(Some(patience)))
                .for_each(|lane| lane.clock.catch_up(lead));
            if is_any_active {
                return LOOK;
            }
            self.coast(patience);
        }
        let soonest = self.own_lanes().filter_map(|lane| {
            let clock = match liveness {
                Liveness::TrailsReceipt(delay) => lane.watch.as_ref()?.intake.read_up_to - delay,
                Liveness::IdlesAfter(_) => lane.clock.time(),
            };
            u64::try_from(lane.clock.tick_ends().millis().checked_sub(clock.millis())?).ok()
        });
        soonest.min().map_or(LOOK, |millis| Duration::from_millis(millis.max(1)).min(LOOK))
    }

    /// Lets all clocks run on for the time in which all have been idle.
    fn coast(&mut self, patience: Duration) {
        let now = Instant::now();
        let stills = self.own_lanes().filter_map(|lane| Some(lane.watch.as_ref()?.still_since));
        let Some(idle_since) = stills.max().map(|still| still + patience) else { return };
        let since = self.coasted_at.filter(|at| now - *at <= BREAK).unwrap_or(now).max(idle_since);
        let millis = now.saturating_duration_since(since).as_millis() as u32;
        self.coasted_at = Some(since.min(now) + Duration::from_millis(millis.into()));
        let vouched = self.delays.vouched.unwrap_or(EventTime::MIN);
        let from = self.own_lanes().map(|lane| lane.clock.time()).fold(vouched, Ord::max);
        if from > EventTime::MIN {
            let to = (from + Span::milliseconds(millis)).min(EventTime::now());
            self.own_lanes().for_each(|lane| lane.clock.raise(to));
        }
    }

    /// Whether records have long been waiting, or may have: in a partition that holds `lead` back, or on
    /// their way to the sinks, which have come to `sinks`.
    pub fn is_behind(&mut self, lead: Stamp, sinks: Stamp) -> bool {
        let limit = EventTime::now() - BEHIND;
        self.under_way.take_if(|(tick, _)| *tick <= sinks.tick);
        if self.under_way.get_or_insert((lead.tick, EventTime::now())).1 < limit {
            return true;
        }
        let holding =
            self.lanes.iter().filter(|lane| !lane.is_foreign && lane.clock.stamp().tick <= lead.tick);
        holding.filter_map(|lane| lane.watch.as_ref()).any(|watch| watch.intake.read_up_to < limit)
    }

    fn own_lanes(&mut self) -> impl Iterator<Item = &mut Lane<P>> {
        self.lanes.iter_mut().filter(|lane| !lane.is_foreign)
    }
}
