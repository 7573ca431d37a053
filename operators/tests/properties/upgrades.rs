//! Holds an upgrade after a crash, which adds operators, to an uninterrupted run of the new pipeline.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use tidewheel::checkpoint::Store;
use tidewheel::operators::{Estimate, Precision};
use tidewheel::prelude::*;
use tidewheel::source::{Partition, Records};
use tidewheel::{Bookmark, Data, Deployment};

use crate::aggregates::keyed;
use crate::trial::{Event, REFRESH, span};

const CHUNK_LENGTH: usize = 4;
const PARTITION_LENGTH: usize = 240;

/// How a run ends, once its partitions have given some chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interruption {
    Stop(usize),
    Crash(usize),
    None,
}

struct InterruptingPartition {
    events: Vec<Event>,
    offset: usize,
    interruption: Interruption,
    chunk_count: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
}

impl Partition for InterruptingPartition {
    type Chunk = Records<Event>;

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Bookmark::new(&self.offset).map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.offset = from.map_or(Ok(0), |bookmark| bookmark.read())?;
        Ok(())
    }

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Records<Event>>>> {
        match (self.interruption, self.chunk_count.fetch_add(1, Ordering::Relaxed)) {
            (Interruption::Crash(limit), count) if count >= limit => {
                Poll::Ready(Err(Error::connector("crash")))
            }
            (Interruption::Stop(limit), count) if count >= limit => {
                self.stop.store(true, Ordering::Relaxed);
                Poll::Pending
            }
            _ => {
                let chunk = self.events[self.offset..].chunks(CHUNK_LENGTH).next();
                self.offset += chunk.map_or(0, <[_]>::len);
                Poll::Ready(Ok(chunk.map(|events| events.iter().cloned().collect())))
            }
        }
    }
}

/// A final result of a new operator: the start of its window or else its time, and its JSON.
type NewResult = (EventTime, String);

struct Scenario {
    partitions: Vec<Vec<Event>>,
    lateness: i64,
    windows: Windows,
    gap: Span,
}

impl Scenario {
    fn generate(rng: &mut impl Rng) -> Self {
        let (step, partition_count) = (REFRESH * rng.random_range(1..=3), rng.random_range(1..=3));
        let mut generate_partition = |_| {
            // Partitions start at different times, so some are read far ahead of the output.
            let start = rng.random_range(0..100);
            let generate_event = |index| Event {
                time: start + 2 * index - rng.random_range(0..12),
                key: format!("key {}", rng.random_range(0..4)),
                is_left: rng.random(),
                amount: rng.random_range(0..100),
            };
            (0..PARTITION_LENGTH as i64).map(generate_event).collect()
        };
        Self {
            partitions: (0..partition_count).map(&mut generate_partition).collect(),
            lateness: REFRESH * rng.random_range(0..3),
            windows: Windows::sliding(span(step * rng.random_range(1..=3)), span(step)),
            gap: span(rng.random_range(2..9)),
        }
    }

    /// The operators that the upgrade adds, by name. `counts` is the output of an existing one.
    fn add_operators(
        &self,
        events: &Stream<Event>,
        counts: &Stream<Windowed<String, u64>>,
    ) -> Vec<(&'static str, Stream<NewResult>)> {
        fn describe<T: Data>(
            name: &'static str,
            stream: Stream<T>,
            get_start: fn(EventTime, &T) -> EventTime,
        ) -> (&'static str, Stream<NewResult>) {
            let results = stream.named(name).with_time();
            (
                name,
                results.map(move |(time, value)| {
                    (get_start(time, &value), serde_json::to_string(&value).unwrap())
                }),
            )
        }
        let (all, windows) = (|| keyed(events.clone()), || self.windows.clone());
        let get_side = |is_left| keyed(events.clone().filter(move |event| event.is_left == is_left));
        let (top, precision) = (
            || TopK { k: 2, series: vec![windows()], provisional: true },
            Precision::new(0.05, 0.001).unwrap(),
        );
        let (keys, coarse) =
            (|| events.clone().map(|event| (event.key, ())), || Windows::tumbling(span(6 * REFRESH)));
        let inner_sums = all().window(windows()).sum(|event| event.amount).named("inner sums");
        vec![
            describe("sums", all().window(windows()).sum(|event| event.amount), |_, it| it.window.start),
            describe("sessions", all().session_window(self.gap).count(), |_, it| it.window.start),
            describe("pairs", get_side(true).window_join(get_side(false), windows()), |_, it| {
                it.window.start
            }),
            describe(
                "neighbours",
                get_side(true).interval_join(get_side(false), self.gap, span(3)),
                |time, _| time,
            ),
            describe("boards", keys().top_k(top(), |()| [()]), |_, it| it.board.window.start),
            describe("estimates", keys().estimate_top_k(top(), precision, |()| [()]), |_, it| {
                it.board.window.start
            }),
            describe("after new", inner_sums.key_by(|_| ()).window(coarse()).sum(|it| it.value), |_, it| {
                it.window.start
            }),
            describe(
                "after old",
                counts.clone().key_by(|_| ()).window(coarse()).sum(|it| it.value),
                |_, it| it.window.start,
            ),
        ]
    }

