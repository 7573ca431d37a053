//! Runs a pipeline on a seeded stream, and holds it to a model after every tick.

use std::fmt::Debug;
use std::time::Duration;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};
use tidewheel::checkpoint::Store;
use tidewheel::prelude::*;
use tidewheel::testing::Harness;
use tidewheel::{Data, Row, Updates, canonical, consolidate};

/// All times here are in milliseconds, and small, so that ties are common.
pub const REFRESH: i64 = 4;
const END: i64 = i64::MAX / 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    pub time: i64,
    pub key: String,
    pub is_left: bool,
    pub amount: i64,
}

/// What a seed decides, beside the events.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// At the start. If it is above zero, a restart may change it.
    pub lateness: i64,
    pub has_retractions: bool,
    pub is_early: bool,
    pub step: i64,
    pub size: i64,
    pub gap: i64,
    pub n: usize,
}

pub fn span(millis: i64) -> Span {
    Span::milliseconds(millis as u32)
}

pub fn window(start: i64, end: i64) -> Window {
    Window { start: EventTime::from_millis(start), end: EventTime::from_millis(end) }
}

impl Case {
    pub fn windows(self) -> Windows {
        Windows::sliding(span(self.size), span(self.step))
    }

    /// The windows that hold a time.
    pub fn windows_of(self, time: i64) -> impl Iterator<Item = Window> {
        let ends =
            (1..=self.size / self.step).map(move |steps| (time.div_euclid(self.step) + steps) * self.step);
        ends.map(move |end| window(end - self.size, end))
    }
}

/// What has arrived by a tick.
pub struct Past {
    pub now: i64,
    /// The events that stand, in order, each beside the tick at which it arrived.
    pub arrivals: Vec<(Event, i64)>,
    /// The events that stood after each tick in which some could arrive.
    pub history: Vec<Vec<Event>>,
    /// Each allowed lateness so far, with the time after which it applies.
    latenesses: Vec<(i64, i64)>,
}

impl Past {
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> + Clone {
        self.arrivals.iter().map(|(event, _)| event)
    }

    /// Once `tick` has closed, so have the panes before this time.
    pub fn closed_before(&self, tick: i64) -> i64 {
        let ends = self.latenesses.iter().skip(1).map(|(_, since)| *since).chain([i64::MAX]);
        let periods = self.latenesses.iter().zip(ends).filter(|((_, since), _)| *since < tick);
        periods.map(|((lateness, _), end)| tick.min(end) - lateness).max().unwrap()
    }
}

pub fn check<T: Data + PartialEq + Debug>(
    build: impl Fn(Stream<Event>, Case) -> Stream<T>,
    model: impl Fn(&Past, Case) -> Vec<T>,
) {
    let seeds = std::env::var("TIDEWHEEL_TEST_SEEDS").map_or(36, |seeds| seeds.parse().unwrap());
    let results: usize = (0..seeds).map(|seed| check_seed(seed, &build, &model)).sum();
    assert!(results as u64 > seeds, "the streams gave only {results} results");
}

