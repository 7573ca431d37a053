//! A partition's clock, which gives each of its records a stamp.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Era, EventTime, Fingerprint, Span, Stamp, Tick, Timing};

/// How many of a partition's records in one tick make a round.
const ROUND_RECORDS: u64 = 4096;

/// How much disorder a source tolerates. By default, none.
///
/// Each partition has a clock, which is the highest time that two records in a row have reached, so
/// that one wild timestamp moves nothing. Partitions are aligned: one that is ahead waits.
///
/// ```
/// # use tidewheel::prelude::*;
/// let watermarks = Watermarks::out_of_order(Span::seconds(30)).allowed_lateness(Span::minutes(2));
/// assert_eq!(watermarks.lateness, Span::minutes(2));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watermarks {
    /// See [`Watermarks::out_of_order`].
    pub out_of_order: Span,
    /// See [`Watermarks::allowed_lateness`].
    pub lateness: Span,
    /// See [`Watermarks::idle_after`].
    pub idle: Option<Duration>,
}

impl Watermarks {
    /// A watermark that trails the clock by `span`. Results wait this long for stragglers.
    pub fn out_of_order(span: Span) -> Self {
        Self { out_of_order: span, ..Self::default() }
    }

    /// Takes records for `span` longer, and revises results for them, in every operator downstream.
    /// Records that come later still are late, and rejected.
    pub fn allowed_lateness(self, span: Span) -> Self {
        Self { lateness: span, ..self }
    }

    /// Lets a partition that has had nothing to read for `silence` of wall time follow the slowest
    /// active one, so that it holds no results back. Which records are late then depends on timing.
    pub fn idle_after(self, silence: Duration) -> Self {
        Self { idle: Some(silence), ..self }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Clock {
    timing: Timing,
    out_of_order: Span,
    time: EventTime,
    previous_time: EventTime,
    previous_id: Option<Fingerprint>,
    tick: Tick,
    /// The clock time at which the watermark reaches `tick`.
    tick_ends: EventTime,
    records_in_tick: u64,
    /// The watermark when `out_of_order` last changed.
    #[serde(default)]
    min_watermark: Option<EventTime>,
}

impl Clock {
    pub fn new(timing: Timing, out_of_order: Span) -> Self {
        Self {
            timing,
            out_of_order,
            time: EventTime::MIN,
            previous_time: EventTime::MIN,
            previous_id: None,
            tick: Tick::MIN,
            tick_ends: EventTime::MIN + Span::MILLISECOND,
            records_in_tick: 0,
            min_watermark: None,
        }
    }

    /// This clock's position under the settings of `template`. Its tick and watermark do not move back.
    pub fn with_settings_of(mut self, template: &Self) -> Self {
        if self.out_of_order != template.out_of_order && self.tick > Tick::MIN {
            (self.min_watermark, self.tick_ends) =
                (self.watermark(), self.tick.time() + template.out_of_order);
        }
        Self { timing: template.timing, out_of_order: template.out_of_order, ..self }
    }

    pub fn lateness(&self) -> Span {
        self.timing.lateness()
    }

    /// Moves the clock for a valid record. It takes two different events in a row to move it, so
    /// one wild timestamp moves nothing, even if it is sent twice. Says whether it was another event.
    #[inline]
    pub fn observe(&mut self, time: EventTime, id: Option<Fingerprint>) -> bool {
        if id.is_some() && id == self.previous_id {
            return false;
        }
        self.time = self.time.max(time.min(self.previous_time));
        (self.previous_time, self.previous_id) = (time, id);
        if self.time >= self.tick_ends {
            self.reach(self.time - self.out_of_order);
        }
        true
    }

    /// Moves the watermark up to `watermark`, whatever the records say.
    pub fn reach(&mut self, watermark: EventTime) {
        self.follow(Stamp::start_of((Era::Live, self.timing.tick_after(watermark))));
    }

    /// Moves the clock up to `time`, whatever the records say.
    pub fn raise(&mut self, time: EventTime) {
        if time > self.time {
            self.time = time;
            self.reach(time - self.out_of_order);
        }
    }

    /// As [`Clock::follow`], and records from before that stamp's tick then no longer count as moving it.
    pub fn catch_up(&mut self, stamp: Stamp) {
        self.follow(stamp);
        if self.tick > Tick::MIN {
            self.time = self.time.max(self.tick_ends - self.timing.refresh());
        }
    }

    /// Moves up to another partition's stamp.
    pub fn follow(&mut self, stamp: Stamp) {
        if stamp > self.stamp() {
            if stamp.tick > self.tick {
                (self.tick, self.tick_ends) = (stamp.tick, stamp.tick.time() + self.out_of_order);
            }
            self.records_in_tick = u64::from(stamp.round) * ROUND_RECORDS + u64::from(stamp.round > 0);
        }
    }

    /// Counts a record, valid or not, and says whether it is the first with its stamp.
    #[inline]
    pub fn count_record(&mut self) -> bool {
        self.records_in_tick += 1;
        self.records_in_tick % ROUND_RECORDS == 1
    }

    /// The stamp of the last record, and so a lower bound for those to come.
    pub fn stamp(&self) -> Stamp {
        let round =
            (self.records_in_tick.saturating_sub(1) / ROUND_RECORDS).min(u64::from(Stamp::LAST_ROUND));
        Stamp { era: Era::Live, tick: self.tick, round: round as u32 }
    }

    pub fn time(&self) -> EventTime {
        self.time
    }

    pub fn tick_ends(&self) -> EventTime {
        self.tick_ends
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<EventTime> {
        let in_tick = self.tick.time() - self.timing.refresh();
        (self.tick > Tick::MIN).then(|| in_tick.max(self.time - self.out_of_order)).max(self.min_watermark)
    }
}
