//! The counting rules by brute force. It shares no logic with the pipeline: at every tick it adds up
//! every board from all changes so far.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::civil::date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use tidewheel_leaderboard::Summary;

const NEVER: i64 = i64::MIN / 2;
const SLOT: i64 = 30_000;
/// Generated records from this time on are in the future, and all others well in the past.
pub const FAR_FUTURE: i64 = 7_000_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct View {
    pub id: Option<String>,
    pub video: String,
    pub time: i64,
    pub session: Option<String>,
    pub region: Option<String>,
    pub category: Option<String>,
    pub watch_seconds: Option<i64>,
    pub eligible: bool,
    pub version: i64,
    pub delta: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Line {
    View(View),
    Invalid,
    Blank,
}

#[derive(Clone, Copy, Debug)]
pub enum Series {
    Sliding { size: i64, step: i64 },
    Day,
    Month,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub series: Vec<(String, Series)>,
    pub zone: TimeZone,
    /// By region, by category, by both.
    pub by: [bool; 3],
    pub top: usize,
    pub refresh: i64,
    pub out_of_order: i64,
    pub lateness: i64,
    pub min_watch: i64,
    pub reconcile: bool,
}

/// A series' name, a window's start and end, a region and a category.
pub type Board = (String, String, String, Option<String>, Option<String>);

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub revisions: BTreeMap<Board, Vec<Value>>,
    /// Partition, line and reason.
    pub rejects: BTreeSet<(usize, u64, String)>,
    pub summary: Summary,
}

#[derive(Default)]
struct Pass {
    /// The tick at which it takes effect, the view, and how many times it counts.
    changes: Vec<(i64, View, i64)>,
    latest: i64,
    outcome: Outcome,
}

impl Rules {
    fn tick_after(&self, time: i64) -> i64 {
        (time.div_euclid(self.refresh) + 1) * self.refresh
    }

    fn whole_lateness(&self) -> i64 {
        self.tick_after(self.lateness - 1)
    }

    fn is_closed(&self, view: &View, arrival: i64) -> bool {
        self.tick_after(view.time) + self.whole_lateness() < arrival
    }

    fn admit(&self, partitions: &[Vec<Line>], in_hindsight: bool, pass: &mut Pass) -> Vec<(i64, View)> {
        let (mut admitted, Outcome { summary, rejects, .. }) = (Vec::new(), &mut pass.outcome);
        for (partition, lines) in partitions.iter().enumerate() {
            let (mut clock, mut previous) = (NEVER, View { time: NEVER, ..View::default() });
            for (number, line) in (1..).zip(lines).filter(|(_, line)| !matches!(line, Line::Blank)) {
                let mut reject = |count: &mut u64, reason: &str| {
                    *count += 1;
                    rejects.insert((partition, number, reason.into()));
                };
                summary.read += 1;
                let Line::View(view) = line else {
                    reject(&mut summary.invalid, "invalid");
                    continue;
                };
                if view.time >= FAR_FUTURE {
                    reject(&mut summary.future, "future");
                    continue;
                }
                if view.id.is_none() || view.id != previous.id {
                    clock = clock.max(view.time.min(previous.time));
                    previous = view.clone();
                }
                pass.latest = pass.latest.max(view.time);
                let arrival = self.tick_after(if in_hindsight { NEVER } else { clock } - self.out_of_order);
                let is_short = view.watch_seconds.is_some_and(|seconds| seconds * 1000 < self.min_watch);
                if is_short && view.version <= 0 {
                    summary.short += 1;
                } else if self.is_closed(view, arrival) {
                    reject(&mut summary.late, "late");
                } else {
                    admitted.push((arrival, View { eligible: view.eligible && !is_short, ..view.clone() }));
                }
            }
        }
        admitted.sort_by_key(|(arrival, _)| *arrival);
        admitted
    }

    fn pass(&self, partitions: &[Vec<Line>], in_hindsight: bool) -> Pass {
        let mut pass = Pass { latest: NEVER, ..Pass::default() };
        let (mut standing, mut slots) = (HashMap::<String, View>::new(), HashMap::<_, Vec<i64>>::new());
        for (arrival, view) in self.admit(partitions, in_hindsight, &mut pass) {
            let rank = |view: &View| (-view.version, view.eligible, view.time);
            let old =
                view.id.as_ref().and_then(|id| standing.get(id)).filter(|old| !self.is_closed(old, arrival));
            let old = old.cloned();
            *if old.is_some() {
                &mut pass.outcome.summary.repeated
            } else {
                &mut pass.outcome.summary.accepted
            } += 1;
            if old.as_ref().is_some_and(|old| rank(old) <= rank(&view)) {
                continue;
            }
            standing.extend(view.id.clone().map(|id| (id, view.clone())));
            for (view, sign) in
                old.map(|old| (old, -1)).into_iter().chain([(view, 1)]).filter(|(view, _)| view.eligible)
            {
                let view = View {
                    region: view.region.map(|region| region.to_uppercase()),
                    category: view.category.map(|category| category.to_lowercase()),
                    ..view
                };
                let mut count = |time: i64, views: i64| {
                    pass.outcome.summary.views += i128::from(views);
                    pass.changes.push((
                        arrival.max(self.tick_after(time)),
                        View { time, ..view.clone() },
                        views,
                    ));
                };
                if view.session.is_none() || view.delta.is_some() {
                    count(view.time, sign * view.delta.unwrap_or(1));
                    continue;
                }
                let viewing =
                    (view.session.clone(), view.video.clone(), view.region.clone(), view.category.clone());
                let times = slots.entry((viewing, view.time.div_euclid(SLOT))).or_default();
                times.iter().min().inspect(|earliest| count(**earliest, -1));
                match sign {
                    1 => times.push(view.time),
                    _ => drop(times.swap_remove(times.iter().position(|time| *time == view.time).unwrap())),
                }
                times.iter().min().inspect(|earliest| count(**earliest, 1));
            }
        }
        pass
    }

