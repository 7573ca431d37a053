//! Restored savepoints with other types, operators, outputs and watermarks.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tidewheel::checkpoint::{RestoreOptions, Store};
use tidewheel::prelude::*;
use tidewheel::testing::Harness;
use tidewheel::{Data, Deployment};

use crate::lab::Lab;
use crate::savepoints::{Letters, count, run, run_with};
use crate::session::json_lines;

/// Makes a savepoint of the newest checkpoint, and restores it.
fn restore_newest(state: &Path, options: &RestoreOptions) {
    let store = Store::open(state.to_str().unwrap()).unwrap();
    let name = format!("savepoint{}", store.savepoints().unwrap().len());
    store.save(&name).and_then(|_| store.restore_with(&name, options)).unwrap();
}

#[track_caller]
fn assert_contains(message: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(message.contains(word), "{word:?} is not in: {message}"));
}

/// Counts each key's records in a state of type `S`.
struct Counter<S>(PhantomData<S>);

impl<S: Data + Default + AsMut<u64>> KeyedProcess<char, (i64, char)> for Counter<S> {
    type State = S;
    type Out = String;

    fn on_record(&self, _: (i64, char), context: &mut Context<char, S, String>) {
        *context.state().as_mut() += 1;
        let count = context.state().as_mut().to_string();
        context.emit(count);
    }
}

