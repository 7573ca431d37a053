//! Top-n, the latest record, deduplication, processes and settling.

use tidewheel::prelude::*;

use crate::aggregates::{by_key, highest, keyed};
use crate::trial::{Event, check, span};

#[test]
fn top_n_per_key() {
    check(
        |events, case| keyed(events).top_n(case.n, |event| event.amount),
        |past, case| by_key(past).values().flat_map(|events| highest(events, case.n)).collect(),
    );
}

#[test]
fn the_latest_record_per_key() {
    check(
        |events, _| keyed(events).latest(),
        |past, _| {
            by_key(past)
                .into_values()
                .filter_map(|events| events.into_iter().min_by_key(|event| -event.time))
                .cloned()
                .collect()
        },
    );
}

#[test]
fn deduplication() {
    check(
        |events, case| keyed(events).deduplicate(span(case.gap)),
        |past, case| {
            let mut passed: Vec<Event> = Vec::new();
            for event in past.events().filter(|event| event.time < past.now) {
                if !passed
                    .iter()
                    .any(|earlier| earlier.key == event.key && event.time < earlier.time + case.gap)
                {
                    passed.push(event.clone());
                }
            }
            passed
        },
    );
}

#[test]
fn settled_records_come_when_their_pane_closes() {
    check(
        |events, _| events.settled(),
        |past, case| {
            let is_out = |event: &&Event| !case.has_retractions || event.time < past.closed_before(past.now);
            past.events().filter(is_out).cloned().collect()
        },
    );
}

/// Keeps each key's amounts, and reports them `gap` after each left event. A zero cancels the next report.
struct Reporter {
    gap: i64,
    life: i64,
}

type Report = (String, i64, Vec<i64>);

impl KeyedProcess<String, Event> for Reporter {
    type State = Vec<i64>;
    type Out = Report;

    fn on_record(&self, event: Event, context: &mut Context<String, Vec<i64>, Report>) {
        context.state().push(event.amount);
        if event.is_left {
            context.set_timer(context.time() + span(self.gap));
        } else if event.amount == 0 {
            context.cancel_timer(context.time() + span(1));
        }
    }

    fn on_timer(&self, context: &mut Context<String, Vec<i64>, Report>) {
        let report = (context.key().clone(), context.time().millis(), context.clear_state());
        context.emit(report);
    }

    fn time_to_live(&self) -> Option<Span> {
        Some(span(self.life))
    }
}

#[test]
fn a_process_sees_records_and_timers_in_order_despite_lateness_and_its_state_expires() {
    check(
        |events, case| keyed(events.settled()).process(Reporter { gap: case.gap, life: case.size }),
        |past, case| {
            // The model knows nothing of arrival order: it sorts by event time, up to where panes have closed.
            let (mut reports, closed_before) = (Vec::new(), past.closed_before(past.now));
            for (key, events) in by_key(past) {
                let (mut amounts, mut timers, mut expires) = (Vec::new(), Vec::<i64>::new(), None);
                let closed = events.into_iter().filter(|event| event.time < closed_before);
                for (time, event) in
                    closed.map(|event| (event.time, Some(event))).chain([(closed_before, None)])
                {
                    timers.sort();
                    timers.dedup();
                    for timer in timers.extract_if(.., |timer| *timer <= time) {
                        expires.take_if(|expires| *expires < timer).inspect(|_| amounts.clear());
                        reports.push((key.clone(), timer, std::mem::take(&mut amounts)));
                        expires = None;
                    }
                    expires.take_if(|expires| *expires <= time).inspect(|_| amounts.clear());
                    let Some(event) = event else { continue };
                    amounts.push(event.amount);
                    expires = Some(time + case.size);
                    timers.extend(event.is_left.then_some(time + case.gap));
                    timers.retain(|timer| event.is_left || event.amount != 0 || *timer != time + 1);
                }
            }
            reports
        },
    );
}
