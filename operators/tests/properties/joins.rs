//! The four joins.

use tidewheel::operators::KeyedStream;
use tidewheel::prelude::*;

use crate::aggregates::keyed;
use crate::trial::{Event, Past, check, span};

fn sides(events: Stream<Event>) -> (KeyedStream<String, Event>, KeyedStream<String, Event>) {
    let (left, right) = events.split(|event| event.is_left);
    (keyed(left), keyed(right))
}

fn pairs(past: &Past) -> impl Iterator<Item = (Event, Event)> {
    let all = past.events().flat_map(|left| past.events().map(move |right| (left, right)));
    all.filter(|(left, right)| left.is_left && !right.is_left && left.key == right.key)
        .map(|(left, right)| (left.clone(), right.clone()))
}

#[test]
fn the_unbounded_join() {
    check(
        |events, _| {
            let (left, right) = sides(events);
            left.join(right)
        },
        |past, _| pairs(past).collect(),
    );
}

#[test]
fn the_interval_join() {
    check(
        |events, case| {
            let (left, right) = sides(events);
            left.interval_join(right, span(case.gap - 1), span(case.step))
        },
        |past, case| {
            pairs(past)
                .filter(|(left, right)| (1 - case.gap..=case.step).contains(&(right.time - left.time)))
                .collect()
        },
    );
}

#[test]
fn the_window_join() {
    check(
        |events, case| {
            let (left, right) = sides(events);
            left.window_join(right, case.windows())
        },
        |past, case| {
            let in_shared_windows = |(left, right): (Event, Event)| {
                let shared: Vec<_> = case
                    .windows_of(left.time)
                    .filter(|window| case.windows_of(right.time).any(|other| other == *window))
                    .collect();
                shared.into_iter().map(move |window| Windowed {
                    window,
                    key: left.key.clone(),
                    value: (left.clone(), right.clone()),
                })
            };
            pairs(past).flat_map(in_shared_windows).collect()
        },
    );
}

#[test]
fn the_join_as_of_event_time() {
    check(
        |events, _| {
            let (left, right) = sides(events);
            left.join_as_of(right)
        },
        |past, _| {
            let version = |left: &Event| {
                past.events()
                    .rfind(|right| !right.is_left && right.key == left.key && right.time <= left.time)
            };
            past.events()
                .filter(|left| left.is_left && left.time < past.now)
                .map(|left| (left.clone(), version(left).cloned()))
                .collect()
        },
    );
}

#[test]
fn a_join_through_the_escape_hatch() {
    let keyed = |event: Event| (event.key, event.amount);
    check(
        |events, _| {
            let (lefts, rights) = events.split(|event| event.is_left);
            lefts.map(keyed).differential_with(rights.map(keyed), |lefts, rights| {
                let pairs = lefts
                    .map(|(left, _)| left)
                    .join_map(rights.map(|(right, _)| right), |_, left, right| (*left, *right));
                pairs.map(|pair| (pair, EventTime::MIN))
            })
        },
        |past, _| {
            let side = |is_left| past.events().filter(move |event| event.is_left == is_left);
            let pairs = side(true).flat_map(|left| side(false).map(move |right| (left, right)));
            pairs
                .filter(|(left, right)| left.key == right.key)
                .map(|(left, right)| (left.amount, right.amount))
                .collect()
        },
    );
}
