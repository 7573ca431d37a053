//! Windows, sessions and running aggregates.

use std::collections::{BTreeMap, BTreeSet};

use tidewheel::operators::aggregate::{ApproximateDistinct, Count, Distinct, Max, Mean, Min, Sum, TopN};
use tidewheel::operators::{KeyedStream, WindowedStream};
use tidewheel::prelude::*;

use crate::trial::{Case, Event, Past, check, span, window};

type Figures = ((u64, i64, f64, f64), (i64, i64, Vec<Event>), (u64, u64));

fn every_aggregate() -> impl Aggregate<Event, Output = Figures> {
    let amount = |event: &Event| event.amount;
    (
        (Count, Sum(amount), Sum(|event: &Event| event.amount as f64 / 4.0), Mean(amount)),
        (Min(amount), Max(amount), TopN(2, amount)),
        (Distinct(amount), ApproximateDistinct(amount)),
    )
}

fn figures(events: &[&Event]) -> Figures {
    let amounts = || events.iter().map(|event| event.amount);
    let (count, sum, distinct) =
        (events.len() as u64, amounts().sum::<i64>(), amounts().collect::<BTreeSet<_>>().len() as u64);
    (
        (count, sum, sum as f64 / 4.0, sum as f64 / count as f64),
        (amounts().min().unwrap(), amounts().max().unwrap(), highest(events, 2)),
        (distinct, distinct),
    )
}

pub fn highest(events: &[&Event], n: usize) -> Vec<Event> {
    let mut events = events.to_vec();
    events.sort_by_key(|event| (-event.amount, *event));
    events.into_iter().take(n).cloned().collect()
}

pub fn keyed(events: Stream<Event>) -> KeyedStream<String, Event> {
    events.key_by(|event| event.key.clone())
}

pub fn grouped<G: Ord, T>(pairs: impl IntoIterator<Item = (G, T)>) -> BTreeMap<G, Vec<T>> {
    let mut groups = BTreeMap::<G, Vec<T>>::new();
    pairs.into_iter().for_each(|(group, item)| groups.entry(group).or_default().push(item));
    groups
}

pub fn by_key(past: &Past) -> BTreeMap<String, Vec<&Event>> {
    grouped(past.events().map(|event| (event.key.clone(), event)))
}

pub fn early_if(windows: WindowedStream<String, Event>, case: Case) -> WindowedStream<String, Event> {
    if case.is_early { windows.early_results() } else { windows }
}

/// The events of each window that is shown by now.
pub fn in_windows(past: &Past, case: Case) -> Vec<Windowed<String, Vec<&Event>>> {
    let memberships = past
        .events()
        .flat_map(|event| case.windows_of(event.time).map(move |window| ((window, &event.key), event)));
    let is_shown = |end: i64| end <= past.now || case.is_early && end - case.step < past.now;
    let shown = grouped(memberships).into_iter().filter(|((window, _), _)| is_shown(window.end.millis()));
    shown.map(|((window, key), value)| Windowed { window, key: key.clone(), value }).collect()
}

/// The events of each session that is shown by now.
pub fn in_sessions(past: &Past, case: Case) -> Vec<Windowed<String, Vec<&Event>>> {
    let mut sessions = Vec::new();
    for (key, events) in by_key(past) {
        for session in events.chunk_by(|before, after| after.time - before.time < case.gap) {
            let (start, end) = (session[0].time, session[session.len() - 1].time + case.gap);
            if case.is_early || end <= past.now {
                sessions.push(Windowed {
                    window: window(start, end),
                    key: key.clone(),
                    value: session.to_vec(),
                });
            }
        }
    }
    sessions
}

fn summed_up(windows: Vec<Windowed<String, Vec<&Event>>>) -> Vec<Windowed<String, Figures>> {
    windows
        .into_iter()
        .map(|Windowed { window, key, value }| Windowed { window, key, value: figures(&value) })
        .collect()
}

#[test]
fn tumbling_and_sliding_windows() {
    check(
        |events, case| early_if(keyed(events).window(case.windows()), case).aggregate(every_aggregate()),
        |past, case| summed_up(in_windows(past, case)),
    );
}

#[test]
fn session_windows() {
    check(
        |events, case| {
            early_if(keyed(events).session_window(span(case.gap)), case).aggregate(every_aggregate())
        },
        |past, case| summed_up(in_sessions(past, case)),
    );
}

#[test]
fn running_aggregates() {
    check(
        |events, _| keyed(events).aggregate(every_aggregate()),
        |past, _| {
            by_key(past).into_iter().map(|(key, events)| Keyed { key, value: figures(&events) }).collect()
        },
    );
}
