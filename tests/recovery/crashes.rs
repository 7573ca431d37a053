//! SIGKILL at random moments and at each step of a commit.
//!
//! `TIDEWHEEL_TEST_KILLS=1000` kills more often than the usual few dozen times.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::lab::{KILLED, Lab, wait_until};

const STEPS: [&str; 6] = ["claim", "upload", "saved", "synced", "committed", "cleaning"];

fn any_shape(rng: &mut impl Rng) -> String {
    let (workers, processes) = (rng.random_range(1..=3), *[1, 1, 2, 3].choose(rng).unwrap());
    let memory = if rng.random_bool(0.4) { 64 * workers } else { 10_000 };
    format!("--workers {workers} --processes {processes} --memory {memory}MB")
}

#[test]
fn kills_at_random_moments_change_no_byte_of_the_output() {
    let wanted = std::env::var("TIDEWHEEL_TEST_KILLS").map_or(40, |kills| kills.parse().unwrap());
    let (mut kills, mut resumed_midway, mut seed) = (0, 0, 0);
    while kills < wanted {
        seed += 1;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let emit = ["--emit all", "--emit last", "--no-reconcile"][seed as usize % 3];
        let lab = Lab::with(
            &format!("--events 150000 --minutes 90 --seed {seed}"),
            &format!("--window 10m/1m --window 1h --by region --top 5 {emit}"),
        );
        for attempt in 1.. {
            let (read, shape) = (lab.records_read(), any_shape(&mut rng));
            // Later attempts get longer, so that a slow machine comes to an end too.
            let delay = lab.undisturbed_time.mul_f64(rng.random_range(0.0..0.5 + f64::from(attempt) / 30.0));
            let (mut process, started) = (lab.resume(&shape).start(), Instant::now());
            wait_until("the moment to kill", || started.elapsed() > delay || process.has_ended());
            let ran = process.kill();
            if ran.code != KILLED {
                assert_eq!(ran.code, 0, "seed {seed}, {shape}: {}", ran.stderr);
                break;
            }
            lab.assert_nothing_wrong_is_out();
            assert!(lab.records_read() >= read, "seed {seed} started over");
            (kills, resumed_midway) = (kills + 1, resumed_midway + usize::from(read > 0));
        }
        lab.assert_as_if_undisturbed();
    }
    println!("{kills} kills over {seed} streams, {resumed_midway} of them of runs that had resumed");
    assert!(resumed_midway * 3 > kills);
}

#[test]
fn a_kill_at_each_step_of_a_commit_changes_no_byte_of_the_output() {
    let (lab, mut rng) = (Lab::new(200_000), Xoshiro256PlusPlus::seed_from_u64(1));
    for step in STEPS {
        lab.reset();
        for nth in [2, 1] {
            let nth = if step == "claim" { 1 } else { nth };
            // A member that dies in an upload would be started again.
            let shape = if step == "upload" { "--workers 3".into() } else { any_shape(&mut rng) };
            lab.resume(&shape).crash_at(&format!("{step}:{nth}"));
            lab.assert_nothing_wrong_is_out();
        }
        lab.resume(&any_shape(&mut rng)).succeed();
        lab.assert_as_if_undisturbed();
        let files = |folder: &str| std::fs::read_dir(lab.path(folder)).unwrap().count();
        lab.resume("").succeed();
        assert_eq!((files("state/checkpoints"), files("state/data")), (2, 0), "after {step}");
        lab.assert_as_if_undisturbed();
    }
}

#[test]
fn a_resumed_run_does_not_read_again_what_it_has_read() {
    let lab = Lab::new(200_000);
    lab.crash_midway();
    let file = File::options().write(true).open(lab.path("part-0.jsonl")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[b'x'; 1000], 5000).and_then(|()| file.set_modified(modified)).unwrap();
    assert!(lab.resume("--workers 3").succeed().stderr.contains("Resuming from checkpoint"));
    lab.assert_as_if_undisturbed();
}

#[test]
fn checkpoints_progress_inside_one_huge_tick() {
    let lab = Lab::with("--events 300000 --minutes 10", "--refresh 1d --window 1d --no-reconcile");
    let reached = lab.crash_to_the_end();
    assert!(reached.len() >= 3, "{reached:?}");
    lab.assert_as_if_undisturbed();
}

#[test]
fn checkpoints_progress_during_reconciliation() {
    let lab = Lab::with("--events 400000 --minutes 6000", "--window 1h/1m --by region --top 20 --emit last");
    let tick_in_hindsight = || {
        let now = lab.newest()?.parts.get("top_k in hindsight: owner")?.marks()[0]["now"].clone();
        now[1].as_str().filter(|_| now[0] == "Hindsight").map(String::from)
    };
    let mut last = None;
    for workers in [2, 3] {
        let mut process = lab.resume(&format!("--workers {workers}")).start();
        wait_until("a checkpoint further into the second count", || {
            assert!(!process.has_ended(), "none was taken after {last:?}");
            tick_in_hindsight() > last
        });
        process.kill();
        last = tick_in_hindsight();
    }
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn a_checkpoint_adds_to_the_one_before() {
    let lab = Lab::new(1_500_000);
    lab.replay("--state state --checkpoint-every 50ms").crash_at("committed:2");
    let pieces = |name: &str| {
        let manifest: serde_json::Value =
            serde_json::from_str(&lab.run(&format!("state inspect state {name} --json")).stdout).unwrap();
        manifest["parts"]["deduplicate_by in hindsight: copies"]["state"].as_array().unwrap().clone()
    };
    let (older, newer) = (pieces("2"), pieces("3"));
    assert!(
        !older.is_empty() && newer.len() > older.len() && older.iter().all(|piece| newer.contains(piece)),
        "{older:?} {newer:?}"
    );
}
