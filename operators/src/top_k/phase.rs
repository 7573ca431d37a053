//! Which windows of a series are looked at, open and closing at a tick. Windows go by their last bucket.

use std::ops::{Range, RangeInclusive};

use itertools::Itertools;
use tidewheel_dataflow::{EventTime, LatenessSchedule, Output, Row, Span, Stream, Tick, Timing};

use super::{Board, Entries, Key, Ranked, TopK};
use crate::Windows;

/// A series at one tick.
#[derive(Clone, Copy)]
pub(crate) struct Phase {
    pub k: usize,
    pub buckets_per_window: i64,
    /// The newest window that is looked at.
    pub newest: i64,
    /// The oldest window that is open.
    pub oldest: i64,
    /// The oldest window that is open after this tick.
    pub first_open: i64,
    /// Whether open windows are published too.
    pub provisional: bool,
}

impl Phase {
    /// The windows that this tick closes. There are several only when the lateness is lowered.
    pub fn closing(self) -> Range<i64> {
        self.oldest..self.first_open
    }

    /// The oldest bucket that any window needs after this tick.
    pub fn first_needed(self) -> i64 {
        self.first_open.min(self.newest) + 1 - self.buckets_per_window
    }

    /// The open windows that are looked at, and hold a bucket.
    pub fn holding(self, bucket: i64) -> RangeInclusive<i64> {
        bucket.max(self.oldest)..=(bucket + self.buckets_per_window - 1).min(self.newest)
    }

    /// The buckets of a window.
    pub fn covered(self, window: i64) -> Range<i64> {
        window + 1 - self.buckets_per_window..window + 1
    }

    /// The buckets, each range with a sign, that turn the counts of window `from`, or nothing, into those of `to`.
    pub fn between(self, from: Option<i64>, to: i64) -> impl Iterator<Item = (i64, Range<i64>)> {
        let (from, to) = (from.map_or(0..0, |from| self.covered(from)), self.covered(to));
        let outside = |sign, own: &Range<i64>, other: &Range<i64>| {
            let clamp = |bucket: i64| bucket.clamp(own.start, own.end);
            [(sign, own.start..clamp(other.start)), (sign, clamp(other.end)..own.end)]
        };
        outside(-1, &from, &to).into_iter().chain(outside(1, &to, &from))
    }
}

/// When the boards of a ranking are due.
pub(crate) struct Timetable {
    pub top: TopK,
    pub timing: Timing,
    latest: Box<dyn Fn() -> EventTime + Send + Sync>,
}

impl Timetable {
    /// That of the operator `name`, which is being built. It refuses a stream that it cannot rank.
    pub fn of<T: 'static>(stream: &Stream<T>, name: &str, top: TopK) -> Self {
        let TopK { k, series, provisional } = &top;
        if *k == 0 {
            stream.refuse(format!("`{name}` must rank at least one key"));
        }
        series.iter().for_each(|windows| windows.require_fit(&stream.clone().in_time(), name));
        stream.depends_on(
            "the ranking",
            format_args!("top {k} in {}, provisional: {provisional}", series.iter().join(" ")),
        );
        Self { top, timing: stream.timing(), latest: Box::new(stream.latest_time()) }
    }

    /// One for each series.
    pub fn phases(&self, tick: Tick, lateness: &LatenessSchedule) -> Vec<Phase> {
        let (pane, TopK { k, provisional, .. }) = (tick.time() - self.timing.refresh(), &self.top);
        let phase = |windows: &Windows| {
            let newest = windows.bucket_of(pane.min((self.latest)()), self.timing);
            let oldest = windows.bucket_of(lateness.open_from(tick), self.timing);
            let first_open =
                windows.bucket_of(lateness.closed_before(tick), self.timing).min(newest + 1).max(oldest);
            let buckets_per_window = windows.buckets();
            Phase { k: *k, buckets_per_window, newest, oldest, first_open, provisional: *provisional }
        };
        self.top.series.iter().map(phase).collect()
    }

    /// Whether a window may be published: it does not start before the operator has all records.
    pub fn is_complete<T>(&self, series: usize, window: i64, output: &Output<T>) -> bool {
        let complete_from = output.complete_from();
        complete_from == EventTime::MIN
            || self.top.series[series].window(window, self.timing).start >= complete_from
    }

    /// See [`Stream::with_warm_up`].
    pub fn create_warm_up(&self) -> impl Fn(EventTime) -> EventTime + use<> {
        let warm_ups =
            Vec::from_iter(self.top.series.iter().map(|windows| windows.create_warm_up(self.timing)));
        move |time| warm_ups.iter().map(|warm_up| warm_up(time)).fold(time, Ord::max)
    }

    /// The next tick at which a window of a series opens or closes.
    pub fn next_due(
        &self,
        series: usize,
        phase: Phase,
        tick: Tick,
        lateness: &LatenessSchedule,
    ) -> Option<Tick> {
        let windows = &self.top.series[series];
        let opens = self.timing.tick_after(windows.start_of(phase.newest + 1, self.timing));
        let next_to_close = windows.bucket_of(lateness.closed_before(tick), self.timing);
        let closes = (next_to_close <= phase.newest)
            .then(|| lateness.closes(windows.start_of(next_to_close + 1, self.timing)));
        // An opening that is already past was after the latest record, so the series has ended.
        closes.into_iter().chain(Some(opens).filter(|opens| *opens > tick)).min()
    }

    /// The bucket of a series that holds the pane which ends at `end`.
    pub fn bucket(&self, series: usize, end: Tick) -> i64 {
        self.top.series[series].bucket_of(end.time() - self.timing.refresh(), self.timing)
    }

    /// Drops the rows that no open window holds. The others of closed panes are dated as early as their
    /// buckets allow, so that a long repair makes few panes.
    pub fn place_late_rows<T>(&self, rows: &mut Vec<Row<T>>, tick: Tick, lateness: &LatenessSchedule) {
        let open_from = lateness.open_from(tick);
        if rows.iter().all(|row| row.time >= open_from) {
            return;
        }
        let phases = self.phases(tick, lateness);
        rows.retain_mut(|row| {
            let starts = self.top.series.iter().zip(&phases).filter_map(|(windows, phase)| {
                let bucket = windows.bucket_of(row.time, self.timing);
                (!phase.holding(bucket).is_empty()).then(|| windows.start_of(bucket, self.timing))
            });
            row.time >= open_from || starts.max().map(|start| row.time = start).is_some()
        });
    }

    pub fn ranked<G: Key, K: Key>(
        &self,
        (series, window, group): (usize, i64, &G),
        entries: Entries<K>,
        is_final: bool,
    ) -> Row<Ranked<G, K>> {
        let window = self.top.series[series].window(window, self.timing);
        let board = Board { series, window, group: group.clone() };
        Row::computed(Ranked { board, is_final, entries }, window.end - Span::MILLISECOND, 1)
    }
}
