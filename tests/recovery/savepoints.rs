//! Upgrades and rollbacks.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tidewheel::checkpoint::Store;
use tidewheel::prelude::*;
use tidewheel::testing::Harness;

use crate::lab::Lab;
use crate::session::json_lines;

pub type Letters = Stream<(i64, char)>;

pub fn count(letters: Letters) -> Stream<String> {
    letters.key_by(|(_, letter)| *letter).count().map(|count| format!("{} {}", count.value, count.key))
}

fn count_first_copies(letters: Letters) -> Stream<String> {
    count(letters.key_by(|(_, letter)| *letter).deduplicate(Span::hours(1)))
}

/// Resumes, sends letters at a second, and stops. Returns what came and went, or why it was refused.
pub fn run(
    state: &Path,
    build: fn(Letters) -> Stream<String>,
    second: i64,
    letters: &str,
) -> Result<String, String> {
    run_with(state, Watermarks::default(), build, second..second + 1, letters)
}

/// As [`run`], but it sends the letters at the start of `seconds`, and advances to their end.
pub fn run_with(
    state: &Path,
    watermarks: Watermarks,
    build: fn(Letters) -> Stream<String>,
    seconds: std::ops::Range<i64>,
    letters: &str,
) -> Result<String, String> {
    let test = Harness::new(Span::seconds(1)).with_state(state);
    let (input, stream) = test.input(|(second, _)| EventTime::from_seconds(*second), watermarks);
    let changes = test.observe(build(stream));
    let ran = catch_unwind(AssertUnwindSafe(|| {
        let mut run = test.start();
        input.send(letters.chars().map(|letter| (seconds.start, letter)));
        run.advance_to(EventTime::from_seconds(seconds.end));
        run.stop();
    }));
    let shown = |change: Change<String>| format!("[{:+} {}]", change.diff, change.value);
    ran.map(|()| changes.take_changes().into_iter().map(shown).collect())
        .map_err(|panic| *panic.downcast().unwrap())
}

#[test]
fn a_savepoint_restores_into_a_pipeline_with_an_operator_added_and_no_state_is_dropped_silently() {
    let folder = tempfile::tempdir().unwrap();
    let (state, store) = (folder.path(), Store::open(folder.path().to_str().unwrap()).unwrap());
    assert_eq!(run(state, count, 0, "aa").unwrap(), "[+1 2 a]");
    let refusal = run(state, count_first_copies, 1, "").unwrap_err();
    assert!(
        refusal.contains("it has no state of `deduplicate`") && refusal.contains("savepoint"),
        "{refusal}"
    );

    store.save("first").unwrap();
    assert_eq!(store.restore("first", &[]).unwrap().rollbacks, 0);
    assert_eq!(run(state, count_first_copies, 1, "aaa").unwrap(), "[-1 2 a][+1 3 a]");

    store.save("second").unwrap();
    store.restore("second", &[]).unwrap();
    let refusal = run(state, count, 2, "").unwrap_err();
    assert!(refusal.contains("it has state of `deduplicate`, which this pipeline lacks"), "{refusal}");
    assert!(store.restore("second", &["dedup".into()]).is_err());
    store.restore("second", &["deduplicate".into()]).unwrap();
    assert_eq!(run(state, count, 2, "aa").unwrap(), "[-1 3 a][+1 5 a]");
}

#[test]
fn an_operator_with_another_window_is_refused() {
    fn windowed<const MINUTES: u32>(letters: Letters) -> Stream<String> {
        letters
            .key_by(|_| ())
            .window(Windows::tumbling(Span::minutes(MINUTES)))
            .count()
            .map(|it| it.value.to_string())
    }
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), windowed::<1>, 0, "a").unwrap();
    let refusal = run(folder.path(), windowed::<2>, 1, "a").unwrap_err();
    assert!(refusal.contains("the window of `window count` was 1m/1m, and is now 2m/2m"), "{refusal}");
}

#[test]
fn a_top_n_with_another_n_is_refused() {
    fn best<const N: usize>(letters: Letters) -> Stream<String> {
        let windows = letters.key_by(|_| ()).window(Windows::tumbling(Span::minutes(1)));
        windows.top_n(N, |(_, letter)| *letter).map(|it| it.value.len().to_string())
    }
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), best::<2>, 0, "abc").unwrap();
    let refusal = run(folder.path(), best::<5>, 1, "d").unwrap_err();
    assert!(refusal.contains("`window top_n` was the top 2, and is now the top 5"), "{refusal}");
}

#[test]
fn a_rollback_keeps_what_is_out_and_never_reuses_a_revision_number() {
    let lab = Lab::new(300_000);
    while std::fs::metadata(lab.path("output")).map_or(true, |output| output.len() == 0) {
        lab.crash_midway();
    }
    assert_eq!(lab.run("state savepoint state before").code, 0);
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
    let first_run = lab.read("output");

    for rollbacks in 1..=2 {
        assert!(lab.run("state restore state before").stderr.contains("this is a rollback"));
        lab.resume("--workers 3").crash_at("saved:2");
        lab.resume("").succeed();
        let (output, mut seen) = (lab.read("output"), HashSet::new());
        let revisions = json_lines(&output);
        for revision in &revisions {
            let id = ["window", "windowEnd", "region", "revision"].map(|field| revision[field].to_string());
            assert!(seen.insert(id), "{revision} has the number of another");
        }
        let (last, first_last) = (revisions.last().unwrap(), json_lines(&first_run).pop().unwrap());
        assert!(output.starts_with(&first_run) && last["entries"] == first_last["entries"]);
        assert_eq!(last["revision"].as_u64().unwrap() / 1_000_000_000, rollbacks);
    }
    assert_eq!(lab.run("state forget state before").code, 0);
    lab.run("state restore state before").assert_fails(1, &["has no savepoint or checkpoint `before`"]);
    lab.resume("").succeed();
    assert_eq!(std::fs::read_dir(lab.path("state/data")).unwrap().count(), 0);
}

#[test]
fn an_upgrade_from_a_clean_stop_is_no_rollback() {
    let lab = Lab::new(600_000);
    let process = lab.resume("").start();
    lab.wait_for_progress();
    process.signal("TERM");
    process.finish().assert_fails(1, &["Stopped"]);
    assert_eq!(lab.run("state savepoint state upgrade").code, 0);
    assert!(!lab.run("state restore state upgrade").stderr.contains("rollback"));
    let shown = lab.run("state inspect state upgrade").stdout;
    assert!(
        ["stopped", "records read", "top_k: owner", "--lateness"].iter().all(|word| shown.contains(word)),
        "{shown}"
    );
    assert!(lab.resume("--processes 2").succeed().stderr.contains("Resuming from the savepoint `upgrade`"));
    lab.assert_as_if_undisturbed();
}
