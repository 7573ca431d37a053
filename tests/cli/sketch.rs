//! `--algorithm sketch`, against exact counts.

use std::collections::HashMap;

use serde_json::Value;

use crate::session::Session;

/// The sketch is small, so that its counts are really off.
const SKETCH: &str = "--algorithm sketch --epsilon 0.002 --top 10";
const COUNTING: &str = "replay views/part-0.jsonl views/part-1.jsonl --window 20m/2m --window 1h --by none";

fn counts(revision: &Value) -> Vec<(&str, i64)> {
    let entries = revision["entries"].as_array().unwrap().iter();
    entries.map(|entry| (entry["videoId"].as_str().unwrap(), entry["count"].as_i64().unwrap())).collect()
}

/// Checks every revision's counts, and gives the recall over all of them.
fn recall_on(traffic: &str) -> f64 {
    let session = Session::new();
    session.run(&format!("generate views --events 200000 --videos 9000 --minutes 40 {traffic}"));
    let run = |flags: &str| session.run(&format!("{COUNTING} --no-reconcile {flags}")).revisions();
    let (exact, estimated) = (run("--top 10000"), run(&format!("{SKETCH} --workers 1")));
    assert!(estimated == run(&format!("{SKETCH} --workers 3")));
    let (mut found, mut wanted, mut worst) = (0, 0, 0);
    for revision in &estimated {
        let is_of_then = |other: &&Value| {
            ["window", "windowEnd"].iter().all(|name| other[name] == revision[name])
                && other["asOf"].as_str() <= revision["asOf"].as_str()
        };
        let (truth, entries) = (counts(exact.iter().rfind(is_of_then).unwrap()), counts(revision));
        let true_counts: HashMap<_, _> = truth.iter().copied().collect();
        for (video, count) in &entries {
            let error = count.abs_diff(true_counts.get(video).copied().unwrap_or(0));
            assert!(
                error <= revision["errorBound"].as_u64().unwrap(),
                "{video} is off by {error} in {revision}"
            );
            worst = worst.max(error);
        }
        assert_eq!(revision["algorithmVersion"], "count-min-1");
        assert!(revision["confidence"].as_f64() >= Some(0.998));
        // Any of those that tie for the last place will do.
        let least = truth[truth.len().min(10) - 1].1;
        found += entries.iter().filter(|(video, _)| true_counts.get(video) >= Some(&least)).count();
        wanted += truth.len().min(10);
    }
    assert!(worst > 0 && wanted > 500);
    found as f64 / wanted as f64
}

#[test]
fn on_zipf_counts_are_within_their_bound_and_the_top_ten_are_found() {
    let recall = recall_on("--skew 1");
    assert!(recall >= 0.99, "{recall}");
}

#[test]
fn on_uniform_and_much_corrected_streams_counts_are_within_their_bound() {
    recall_on("--skew 0 --viral 0");
    recall_on("--corrections 0.4");
}

#[test]
fn a_replay_says_what_the_sketches_take_and_how_far_off_they_were() {
    let session = Session::new();
    session.run("generate views --events 50000 --minutes 30 --late 0");
    let ran = session.run(&format!("{COUNTING} {SKETCH} --emit last --summary summary"));
    assert!(
        ran.stderr.contains("15 of 1360 × 7 counters") && ran.stderr.contains("1.1 MB"),
        "{}",
        ran.stderr
    );
    let exact = session.run(&format!("{COUNTING} --top 10 --emit last")).revisions();
    let mut both = [exact, ran.revisions()];
    both.iter_mut()
        .for_each(|all| all.sort_by_key(|it| (it["window"].to_string(), it["windowEnd"].to_string())));
    assert!(both[0].iter().map(counts).eq(both[1].iter().map(counts)));
    let error = &serde_json::from_str::<Value>(&session.read("summary")).unwrap()["rankingError"];
    assert!(error["largestCountError"].as_u64() > Some(0) && error["beyondBound"] == 0, "{error}");
    assert_eq!(error["boards"], both[0].len());
    session.run(&format!("{COUNTING} --algorithm sketch --epsilon 0")).assert_fails(2, &["--epsilon"]);
    session
        .run(&format!("{COUNTING} --algorithm sketch --epsilon 1e-12"))
        .assert_fails(2, &["raise epsilon"]);
}