    fn run(
        &self,
        directory: &Path,
        mut deployment: Deployment,
        version: u32,
        interruption: Interruption,
    ) -> RunOutcome {
        let (pipeline, chunk_count) = (Pipeline::new(span(REFRESH)), Arc::<AtomicUsize>::default());
        let partitions = Vec::from_iter(self.partitions.iter().map(|events| InterruptingPartition {
            events: events.clone(),
            offset: 0,
            interruption,
            chunk_count: Arc::clone(&chunk_count),
            stop: Arc::clone(&deployment.stop),
        }));
        let watermarks = Watermarks::out_of_order(span(3)).allowed_lateness(span(self.lateness));
        let events = pipeline
            .read(partitions)
            .event_time(|event| EventTime::from_millis(event.time), watermarks)
            .drop_rejects();
        let windows = keyed(events.clone()).window(self.windows.clone());
        let counts = if self.lateness == REFRESH { windows.early_results() } else { windows }.count();
        counts.clone().changes().write(files::json_lines(directory.join("counts")));
        let added = if version > 1 { self.add_operators(&events, &counts) } else { Vec::new() };
        let names = Vec::from_iter(added.iter().map(|(name, _)| *name));
        for (name, results) in added {
            let settled = results.operator(&format!("{name} output"), Settled::settled);
            settled.write(files::json_lines(directory.join(name)));
        }
        let messages = Arc::<Mutex<Vec<String>>>::default();
        let received = Arc::clone(&messages);
        deployment.state = Some(directory.join("state").display().to_string());
        deployment.notify = Arc::new(move |message| received.lock().unwrap().push(message.into()));
        match (pipeline.run_with(deployment), interruption) {
            (Ok(()), _)
            | (Err(Error::Stopped(_)), Interruption::Stop(_))
            | (Err(Error::Connector(_)), Interruption::Crash(_)) => {}
            (Err(error), _) => panic!("{error}"),
        }
        let parse_start = |message: &String| {
            let (name, rest) = message
                .strip_prefix("The new operator `")?
                .split_once("` has all records from event time ")?;
            Some((name.to_owned(), serde_json::from_value(rest.split_once(' ')?.0.into()).unwrap()))
        };
        let starts = messages.lock().unwrap().iter().filter_map(parse_start).collect();
        RunOutcome { names, starts }
    }
}

struct RunOutcome {
    names: Vec<&'static str>,
    /// The event time from which each new operator has said that it has all records.
    starts: BTreeMap<String, EventTime>,
}

fn read_results(path: &Path) -> Vec<NewResult> {
    let mut results = Vec::from_iter(
        std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()),
    );
    results.sort();
    results
}

#[test]
fn an_upgrade_after_a_crash_equals_an_uninterrupted_run_from_each_new_operators_start() {
    let seed_count = std::env::var("TIDEWHEEL_TEST_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let (mut compared_count, mut withheld_count, mut rewritten_bytes) = (0, 0, 0);
    for seed in 0..seed_count {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let scenario = Scenario::generate(&mut rng);
        let [reference, upgraded] =
            [(); 2].map(|()| tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap());
        let (reference, upgraded) = (reference.path(), upgraded.path());
        let quarter = scenario.partitions.len() * PARTITION_LENGTH / CHUNK_LENGTH / 4;
        let mut run = |directory, version, interruption| {
            let mut deployment = Deployment::new(rng.random_range(1..=3));
            deployment.checkpoint_every = Duration::from_millis(*[1, 60_000].choose(&mut rng).unwrap());
            deployment.memory = *[8_000, u64::MAX, u64::MAX].choose(&mut rng).unwrap();
            scenario.run(directory, deployment, version, interruption)
        };
        run(reference, 2, Interruption::None);
        run(upgraded, 1, Interruption::Stop(1 + seed as usize % quarter));
        run(upgraded, 1, Interruption::Crash(quarter + quarter / 2));

        let store = Store::open(upgraded.join("state").to_str().unwrap()).unwrap();
        let committed_bytes =
            store.save("upgrade").unwrap().parts["write: sink"].marks()[0]["bytes"].as_u64().unwrap();
        rewritten_bytes += upgraded.join("counts").metadata().unwrap().len() - committed_bytes;
        assert!(!store.restore("upgrade", &[]).unwrap().is_rollback(), "seed {seed}");
        let RunOutcome { names, starts } = run(upgraded, 2, Interruption::Crash(quarter / 2));
        run(upgraded, 2, Interruption::None);

        let [actual, expected] =
            [upgraded, reference].map(|directory| std::fs::read(directory.join("counts")).unwrap());
        assert!(actual == expected, "the existing output differs for seed {seed}");
        for name in names {
            let start = starts.get(name).copied().unwrap_or(EventTime::MIN);
            let [mut actual, all] =
                [upgraded, reference].map(|directory| read_results(&directory.join(name)));
            let (expected, withheld): (Vec<_>, Vec<_>) =
                all.into_iter().partition(|(time, _)| *time >= start);
            // A pair is no window: an earlier one is right too, if both of its records came after the savepoint.
            actual.retain(|result| name != "neighbours" || !withheld.contains(result));
            assert_eq!(actual, expected, "`{name}` from {start}, seed {seed}");
            (compared_count, withheld_count) =
                (compared_count + expected.len(), withheld_count + withheld.len());
        }
    }
    assert!(
        compared_count > 1_000 && withheld_count > 100 && rewritten_bytes > 0,
        "{compared_count} {withheld_count} {rewritten_bytes}"
    );
}
