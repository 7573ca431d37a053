//! Time goes on when input falls silent, and ends when input does.

use std::time::Duration;

use tidewheel::prelude::*;
use tidewheel::testing::results;

use crate::{FallsSilent, at, minute_counts};

#[test]
fn a_timer_that_renews_itself_ends_with_the_input() {
    struct Heartbeat;
    impl KeyedProcess<(), i64> for Heartbeat {
        type State = ();
        type Out = i64;
        fn on_record(&self, _: i64, context: &mut Context<(), (), i64>) {
            context.set_timer(EventTime::from_seconds(10));
        }
        fn on_timer(&self, context: &mut Context<(), (), i64>) {
            context.emit(context.time().millis() / 1000);
            context.set_timer(context.time() + Span::seconds(10));
        }
    }
    let beats = results([(0, 0), (25, 1)], |numbers| {
        numbers.filter(|number| *number == 0).key_by(|_| ()).process(Heartbeat)
    });
    assert_eq!(beats, [10, 20, 30]);
}

#[test]
fn a_silent_partition_holds_nothing_back_once_it_is_idle() {
    for (workers, is_one_source) in [(1, true), (3, true), (1, false), (3, false)] {
        let (pipeline, watermarks) =
            (Pipeline::new(Span::seconds(1)), Watermarks::default().idle_after(Duration::from_millis(20)));
        let read = |partitions| pipeline.read(partitions).event_time(at, watermarks).fail_on_rejects();
        let (quiet, busy) =
            (FallsSilent(Some([5].into_iter().collect())), FallsSilent(Some((0..100).collect())));
        let numbers =
            if is_one_source { read(vec![quiet, busy]) } else { read(vec![quiet]).union(read(vec![busy])) };
        // The input never ends, so the first result ends the run.
        minute_counts(numbers).fail(|count| count.value);
        assert_eq!(pipeline.run(workers).unwrap_err().to_string(), "61");
    }
}

#[test]
fn a_record_without_a_time_is_never_late() {
    let test = tidewheel::testing::Harness::new(Span::seconds(1));
    let input = test.source();
    let numbers = test.read(input.clone()).without_event_time().fail_on_rejects().collect();
    let mut run = test.start();
    run.advance_to(at(&60));
    input.send([7]);
    run.finish();
    assert_eq!(numbers.take(), [7]);
}

/// Reports each order that is not paid within 15 minutes. A record is its minute, and whether it is a payment.
struct UnpaidOrders;

impl KeyedProcess<(), (i64, bool)> for UnpaidOrders {
    type State = bool;
    type Out = String;

    fn on_record(&self, (_, is_payment): (i64, bool), context: &mut Context<(), bool, String>) {
        *context.state() = is_payment;
        if !is_payment {
            context.set_timer(context.time() + Span::minutes(15));
        }
    }

    fn on_timer(&self, context: &mut Context<(), bool, String>) {
        let outcome = if context.clear_state() { "paid" } else { "unpaid" };
        context.emit(outcome.into());
    }
}

#[test]
fn a_late_record_reaches_a_process_before_a_later_timer() {
    let (test, get_time) =
        (tidewheel::testing::Harness::new(Span::minutes(1)), |minute| EventTime::from_seconds(60 * minute));
    let watermarks = Watermarks::default().allowed_lateness(Span::minutes(5));
    let (input, records) = test.input(move |(minute, _): &(i64, bool)| get_time(*minute), watermarks);
    let outcomes = records.key_by(|_| ()).process(UnpaidOrders).collect();
    let mut run = test.start();
    input.send([(0, false)]);
    run.advance_to(get_time(16));
    input.send([(14, true)]);
    run.advance_to(get_time(19));
    assert!(outcomes.take().is_empty());
    run.advance_to(get_time(20));
    assert_eq!(outcomes.take(), ["paid"]);
}