    /// The windows that hold a time, first to last, as (start, end, end of the one before).
    fn windows(&self, series: Series, time: i64) -> Vec<(i64, i64, i64)> {
        let day = self.zone.to_datetime(Timestamp::from_millisecond(time).unwrap()).date();
        let (first, length) = match series {
            Series::Sliding { size, step } => {
                let ends = (1..=size / step).map(|steps| (time.div_euclid(step) + steps) * step);
                return ends.map(|end| (end - size, end, end - step)).collect();
            }
            Series::Day => (day, 1.day()),
            Series::Month => (date(day.year(), day.month(), 1), 1.month()),
        };
        let [start, end] =
            [first, first + length].map(|day| self.zone.to_timestamp(day.into()).unwrap().as_millisecond());
        vec![(start, end, start)]
    }

    /// Each board's first and final tick, and the changes in it.
    #[expect(clippy::type_complexity)]
    fn boards<'a>(&self, pass: &'a Pass) -> BTreeMap<Board, (i64, i64, Vec<&'a (i64, View, i64)>)> {
        let mut boards = BTreeMap::new();
        for (name, series) in &self.series {
            for change @ (_, View { time, region, category, .. }, _) in &pass.changes {
                let scopes = [
                    (true, (None, None)),
                    (self.by[0] && region.is_some(), (region.clone(), None)),
                    (self.by[1] && category.is_some(), (None, category.clone())),
                    (
                        self.by[2] && region.is_some() && category.is_some(),
                        (region.clone(), category.clone()),
                    ),
                ];
                for (start, end, previous_end) in self.windows(*series, *time) {
                    for (_, (region, category)) in
                        scopes.clone().into_iter().filter(|scope| scope.0 && previous_end <= pass.latest)
                    {
                        let board = (name.clone(), stamp(start), stamp(end), region, category);
                        let blank = (previous_end + self.refresh, end + self.whole_lateness(), Vec::new());
                        boards.entry(board).or_insert(blank).2.push(change);
                    }
                }
            }
        }
        boards
    }

    fn entries(&self, changes: &[&(i64, View, i64)], tick: i64) -> Value {
        let mut counts = BTreeMap::<&str, i64>::new();
        for (_, view, views) in changes.iter().filter(|change| change.0 <= tick) {
            *counts.entry(&view.video).or_default() += views;
        }
        let mut ranked: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        ranked.sort_by_key(|(_, count)| -count);
        let entry = |(rank, (video, count))| json!({"rank": rank, "videoId": video, "count": count});
        (1..=self.top).zip(ranked).map(entry).collect()
    }

    pub fn outcome(&self, partitions: &[Vec<Line>]) -> Outcome {
        let live = self.pass(partitions, false);
        let last_tick = self.tick_after(live.latest);
        let mut histories = BTreeMap::<Board, Vec<Value>>::new();
        let mut publish = |board: &Board, completeness: &str, tick: i64, entries: Value| {
            let history = histories.entry(board.clone()).or_default();
            let differs = entries != history.last().map_or(json!([]), |last| last["entries"].clone());
            if differs || completeness == "final" && !history.is_empty() {
                history.push(json!({
                    "window": board.0, "windowStart": board.1, "windowEnd": board.2, "region": board.3, "category": board.4,
                    "revision": history.len() + 1, "completeness": completeness, "asOf": stamp(tick.min(last_tick)),
                    "algorithmVersion": "exact-1", "entries": entries,
                }));
            }
        };
        let boards = self.boards(&live);
        for (board, (first, last, changes)) in &boards {
            for tick in
                changes.iter().map(|change| change.0.max(*first)).chain([*last]).collect::<BTreeSet<_>>()
            {
                publish(
                    board,
                    if tick == *last { "final" } else { "provisional" },
                    tick,
                    self.entries(changes, tick),
                );
            }
        }
        if self.reconcile {
            let hindsight = self.pass(partitions, true);
            let truth = self.boards(&hindsight);
            for board in boards.keys().chain(truth.keys()) {
                let changes = truth.get(board).map_or(&[][..], |(_, _, changes)| changes);
                publish(board, "reconciled", last_tick, self.entries(changes, i64::MAX));
            }
        }
        histories.retain(|_, history| !history.is_empty());
        Outcome { revisions: histories, ..live.outcome }
    }
}

pub fn stamp(millis: i64) -> String {
    Timestamp::from_millisecond(millis).unwrap().to_string()
}
