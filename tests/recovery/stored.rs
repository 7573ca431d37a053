//! Checkpoints that earlier versions wrote, which every later one must resume from.
//!
//! Nothing in `stored/` may be changed or made again. When the format's number rises, write its folder
//! once with `cargo test --test recovery stored -- --ignored`.

use std::path::{Path, PathBuf};

use tidewheel::checkpoint::FORMAT;
use tidewheel::operators::aggregate::{ApproximateDistinct, Count, Distinct, Max, Mean, Sum};
use tidewheel::prelude::*;
use tidewheel::testing::Harness;

use crate::lab::{Lab, Run};
use crate::network::shell;
use crate::session::Session;

const REPLAY: &str = "replay views.jsonl --refresh 5m --window 20m/5m --window day --by region --top 2";
const HALFWAY: i64 = 30;
/// One record and one timer for each second of lateness.
const EARLY_PROCESS_RESULTS: usize = 10;

fn folder(format: u32) -> PathBuf {
    format!("{}/tests/recovery/stored/format-{format}", env!("CARGO_MANIFEST_DIR")).into()
}

fn copy_of(format: u32) -> Session {
    let session = Session::new();
    shell(&format!("cp -r '{}'/. '{}'", folder(format).display(), session.path(".").display()));
    session
}

struct Gaps;

impl KeyedProcess<i64, i64> for Gaps {
    type State = Option<i64>;
    type Out = Option<i64>;

    fn on_record(&self, second: i64, context: &mut Context<i64, Self::State, Self::Out>) {
        let gap = context.state().replace(second).map(|last| second - last);
        context.emit(gap);
        context.set_timer(context.time() + Span::seconds(7));
    }

    fn on_timer(&self, context: &mut Context<i64, Self::State, Self::Out>) {
        context.emit(None);
    }
}

/// Sends one record a second through every kind of keyed state, and returns the changes.
fn operators(state: Option<&Path>, seconds: std::ops::Range<i64>) -> Vec<Change<String>> {
    fn shown<T: tidewheel::Data>(name: &'static str, stream: Stream<T>) -> Stream<String> {
        stream.named(name).map(move |value| format!("{name} {}", serde_json::to_string(&value).unwrap()))
    }
    let test = Harness::new(Span::seconds(1));
    let test = if let Some(state) = state { test.with_state(state) } else { test };
    let lateness = Watermarks::default().allowed_lateness(Span::seconds(5));
    let (input, all) = test.input(|second| EventTime::from_seconds(*second), lateness);
    let (keyed, windows) =
        (|| all.clone().key_by(|second| second % 3), Windows::sliding(Span::seconds(8), Span::seconds(4)));
    let same = |second: &i64| *second;
    let streams = [
        shown(
            "window",
            keyed().window(windows.clone()).aggregate((Count, Sum(same), Max(same), Distinct(same))),
        ),
        shown(
            "session",
            keyed().session_window(Span::seconds(4)).aggregate((Mean(same), ApproximateDistinct(same))),
        ),
        shown("settled", keyed().window(windows.clone()).count().settled()),
        shown("running", keyed().sum(|second| *second as f64 / 3.0)),
        shown("top", keyed().top_n(2, same)),
        shown("first", keyed().deduplicate(Span::seconds(7))),
        shown("process", keyed().process(Gaps)),
        shown("interval", keyed().interval_join(keyed(), Span::seconds(4), Span::ZERO)),
        shown("as of", keyed().join_as_of(keyed())),
        shown(
            "join",
            all.clone().key_by(|second| second % 20).join(all.clone().key_by(|second| second % 20)),
        ),
        shown(
            "distinct",
            all.clone()
                .differential(|rows| rows.map(|(second, _)| (second % 40, EventTime::MIN)).distinct_core()),
        ),
    ];
    let changes = test.observe(streams.into_iter().reduce(Stream::union).unwrap());
    let mut run = test.start();
    for second in seconds.clone() {
        run.advance_to(EventTime::from_seconds(second));
        input.send([second]);
    }
    if seconds.end == HALFWAY {
        run.stop()
    } else {
        run.finish()
    }
    changes.take_changes()
}

#[test]
fn the_leaderboard_resumes_from_every_stored_format() {
    for format in 1..=FORMAT {
        let (stored, lab) = (copy_of(format), Lab::of(copy_of(format), REPLAY.into()));
        shell(&format!("cp -r '{}'/. '{}'", stored.path(".").display(), lab.path(".").display()));
        assert!(lab.records_read() > 0 && !lab.read("output").is_empty());
        lab.resume("--workers 3").succeed();
        lab.assert_as_if_undisturbed();
    }
}

#[test]
fn every_keyed_operator_resumes_from_every_stored_format() {
    let (whole, scratch) = (operators(None, 0..2 * HALFWAY), Session::new());
    let first_half = operators(Some(&scratch.path("state")), 0..HALFWAY);
    for format in 1..=FORMAT {
        let second_half = operators(Some(&copy_of(format).path("operators")), HALFWAY..2 * HALFWAY);
        // The fixture of format 1 was written by a `process` that did not wait for the lateness, so some of its
        // results were out before the checkpoint.
        let is_out_in_format_1 = |change: &Change<String>| change.value.starts_with("process") && format == 1;
        let [actual, expected] = [[first_half.clone(), second_half].concat(), whole.clone()]
            .map(|changes| changes.into_iter().partition::<Vec<_>, _>(is_out_in_format_1));
        assert_eq!(actual.1, expected.1);
        assert_eq!(expected.0.len() - actual.0.len(), if format == 1 { EARLY_PROCESS_RESULTS } else { 0 });
    }
}

#[test]
#[ignore = "writes the folder of a new format"]
fn write_the_current_format() {
    let (session, folder) = (Session::new(), folder(FORMAT));
    std::fs::create_dir(&folder).expect("it must not be there yet");
    session.write(
        "views.jsonl",
        session.run("generate --events 400 --videos 9 --minutes 40 --late 0.05 --corrections 0.1").stdout,
    );
    let flags = "--output output --rejects rejects --state state --checkpoint-every 0s --workers 2";
    let is_midway = || {
        let shown = session.run("state inspect state").stdout;
        shown.contains("kB written") && !shown.contains("its end")
    };
    for attempt in 0.. {
        std::fs::remove_dir_all(session.path("state")).unwrap_or(());
        Run(session.command(&format!("{REPLAY} {flags}")))
            .crashing_at(&format!("cleaning:{}", 1 + attempt % 3))
            .finish();
        if is_midway() {
            break;
        }
    }
    operators(Some(&session.path("operators")), 0..HALFWAY);
    shell(&format!(
        "cd '{}'; cp -r views.jsonl output rejects state operators '{}'",
        session.path(".").display(),
        folder.display()
    ));
}
