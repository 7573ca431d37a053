//! State beyond the budget.

use crate::lab::{Lab, Run, wait_until};

/// Runs to the end, and returns the most memory that the process held.
fn peak_bytes(run: Run) -> u64 {
    let (mut process, mut peak) = (run.start(), 0);
    wait_until("the run to end", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak = kilobytes.map_or(peak, |kilobytes: u64| kilobytes * 1024);
        process.has_ended()
    });
    process.succeed();
    peak
}

#[test]
fn a_state_of_four_budgets_stays_within_one_and_a_quarter_and_gives_the_same_output() {
    stays_within_a_quarter_of_its_state(
        "--events 2000000 --minutes 30",
        "--window 10m/1m --window 1h --lateness 20m --top 10",
    );
}

#[test]
fn so_does_one_where_each_record_brings_new_keys() {
    stays_within_a_quarter_of_its_state("--events 1000000 --videos 9000000 --skew 0", "--top 5 --emit last");
}

fn stays_within_a_quarter_of_its_state(traffic: &str, counting: &str) {
    let lab = Lab::with(traffic, counting);
    let budget = peak_bytes(lab.replay("--workers 2")) / 4;
    for state in ["", "--state state --checkpoint-every 1s"] {
        lab.reset();
        let peak = peak_bytes(lab.replay(&format!("--workers 2 --memory {budget} {state}")));
        assert!(peak <= budget / 4 * 5, "it took {peak} of {budget} bytes with `{state}`");
        lab.assert_as_if_undisturbed();
    }
}

#[test]
fn a_sketch_of_ten_million_videos_takes_no_more_than_a_quarter_more_than_one_of_a_hundred_thousand() {
    let [few, many] = [100_000, 10_000_000].map(|videos| {
        let traffic = format!("--events 1000000 --minutes 60 --skew 0.5 --videos {videos}");
        peak_bytes(Lab::with(&traffic, "--algorithm sketch --no-reconcile").replay("--workers 2"))
    });
    assert!(many <= few / 4 * 5, "{many} bytes against {few}");
}
