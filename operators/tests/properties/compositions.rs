//! Revisions reach the end of a chain of operators.

use std::collections::BTreeMap;

use tidewheel::Fingerprint;
use tidewheel::operators::{Combine, Copies, Deduplicate, DeduplicateWithin};
use tidewheel::prelude::*;
use tidewheel::testing::results;

use crate::aggregates::{early_if, grouped, highest, in_sessions, in_windows, keyed};
use crate::trial::{Case, check, span};

#[test]
fn sessions_feed_windows() {
    check(
        |events, case| {
            let sessions = early_if(keyed(events).session_window(span(case.gap)), case).count();
            sessions.key_by(|_| ()).window(case.windows()).max(|session| session.value)
        },
        |past, case| {
            let sessions = in_sessions(past, case);
            let lengths = sessions.iter().flat_map(|session| {
                case.windows_of(session.window.end.millis() - 1)
                    .map(|window| (window, session.value.len() as u64))
            });
            let ended = grouped(lengths).into_iter().filter(|(window, _)| window.end.millis() <= past.now);
            ended
                .map(|(window, lengths)| Windowed {
                    window,
                    key: (),
                    value: lengths.into_iter().max().unwrap(),
                })
                .collect()
        },
    );
}

#[test]
fn windows_feed_a_top_n_that_feeds_a_join() {
    check(
        |events, case| {
            let best = early_if(keyed(events.clone()).window(case.windows()), case)
                .top_n(case.n, |event| event.amount);
            let best = best.flat_map(|best| best.value);
            keyed(best).interval_join(keyed(events), span(case.gap), Span::ZERO)
        },
        |past, case| {
            let mut pairs = Vec::new();
            for Windowed { window, key, value } in in_windows(past, case) {
                let times = window.end.millis() - 1 - case.gap..window.end.millis();
                for event in past.events().filter(|event| event.key == key && times.contains(&event.time)) {
                    pairs.extend(highest(&value, case.n).into_iter().map(|best| (best, event.clone())));
                }
            }
            pairs
        },
    );
}

#[test]
fn top_k_feeds_a_join() {
    check(
        |events, case| {
            let top = TopK { k: case.n, series: vec![case.windows()], provisional: true };
            let boards = events.clone().map(|event| (event.key, ())).top_k(top, |()| [()]);
            let places = boards.flat_map(|ranked| {
                ranked
                    .entries
                    .iter()
                    .map(|entry| (ranked.board.window, entry.key.clone(), entry.count))
                    .collect::<Vec<_>>()
            });
            let totals = keyed(events).count();
            // The series ends with the latest record, which the model does not follow.
            let early_places = places.filter(|(window, ..)| window.end.millis() < 40);
            early_places.key_by(|(_, key, _)| key.clone()).join(totals.key_by(|total| total.key.clone()))
        },
        |past, case| {
            let counted = |window: &Windowed<String, Vec<&crate::trial::Event>>| {
                window.value.iter().filter(|event| event.time < past.now).count() as i64
            };
            let counts = in_windows(past, Case { is_early: true, ..case })
                .into_iter()
                .map(|window| (window.window, (-counted(&window), window.key)));
            let mut pairs = Vec::new();
            for (window, mut counts) in
                grouped(counts).into_iter().filter(|(window, _)| window.end.millis() < 40)
            {
                counts.sort();
                for (count, key) in counts.into_iter().filter(|(count, _)| *count < 0).take(case.n) {
                    let value = past.events().filter(|event| event.key == key).count() as u64;
                    pairs.push(((window, key.clone(), -count), Keyed { key, value }));
                }
            }
            pairs
        },
    );
}

#[test]
fn settled_early_results_are_the_final_ones() {
    check(
        |events, case| early_if(keyed(events).window(case.windows()), case).count().settled(),
        |past, case| {
            let closed = in_windows(past, case)
                .into_iter()
                .filter(|result| result.window.end.millis() <= past.closed_before(past.now));
            closed
                .map(|Windowed { window, key, value }| Windowed { window, key, value: value.len() as u64 })
                .collect()
        },
    );
}

#[test]
fn upserts_say_when_each_key_changes() {
    check(
        |events, _| {
            keyed(events)
                .max(|event| event.amount)
                .map(|max| (max.key, max.value > 0))
                .upserts(|(key, _)| key.clone())
        },
        |past, _| {
            let upserts =
                past.history.iter().scan(BTreeMap::new(), |before, events| {
                    let by_key = grouped(events.iter().map(|event| (event.key.clone(), event.amount > 0)));
                    let after: BTreeMap<_, _> =
                        by_key.into_iter().map(|(key, signs)| (key, signs.contains(&true))).collect();
                    let keys: std::collections::BTreeSet<_> = before
                        .keys()
                        .chain(after.keys())
                        .filter(|key| before.get(*key) != after.get(*key))
                        .cloned()
                        .collect();
                    *before = after.clone();
                    Some(keys.into_iter().map(move |key| Upsert {
                        value: after.get(&key).map(|sign| (key.clone(), *sign)),
                        key,
                    }))
                });
            upserts.flatten().collect()
        },
    );
}

#[test]
fn copies_that_were_added_up_into_one_row_are_still_copies() {
    let (id, copies) = (|_: &char| Some(Fingerprint::of(b"id")), Copies::default());
    let three = |orders: Stream<(char, i64)>| orders.combine(|it| it).settled();
    let kept = results([(0, ('a', 3))], |orders| three(orders).deduplicate_by(id, |_| (), &copies));
    assert_eq!((kept, copies.accepted.total(), copies.repeated.total()), (vec!['a'], 1, 2));
    let within = |orders| three(orders).deduplicate_within(Span::seconds(1), id, |_| ((), ()));
    assert_eq!(results([(0, ('a', 3))], within), ['a']);
}
