//! A mistake in a pipeline is refused before any data moves, and a panic ends the job by name.

use std::assert_matches;
use std::task::{Poll, Waker};

use tidewheel::prelude::*;
use tidewheel::source::{Partition, Records};
use tidewheel::testing::{Harness, results};

use crate::{at, minute_counts};

/// Fails the test if it is read.
struct Untouchable;

impl Partition for Untouchable {
    type Chunk = Records<i64>;

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Records<i64>>>> {
        panic!("data moved")
    }
}

#[track_caller]
fn assert_refused(words: &[&str], build: impl FnOnce(&Pipeline, Stream<i64>)) {
    let (pipeline, watermarks) =
        (Pipeline::new(Span::seconds(10)), Watermarks::default().allowed_lateness(Span::minutes(1)));
    build(&pipeline, pipeline.read(vec![Untouchable]).event_time(at, watermarks).drop_rejects());
    let Err(Error::Plan(message)) = pipeline.run(1) else { panic!("it was not refused") };
    words.iter().for_each(|word| assert!(message.contains(word), "{word:?} is not in: {message}"));
}

#[test]
fn a_window_needs_event_time() {
    assert_refused(&["`window` needs event time", "`.event_time(...)`"], |pipeline, _| {
        minute_counts(pipeline.read(vec![Untouchable]).without_event_time().drop_rejects()).discard();
    });
    assert_refused(&["the results of `latest` have none", "Put `window` before `latest`"], |_, numbers| {
        minute_counts(numbers.key_by(|_| ()).latest().map(|number| number + 1)).discard();
    });
    assert_refused(&["`window` needs event time", "the results of `sum`"], |_, numbers| {
        minute_counts(numbers.key_by(|_| ()).sum(|number| *number).map(|sum| sum.value)).discard();
    });
    assert_refused(&["has late records"], |pipeline, _| {
        minute_counts(
            pipeline.read(vec![Untouchable]).event_time(at, Watermarks::default()).route_rejects().late,
        )
        .discard();
    });
}

#[test]
fn a_window_must_fit_the_refresh() {
    assert_refused(&["the refresh, 10s, does not divide its step, 15s"], |_, numbers| {
        numbers.key_by(|_| ()).window(Windows::tumbling(Span::seconds(15))).count().discard();
    });
}

#[test]
fn stateful_operators_need_names_of_their_own() {
    assert_refused(&["named `window count`", ".named("], |_, numbers| {
        minute_counts(numbers.clone()).union(minute_counts(numbers)).discard();
    });
    assert_eq!(
        results([(0, 1)], |numbers| minute_counts(numbers.clone())
            .named("again")
            .union(minute_counts(numbers)))
        .len(),
        2
    );
}

#[test]
fn revised_results_need_a_reader_that_follows_them() {
    assert_refused(
        &["a sink of appends", "`.upserts(key)`", "`.settled()`", "results of `window count`"],
        |_, numbers| drop(minute_counts(numbers).map(|count| count.value).collect()),
    );

    struct Any;
    impl<T> Aggregate<T> for Any {
        type Accumulator = ();
        type Output = ();
        fn add(&self, (): &mut (), _: T, _: i64) {}
        fn merge(&self, (): &mut (), (): ()) {}
        fn result(&self, (): &()) -> Result<()> {
            Ok(())
        }
    }
    assert_refused(&["Any", "`RETRACTS`"], |_, numbers| {
        minute_counts(numbers).key_by(|_| ()).aggregate(Any).discard()
    });
}

#[test]
fn nothing_is_lost_without_saying_so() {
    assert_refused(&["nothing reads the results of `split`"], |_, numbers| {
        numbers.split(|number| *number > 0).0.discard()
    });
    assert_refused(&["nothing reads the rejects of `orders`"], |pipeline, numbers| {
        let input = pipeline.read(vec![Untouchable]).event_time(at, Watermarks::default()).route_rejects();
        input.on_time.named("orders").union(numbers).discard();
    });
}

#[test]
fn a_panic_in_a_closure_ends_the_job_and_names_the_operator() {
    fn picky(number: &i64) -> i64 {
        assert!(*number != 5_000, "unlucky");
        *number
    }
    type Build = fn(Stream<i64>);
    let builds: [(&str, Build); 6] = [
        ("map", |numbers| numbers.map(|number| picky(&number)).discard()),
        ("sign", |numbers| numbers.filter(|number| picky(number) > 0).named("sign").discard()),
        ("key_by", |numbers| numbers.key_by(picky).count().discard()),
        ("session sum", |numbers| numbers.key_by(|_| ()).session_window(Span::hours(1)).sum(picky).discard()),
        ("fail", |numbers| numbers.filter(|number| *number == 5_000).fail(|number| picky(&number))),
        ("differential", |numbers| {
            numbers.differential(|rows| rows.filter(|(number, _)| picky(number) > 0)).discard()
        }),
    ];
    for (name, build) in builds {
        let pipeline = Pipeline::new(Span::seconds(1));
        build(
            pipeline
                .read(in_memory([(0..10_000).collect()]))
                .event_time(at, Watermarks::default())
                .drop_rejects(),
        );
        assert_eq!(pipeline.run(3).unwrap_err().to_string(), format!("operator `{name}` panicked: unlucky"));
    }
}

#[test]
fn an_upsert_key_must_tell_records_apart() {
    let test = Harness::new(Span::seconds(1));
    let (input, numbers) = test.input(at, Watermarks::default());
    numbers.upserts(|_| "same".to_owned()).discard();
    input.send([1, 2]);
    assert!(
        test.start()
            .try_finish()
            .unwrap_err()
            .to_string()
            .contains("two records have the upsert key \"same\"")
    );
}

#[test]
fn a_sum_never_wraps() {
    let test = Harness::new(Span::seconds(1));
    let (input, numbers) = test.input(at, Watermarks::default());
    numbers.key_by(|_| ()).sum(|_| i64::MAX).discard();
    input.send([1, 2]);
    assert_matches!(test.start().try_finish(), Err(Error::Overflow));
}

#[test]
fn a_sink_overwrites_neither_an_input_nor_another_sink() {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    std::fs::write(&input, "1\n").unwrap();
    for second_output in [&input, &output] {
        let pipeline = Pipeline::new(Span::seconds(1));
        let numbers = pipeline.read(files::json::<i64>([&input])).without_event_time().fail_on_rejects();
        numbers.clone().write(files::json_lines(&output));
        numbers.map(|number| -number).write(files::json_lines(second_output));
        assert!(pipeline.run(1).unwrap_err().to_string().contains("give each a file of its own"));
    }
    assert_eq!(std::fs::read_to_string(input).unwrap(), "1\n");
}

#[test]
fn a_closure_that_changes_its_answer_is_caught_when_results_settle() {
    let (test, calls) = (Harness::new(Span::seconds(1)), std::sync::atomic::AtomicU8::new(0));
    let (input, numbers) = test.input(at, Watermarks::default());
    let counts = numbers.key_by(|_| ()).count();
    counts.map(move |_| calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed)).settled().discard();
    let mut run = test.start();
    input.send([0]);
    run.advance_to(at(&1));
    input.send([1]);
    assert_matches!(run.try_finish(), Err(Error::UnmatchedRetraction));
}
