//! Exact and estimated rankings, also with rows in closed panes, and the operators of a recount.

use std::collections::BTreeMap;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use tidewheel::operators::{Combine, DeduplicateWithin, Estimate, Net, Precision, Ranked};
use tidewheel::prelude::*;
use tidewheel::testing::results;
use tidewheel::{Fingerprint, Row};

use crate::trial::{Case, Event, Past, REFRESH, check, span};

/// Later windows may not exist, depending on the latest record.
const LAST_END: i64 = 48;

type Board = (usize, Window, bool, Vec<(String, i64)>);

fn series(case: Case) -> [Case; 2] {
    [case, Case { step: 2 * case.step, size: 6 * case.step, ..case }]
}

/// The model does not know when a retraction came, so only streams without them have late rows.
fn dated(event: &Event, case: Case) -> i64 {
    event.time - if event.amount % 2 == 0 || case.has_retractions { 0 } else { 3 * case.gap }
}

fn boards(
    events: Stream<Event>,
    case: Case,
    rank: impl Fn(Stream<(String, bool)>, TopK) -> Stream<Ranked<bool, String>>,
) -> Stream<Board> {
    let weighed = move |Row { value, diff, .. }: Row<Event>| {
        let time = EventTime::from_millis(dated(&value, case));
        Row::computed((value.key, value.is_left), time, diff * (value.amount + 1))
    };
    let counts = events.map_rows("weigh", move |rows| rows.into_iter().map(weighed).collect());
    let top = TopK { k: case.n, series: series(case).map(Case::windows).into(), provisional: true };
    rank(counts, top).flat_map(|Ranked { board, entries, .. }| {
        let entries: Vec<_> = entries.iter().map(|entry| (entry.key.clone(), entry.count)).collect();
        let is_compared = !entries.is_empty() && board.window.end.millis() <= LAST_END;
        is_compared.then_some((board.series, board.window, board.group, entries))
    })
}

fn model(past: &Past, case: Case) -> Vec<Board> {
    let mut counts = BTreeMap::<_, BTreeMap<_, i64>>::new();
    for (event, arrival) in &past.arrivals {
        let time = dated(event, case);
        for (number, series) in series(case).into_iter().enumerate().filter(|_| time < past.now) {
            for window in series.windows_of(time) {
                let end = window.end.millis();
                if end - series.step + REFRESH <= past.now
                    && end > past.closed_before(arrival - REFRESH)
                    && end <= LAST_END
                {
                    let board = counts.entry((number, window, event.is_left)).or_default();
                    *board.entry(event.key.clone()).or_default() += event.amount + 1;
                }
            }
        }
    }
    let ranked = |((series, window, group), counts): (_, BTreeMap<String, i64>)| {
        let mut entries: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        entries.sort_by_key(|(_, count)| -count);
        entries.truncate(case.n);
        (!entries.is_empty()).then_some((series, window, group, entries))
    };
    counts.into_iter().filter_map(ranked).collect()
}

#[test]
fn rows_in_closed_panes_count_in_the_windows_that_are_open() {
    check(|events, case| boards(events, case, |counts, top| counts.top_k(top, |side| [*side])), model);
}

#[test]
fn a_sketch_of_few_keys_is_exact() {
    let precision = Precision::new(0.05, 0.001).unwrap();
    check(
        |events, case| {
            boards(events, case, |counts, top| counts.estimate_top_k(top, precision, |side| [*side]))
        },
        model,
    );
}

#[test]
fn a_record_stands_unless_a_better_copy_is_near() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..60 {
        // Each is its id, its precedence, its time and its place.
        let record =
            |place| (rng.random_range(0..3_u8), rng.random_range(0..3), rng.random_range(0..90_i64), place);
        let records: Vec<(u8, i32, i64, i32)> = (0..60).map(record).collect();
        let mut kept = results(records.iter().map(|record| (0, *record)), |all| {
            let date =
                |row: Row<(u8, i32, i64, i32)>| Row { time: EventTime::from_millis(row.value.2), ..row };
            all.map_rows("date", move |rows| rows.into_iter().map(date).collect())
                .deduplicate_within(span(10), |it| Some(Fingerprint::of(&[it.0])), |it| (it.1, -it.3))
                .combine(|record| (record, 1))
                .net()
        });
        kept.sort_by_key(|record| record.3);
        let beats = |a: &(u8, i32, i64, i32), b: &(u8, i32, i64, i32)| {
            a.0 == b.0 && (a.2 - b.2).abs() <= 10 && (a.1, a.2, -a.3) < (b.1, b.2, -b.3)
        };
        let standing = records.iter().filter(|record| !records.iter().any(|other| beats(other, record)));
        assert_eq!(kept, Vec::from_iter(standing.copied()));
    }
}