macro_rules! define_states {
    ($($name:ident { $(#[$attribute:meta])? $field:ident })*) => {$(
        #[derive(Clone, Default, Serialize, Deserialize)]
        struct $name {
            $(#[$attribute])?
            $field: u64,
        }

        impl AsMut<u64> for $name {
            fn as_mut(&mut self) -> &mut u64 {
                &mut self.$field
            }
        }
    )*};
}

define_states! {
    Original { count }
    Required { total }
    Defaulted { #[serde(default)] total }
    Aliased { #[serde(alias = "count")] sum }
    DefaultedAgain { #[serde(default)] count }
}

fn count_in<S: Data + Default + AsMut<u64>>(letters: Letters) -> Stream<String> {
    letters.key_by(|(_, letter)| *letter).process(Counter::<S>(PhantomData))
}

#[test]
fn a_renamed_state_field_is_refused_until_it_has_an_alias_or_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path();
    assert_eq!(run(state, count_in::<Original>, 0, "a").unwrap(), "[+1 1]");
    let error = run(state, count_in::<Required>, 1, "").unwrap_err();
    assert_contains(&error, &["`process`", "no field `total`", "#[serde(default)]"]);
    assert!(!error.contains("::"), "{error}");
    restore_newest(state, &RestoreOptions::default());
    assert_contains(
        &run(state, count_in::<Defaulted>, 1, "").unwrap_err(),
        &["data in `count`", "--drop-field count"],
    );
    assert_eq!(run(state, count_in::<Aliased>, 1, "a").unwrap(), "[+1 2]");

    let mut options = RestoreOptions::default();
    options.dropped_fields = vec!["sum".into(), "total".into()];
    restore_newest(state, &options);
    assert_eq!(run(state, count_in::<Defaulted>, 2, "a").unwrap(), "[+1 1]");
    // The permission does not cover what has been stored since.
    assert_contains(&run(state, count_in::<DefaultedAgain>, 3, "").unwrap_err(), &["data in `total`"]);
}

#[test]
fn an_operator_that_would_get_unmatched_retractions_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    run(directory.path(), count, 0, "aab").unwrap();
    restore_newest(directory.path(), &RestoreOptions::default());
    let add_top_n = |letters| count(letters).key_by(|_| ()).top_n(1, String::clone);
    assert_contains(
        &run(directory.path(), add_top_n, 1, "").unwrap_err(),
        &["`top_n` cannot be added", "retractions"],
    );
    assert_eq!(run(directory.path(), count, 1, "b").unwrap(), "[-1 1 b][+1 2 b]");
}

#[test]
fn a_lateness_may_rise_from_zero_and_fall_to_zero_unless_results_are_then_read_as_final() {
    fn count_seconds(letters: Letters) -> Stream<String> {
        letters
            .key_by(|_| ())
            .window(Windows::tumbling(Span::seconds(1)))
            .count()
            .map(|it| it.value.to_string())
    }
    let count_settled = |letters| count_seconds(letters).settled();
    let directory = tempfile::tempdir().unwrap();
    let (state, late) = (directory.path(), Watermarks::default().allowed_lateness(Span::seconds(2)));
    assert_eq!(run(state, count_settled, 0, "a").unwrap(), "[+1 1]");
    assert_contains(
        &run_with(state, late, count_settled, 1..2, "").unwrap_err(),
        &["the watermark of `read`", "savepoint"],
    );
    restore_newest(state, &RestoreOptions::default());
    assert_contains(&run_with(state, late, count_settled, 0..2, "b").unwrap_err(), &["had closed"]);
    assert_eq!(run_with(state, late, count_settled, 1..2, "bb").unwrap(), "");
    assert_eq!(run_with(state, late, count_settled, 1..3, "b").unwrap(), "");
    assert_eq!(run_with(state, late, count_settled, 3..4, "").unwrap(), "[+1 3]");

    let mut options = RestoreOptions::default();
    options.dropped_operators = vec!["settled".into()];
    restore_newest(state, &options);
    assert_contains(
        &run(state, count_settled, 4, "").unwrap_err(),
        &["cannot be lowered to 0s", "`window count`"],
    );
    assert_eq!(run(state, count_seconds, 4, "c").unwrap(), "[+1 1]");
}

/// Sends `seconds` one by one, and writes them to `output` as `convert` gives them. Then fails if it `crashes`.
fn write_seconds(
    directory: &Path,
    seconds: std::ops::Range<i64>,
    convert: fn(i64) -> i64,
    crashes: bool,
) -> Result<()> {
    let test = Harness::new(Span::seconds(1)).with_state(&directory.join("state"));
    let (input, records) = test.input(|second| EventTime::from_seconds(*second), Watermarks::default());
    records.map(convert).write(files::json_lines(directory.join("output")));
    let mut run = test.start();
    input.send(seconds.clone());
    if crashes {
        run.advance_to(EventTime::from_seconds(seconds.end));
        // A late record fails the run before its next checkpoint.
        input.send([-1]);
    }
    run.try_finish()
}

#[test]
fn an_upgrade_that_differs_from_the_written_lines_is_refused_until_it_is_a_rollback() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, state) = (directory.path(), &directory.path().join("state"));
    let read_output = || std::fs::read_to_string(directory.join("output")).unwrap();
    let test = Harness::new(Span::seconds(1)).with_state(state);
    let (_, records) = test.input(|second: &i64| EventTime::from_seconds(*second), Watermarks::default());
    records.write(files::json_lines(directory.join("output")));
    test.start().stop();
    write_seconds(directory, 1..4, |second| second, true).unwrap_err();
    assert_eq!(read_output(), "1\n2\n3\n");

    restore_newest(state, &RestoreOptions::default());
    // The second run has no savepoint to restore any more, and the third writes too few lines.
    for seconds in [1..4, 1..4, 1..2] {
        let error =
            write_seconds(directory, seconds, |second| second * second, false).unwrap_err().to_string();
        assert_contains(&error, &["differ", "--rollback"]);
        assert_eq!(read_output(), "1\n2\n3\n");
    }
    let mut options = RestoreOptions::default();
    options.is_rollback = true;
    restore_newest(state, &options);
    write_seconds(directory, 1..4, |second| second * second, false).unwrap();
    assert_eq!(read_output(), "1\n2\n3\n1\n4\n9\n");
}

#[test]
fn a_sink_that_is_added_before_another_does_not_overwrite_that_ones_file() {
    let directory = tempfile::tempdir().unwrap();
    let run_with_sinks = |names: &[&str]| {
        let (pipeline, mut deployment) = (Pipeline::new(Span::seconds(1)), Deployment::new(1));
        let numbers = pipeline.read(in_memory([vec![1]])).without_event_time().fail_on_rejects();
        names.iter().for_each(|name| numbers.clone().write(files::json_lines(directory.path().join(name))));
        deployment.state = Some(directory.path().join("state").display().to_string());
        pipeline.run_with(deployment)
    };
    run_with_sinks(&["old"]).unwrap();
    restore_newest(&directory.path().join("state"), &RestoreOptions::default());
    assert_contains(
        &run_with_sinks(&["new", "old"]).unwrap_err().to_string(),
        &["add a new one after the others"],
    );
    run_with_sinks(&["old", "new"]).unwrap();
    assert_eq!(std::fs::read_to_string(directory.path().join("old")).unwrap(), "1\n");
}

#[test]
fn an_upgrade_after_a_kill_writes_each_line_once() {
    let lab = Lab::new(100_000);
    lab.crash_midway();
    lab.resume("").crash_at("saved:1");
    assert_eq!(lab.run("state savepoint state upgrade").code, 0);
    assert!(!lab.run("state restore state upgrade").stderr.contains("rollback"));
    lab.resume("--workers 3").succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn a_replay_with_another_watermark_keeps_closed_boards_closed_and_ends_with_the_same_boards() {
    let lab = Lab::new(100_000);
    let get_last_boards = || {
        let (mut boards, mut final_counts) = (HashMap::new(), HashMap::<_, usize>::new());
        for revision in json_lines(&lab.read("output")) {
            let board = ["window", "windowEnd", "region"].map(|field| revision[field].to_string());
            let final_count = final_counts.entry(board.clone()).or_default();
            assert!(
                *final_count == 0 || revision["completeness"] == "reconciled",
                "{revision} follows a final one"
            );
            *final_count += usize::from(revision["completeness"] == "final");
            boards.insert(board, revision["entries"].clone());
        }
        boards.retain(|_, entries| *entries != serde_json::json!([]));
        boards
    };
    lab.replay("").succeed();
    let expected = get_last_boards();
    for flags in ["--lateness 20m --out-of-order 5m", "--lateness 0s --out-of-order 0s --processes 2"] {
        lab.reset();
        lab.crash_midway();
        lab.resume(flags).finish().assert_fails(1, &["--lateness was 2m", "savepoint"]);
        // The lines after the checkpoint were written under the old watermark.
        let written = lab.newest().unwrap().parts["write 2: sink"].marks()[0]["bytes"].as_u64().unwrap();
        std::fs::File::options().write(true).open(lab.path("output")).unwrap().set_len(written).unwrap();
        std::fs::remove_file(lab.path("rejects")).unwrap();
        restore_newest(&lab.path("state"), &RestoreOptions::default());
        assert_contains(&lab.resume(flags).succeed().stderr, &["The lateness of `read` is"]);
        assert!(get_last_boards() == expected, "{flags}");
    }
}
