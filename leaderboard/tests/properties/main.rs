//! Holds the pipeline to a brute-force model of the counting rules, on seeded random streams.
//!
//! `TIDEWHEEL_TEST_SEEDS=5000` runs more seeds than usual.

mod interrupted;
mod model;
mod streams;

use std::path::PathBuf;

use model::{Board, Outcome, Rules};
use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, from_value};
use tidewheel_connectors::files::Files;
use tidewheel_dataflow::source::{Chunk, Partition, Watermarks};
use tidewheel_dataflow::{Deployment, Pipeline, Span};
use tidewheel_leaderboard::{
    Dimensions, FieldMap, Series, Settings, Summary, ViewRecord, ViewSchema, leaderboard, reject_line,
    revision_line,
};
use tidewheel_operators::Emit;

/// The lines of output and of rejects, in the order written.
type Written = (Vec<String>, Vec<String>, Summary);

fn span(millis: i64) -> Span {
    Span::milliseconds(millis as u32)
}

fn settings(rules: &Rules, emit: Emit) -> Settings {
    let series =
        rules.series.iter().map(|(name, _)| Series::parse(name, span(rules.refresh), &rules.zone).unwrap());
    Settings {
        series: series.collect(),
        by: Dimensions { region: rules.by[0], category: rules.by[1], both: rules.by[2] },
        top: rules.top,
        watermarks: Watermarks::out_of_order(span(rules.out_of_order)).allowed_lateness(span(rules.lateness)),
        min_watch: span(rules.min_watch),
        timezone: rules.zone.clone(),
        fields: FieldMap::default(),
        reconcile: rules.reconcile,
        emit,
    }
}

fn replay(paths: &[PathBuf], rules: &Rules, emit: Emit, workers: usize) -> Written {
    let (_, partitions) = Files::open(paths, ViewSchema::new(&settings(rules, emit))).unwrap();
    let (outcome, written) = run(partitions, (rules, emit), Deployment::new(workers));
    outcome.map(|()| written).unwrap()
}

fn run(
    partitions: Vec<impl Partition<Chunk: Chunk<Record = ViewRecord>>>,
    (rules, emit): (&Rules, Emit),
    deployment: Deployment,
) -> (tidewheel_dataflow::Result<()>, Written) {
    let settings = settings(rules, emit);
    let pipeline = Pipeline::new(span(rules.refresh));
    let board = leaderboard(&pipeline, partitions, &settings);
    let revisions = board.revisions.map(move |revision| revision_line(&revision, &settings.series)).collect();
    let rejects = board.rejects.map(|reject| reject_line(&reject)).collect();
    (pipeline.run_with(deployment), (revisions.take(), rejects.take(), board.counters.summary()))
}

fn outcome((revisions, rejects, summary): &Written) -> Outcome {
    let parse = |line: &String| serde_json::from_str::<Value>(line).unwrap();
    let fields =
        |line: &Value, names: &[&str]| names.iter().map(|name| line[name].clone()).collect::<Value>();
    let mut outcome = Outcome { summary: *summary, ..Outcome::default() };
    for revision in revisions.iter().map(parse) {
        let board = fields(&revision, &["window", "windowStart", "windowEnd", "region", "category"]);
        outcome.revisions.entry(from_value::<Board>(board).unwrap()).or_default().push(revision);
    }
    for reject in rejects.iter().map(parse) {
        assert!(
            outcome
                .rejects
                .insert(from_value(fields(&reject, &["partition", "position", "reason"])).unwrap())
        );
    }
    outcome
}

fn assert_same(actual: &Outcome, expected: &Outcome, case: &str) {
    assert_eq!(actual.summary, expected.summary, "{case}");
    assert_eq!(actual.rejects, expected.rejects, "{case}");
    for board in expected.revisions.keys().chain(actual.revisions.keys()) {
        assert_eq!(actual.revisions.get(board), expected.revisions.get(board), "{board:?} in {case}");
    }
}

/// Checks one seed, and returns what the model expected.
fn check(seed: u64, records: usize) -> Outcome {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let rules = streams::rules(&mut rng);
    let mut partitions = streams::partitions(&mut rng, &rules, records);
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..partitions.len()).map(|index| folder.path().join(index.to_string())).collect();
    for (path, lines) in paths.iter().zip(&mut partitions) {
        std::fs::write(path, streams::render(&mut rng, lines)).unwrap();
    }
    let (case, mut expected) =
        (format!("seed {seed}, {records} records, {rules:?}"), rules.outcome(&partitions));

    let written = replay(&paths, &rules, Emit::All, 1);
    assert_same(&outcome(&written), &expected, &case);
    for workers in [2, rng.random_range(3..=5)] {
        assert!(
            replay(&paths, &rules, Emit::All, workers) == written,
            "{workers} workers differ from one in {case}"
        );
    }

    // It takes ten times as long as all the rest.
    if seed.is_multiple_of(5) || records > 1_000 {
        let resumed = interrupted::replay(&paths, &rules, &mut rng);
        assert_same(&outcome(&resumed), &expected, &case);
        assert!(resumed == written, "an interrupted run differs in {case}");
    }

    expected.revisions.values_mut().for_each(|history| drop(history.drain(..history.len() - 1)));
    assert_same(&outcome(&replay(&paths, &rules, Emit::Last, rng.random_range(1..=3))), &expected, &case);
    expected
}

fn seeds() -> u64 {
    std::env::var("TIDEWHEEL_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap())
}

#[test]
fn small_dense_streams_match_the_model_at_any_number_of_workers() {
    let outcomes: Vec<_> =
        (0..seeds()).map(|seed| check(seed, [1, 5, 40, 150, 150, 400][seed as usize % 6])).collect();

    let has = |test: fn(&Outcome) -> bool| {
        outcomes.iter().filter(|outcome| test(outcome)).count() * 5 > outcomes.len()
    };
    assert!(
        has(|outcome| outcome.summary.late > 0 && outcome.summary.repeated > 10),
        "the streams are too tame"
    );
    assert!(has(|outcome| outcome.revisions.values().any(|last| last[0]["completeness"] == "reconciled")));
}

#[test]
fn streams_of_many_chunks_match_the_model_at_any_number_of_workers() {
    for seed in 0..seeds().div_ceil(75) {
        check(1 << 32 | seed, 15_000);
    }
}