fn check_seed<T: Data + PartialEq + Debug>(
    seed: u64,
    build: impl Fn(Stream<Event>, Case) -> Stream<T>,
    model: impl Fn(&Past, Case) -> Vec<T>,
) -> usize {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let step = REFRESH * rng.random_range(1..=3);
    let case = Case {
        lateness: REFRESH * [0, 0, 1, 5].choose(&mut rng).unwrap(),
        has_retractions: rng.random_bool(0.6),
        is_early: rng.random_bool(0.4),
        step,
        size: step * rng.random_range(1..=4),
        gap: rng.random_range(1..15),
        n: rng.random_range(1..=3),
    };
    // Two seeds in three stop now and then, and resume on other workers or with another lateness.
    // Half keep their state on disk.
    let (folder, mut workers) = (
        (!seed.is_multiple_of(3))
            .then(|| tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()),
        1 + seed as usize % 4,
    );
    let mut mishaps = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let start = |workers, lateness, mishaps: &mut Xoshiro256PlusPlus| {
        let (memory, every) =
            (*[1, 8_000, u64::MAX, u64::MAX].choose(mishaps).unwrap(), mishaps.random_range(0..3));
        let test = Harness::new(span(REFRESH)).with_workers(workers).deployed(|deployment| {
            deployment.state = folder.as_ref().map(|folder| folder.path().display().to_string());
            (deployment.memory, deployment.checkpoint_every) = (memory, Duration::from_millis(every * every));
        });
        let time = |(event, _): &(Event, i64)| EventTime::from_millis(event.time);
        let (input, signed) = test.input(time, Watermarks::default().allowed_lateness(span(lateness)));
        let events = signed.map_rows("sign", |rows| {
            rows.into_iter().map(|row| Row::computed(row.value.0, row.time, row.value.1)).collect()
        });
        let stream = build(
            events.with_updates(if case.has_retractions { Updates::Changes } else { Updates::Appends }),
            case,
        );
        (input, stream.is_revised(), stream.changes().collect(), test.start())
    };
    let (mut input, is_revised, mut output, mut run) = start(workers, case.lateness, &mut mishaps);

    let mut standing = Vec::new();
    let mut compare = |past: &Past, changes: Vec<Change<T>>| {
        assert!(
            is_revised || changes.iter().all(|change| change.diff > 0),
            "seed {seed} took back an append"
        );
        standing.extend(
            changes.into_iter().map(|change| Row::computed(change.value, EventTime::MIN, change.diff)),
        );
        consolidate(&mut standing).unwrap();
        let copies =
            |row: &Row<T>| vec![row.value.clone(); row.diff.try_into().expect("it was never emitted")];
        let mut expected = model(past, case);
        expected.sort_by(canonical::compare);
        assert_eq!(
            standing.iter().flat_map(copies).collect::<Vec<_>>(),
            expected,
            "at {}, seed {seed}, {case:?}",
            past.now
        );
        expected.len()
    };
    let (mut past, keys, rate) = (
        Past {
            now: -10 * REFRESH,
            arrivals: Vec::new(),
            history: Vec::new(),
            latenesses: vec![(case.lateness, i64::MIN)],
        },
        rng.random_range(1..6),
        rng.random_range(2..7),
    );
    run.advance_to(EventTime::from_millis(past.now));
    for _ in 0..25 {
        let (open_from, arrival) = (past.closed_before(past.now), past.now + REFRESH);
        let (mut batch, before) = (Vec::new(), past.arrivals.clone());
        for _ in 0..rng.random_range(0..rate) {
            let open = (0..past.arrivals.len()).filter(|index| past.arrivals[*index].0.time >= open_from);
            match open.choose(&mut rng).filter(|_| case.has_retractions && rng.random_bool(0.3)) {
                Some(index) => batch.push((past.arrivals.remove(index).0, -1)),
                None => {
                    let (time, key) = (
                        rng.random_range(open_from..arrival + 6),
                        format!("key {}", rng.random_range(0..keys)),
                    );
                    let event = Event { time, key, is_left: rng.random(), amount: rng.random_range(-2..3) };
                    past.arrivals.push((event.clone(), arrival));
                    batch.push((event, 1));
                }
            }
        }
        batch.chunks(rng.random_range(1..6)).for_each(|records| input.send(records.to_vec()));
        past.arrivals.sort();
        if let Some(folder) = &folder
            && mishaps.random_bool(0.15)
        {
            // In the middle of a tick.
            run.stop();
            compare(
                &Past {
                    arrivals: before,
                    history: past.history.clone(),
                    latenesses: past.latenesses.clone(),
                    ..past
                },
                output.take(),
            );
            workers = mishaps.random_range(1..=4);
            if case.lateness > 0 && mishaps.random_bool(0.5) {
                let store = Store::open(folder.path().to_str().unwrap()).unwrap();
                let name = format!("at{}", past.now);
                store.save(&name).and_then(|_| store.restore(&name, &[])).unwrap();
                past.latenesses.push((REFRESH * mishaps.random_range(1..=8), past.now));
            }
            (input, _, output, run) = start(workers, past.latenesses.last().unwrap().0, &mut mishaps);
        }
        past.history.push(past.events().cloned().collect());
        past.now += REFRESH * if rng.random_bool(0.1) { rng.random_range(2..20) } else { 1 };
        run.advance_to(EventTime::from_millis(past.now));
        compare(&past, output.take());
    }
    run.finish();
    compare(&Past { now: END, ..past }, output.take())
}
