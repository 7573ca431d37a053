//! How a pipeline runs, stops, and holds its sources back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use tidewheel_dataflow::source::{InMemory, Partition, Records, Watermarks, in_memory};
use tidewheel_dataflow::state::State;
use tidewheel_dataflow::{
    Error, EventTime, KeyGroup, Operator, Output, Pipeline, Result, Row, Sink, Span, Stream,
};

fn seconds<P: Partition<Chunk = Records<i64>>>(pipeline: &Pipeline, partitions: Vec<P>) -> Stream<i64> {
    let time = |second: &i64| EventTime::from_millis(second * 1000);
    pipeline.read(partitions).event_time(time, Watermarks::default()).fail_on_rejects()
}

/// Counts the chunks that are read from it.
struct Watched(InMemory<i64>, Arc<AtomicUsize>);

fn watched(records: Vec<i64>) -> (Watched, Arc<AtomicUsize>) {
    let chunks = Arc::default();
    (Watched(in_memory([records]).remove(0), Arc::clone(&chunks)), chunks)
}

impl Partition for Watched {
    type Chunk = Records<i64>;

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Records<i64>>>> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(waker)
    }
}

struct Calls<F>(F);

impl<F: FnMut(i64) -> Result<()> + Send + 'static> Sink<i64> for Calls<F> {
    fn write(&mut self, value: i64) -> Result<()> {
        self.0(value)
    }
}

#[test]
fn a_slow_sink_holds_the_source_back_also_inside_one_tick() {
    for workers in [1, 3] {
        let (pipeline, (partition, chunks)) =
            (Pipeline::new(Span::days(30)), watched((0..1 << 20).collect()));
        seconds(&pipeline, vec![partition]).exchange(|second| Some(KeyGroup::of(second))).write(Calls(
            move |second| {
                let ahead = chunks.load(Ordering::Relaxed) - second as usize / 1024;
                assert!(ahead < 40 * workers, "the source is {ahead} chunks ahead");
                Ok(())
            },
        ));
        pipeline.run(workers).unwrap();
    }
}

#[test]
fn a_partition_that_is_ahead_waits() {
    let pipeline = Pipeline::new(Span::minutes(1));
    let ((behind, _), (ahead, chunks)) =
        (watched((0..300_000).collect()), watched((1 << 20..1 << 21).collect()));
    seconds(&pipeline, vec![ahead, behind]).write(Calls(move |second| {
        assert!(!(1..100_000).contains(&second) || chunks.load(Ordering::Relaxed) < 16);
        Ok(())
    }));
    pipeline.run(2).unwrap();
}

#[test]
fn a_failing_sink_stops_every_worker() {
    let (pipeline, (partition, chunks)) = (Pipeline::new(Span::minutes(1)), watched((0..1 << 20).collect()));
    seconds(&pipeline, vec![partition]).write(Calls(|_| Err(Error::Input("no room".into()))));
    assert_eq!(pipeline.run(3).unwrap_err().to_string(), "no room");
    assert!(chunks.load(Ordering::Relaxed) < 500);
}

struct PanicsAt(i64);

#[derive(Default)]
struct Nothing;

impl State for Nothing {
    const VERSION: u32 = 1;
}

impl Operator for PanicsAt {
    type In = i64;
    type Out = i64;
    type State = Nothing;

    fn apply(&self, _: &mut Nothing, rows: Vec<Row<i64>>, _: &mut Output<i64>) -> Result<()> {
        assert!(rows.iter().all(|row| row.value != self.0), "unlucky");
        Ok(())
    }
}

#[test]
fn a_panic_on_one_worker_ends_the_run_and_names_the_operator() {
    let pipeline = Pipeline::new(Span::minutes(1));
    seconds(&pipeline, in_memory([(0..10_000).collect()])).apply("picky", PanicsAt(7_000)).discard();
    assert_eq!(pipeline.run(3).unwrap_err().to_string(), "operator `picky` panicked: unlucky");
}
