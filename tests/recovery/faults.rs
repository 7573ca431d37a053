//! Each fault gets an error that names it, and loses nothing.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use tidewheel::checkpoint::Occasion;

use crate::lab::{Lab, Run, crash_until};
use crate::network::{is_in_own_namespaces, shell};
use crate::session::{BINARY, Session, TWO_VIEWS};

#[test]
fn a_damaged_checkpoint_is_never_loaded_and_the_one_before_still_serves() {
    let lab = Lab::new(300_000);
    lab.crash_midway();
    let newest = lab.newest().unwrap().number;
    let json = |number: u64| lab.run(&format!("state inspect state {number} --json")).stdout;
    let (before, now) = (json(newest - 1), json(newest));
    let names = fs::read_dir(lab.path("state/data"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let quoted = |name: &String| format!("{name:?}");
    let file = names
        .into_iter()
        .find(|name| now.contains(&quoted(name)) && !before.contains(&quoted(name)))
        .unwrap();

    let manifest = format!("state/checkpoints/{newest:012}");
    for path in [manifest, format!("state/data/{file}")] {
        let whole = fs::read(lab.path(&path)).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            lab.write(&path, damaged);
            lab.resume("").finish().assert_fails(1, &[&path, "is damaged", "tidewheel state restore"]);
            lab.run("state inspect state --verify").assert_fails(1, &[&path]);
        }
        lab.write(&path, whole);
    }
    fs::remove_file(lab.path(&format!("state/data/{file}"))).unwrap();
    lab.resume("").finish().assert_fails(1, &["it is missing"]);
    assert_eq!(lab.run(&format!("state restore state {}", newest - 1)).code, 0);
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn other_flags_other_files_and_a_newer_format_are_refused_by_name() {
    let lab = Lab::new(300_000);
    lab.crash_midway();
    let (number, refused) = (lab.newest().unwrap().number, |flags: &str, words: &[&str]| {
        lab.resume(flags).finish().assert_fails(1, words)
    });
    refused("--lateness 5m", &["--lateness was 2m, and is now 5m"]);
    refused("--refresh 30s --emit last", &["the refresh was 1m, and is now 30s", "--emit was all"]);
    refused(
        "--field eventId= --no-reconcile",
        &["--field eventId was eventId", "--no-reconcile was not given"],
    );
    refused("part-0.jsonl", &["the number of partitions of `read` was 3, and is now 4"]);

    let mistyped =
        "replay part-0.jsonl part-1.jsonl part-2.jsonl --window 10m/1m --window 1h --by region --top 5";
    lab.run(&format!("{mistyped} --state state --rejects rejects --output ouptut"))
        .assert_fails(1, &["was output, and is now ouptut"]);

    let whole = lab.read("part-2.jsonl");
    lab.write("part-2.jsonl", whole.clone() + TWO_VIEWS);
    refused("", &[&format!("was part-2.jsonl of {} bytes", whole.len())]);
    assert_eq!(lab.newest().unwrap().number, number, "a refused run must not fence the right one");
    lab.write("part-2.jsonl", whole.replacen("videoId", "videoID", 1));
    refused("", &["part-2.jsonl has changed"]);
    // A copy of the file is as good as the file.
    lab.write("part-2.jsonl", whole);

    let path = format!("state/checkpoints/{:012}", lab.newest().unwrap().number);
    let manifest = lab.read(&path);
    lab.write(
        &path,
        manifest.replacen(
            &format!("tidewheel-checkpoint {} ", tidewheel::checkpoint::FORMAT),
            "tidewheel-checkpoint 99 ",
            1,
        ),
    );
    refused("", &["has format 99", "run a newer one"]);
    lab.write(&path, manifest);

    fs::rename(lab.path("rejects"), lab.path("elsewhere")).unwrap();
    refused("", &["cannot write rejects", "does not start with them"]);
    fs::rename(lab.path("elsewhere"), lab.path("rejects")).unwrap();
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn a_second_instance_fences_the_first() {
    let lab = Lab::new(600_000);
    let first = lab.resume("").start();
    lab.wait_for_progress();
    first.signal("STOP");
    let instance = lab.newest().unwrap().instance;
    let second = lab.resume("--workers 3").start();
    crate::lab::wait_until("the second to start", || lab.newest().unwrap().instance > instance);
    first.signal("CONT");
    first.finish().assert_fails(1, &["another instance has taken over the state in state"]);
    second.succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn sigterm_and_ctrl_c_checkpoint_and_finalize_nothing() {
    let lab = Lab::new(900_000);
    for (signal, flags) in [("TERM", "--workers 1"), ("INT", "--processes 2")] {
        let read = lab.records_read();
        let process = lab.resume(flags).start();
        lab.wait_for_progress();
        process.signal(signal);
        process.finish().assert_fails(1, &["Stopped at checkpoint"]);
        assert_eq!(lab.newest().unwrap().occasion, Occasion::Stopped);
        assert!(lab.records_read() > read && !lab.read("output").contains("reconciled"));
        lab.assert_nothing_wrong_is_out();
    }
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    if !is_in_own_namespaces() {
        return;
    }
    let lab = Lab::new(300_000);
    let state = lab.path("state").display().to_string();
    shell(&format!("mkdir {state} && mount -t tmpfs none {state}"));
    lab.crash_midway();
    shell(&format!("mount -o remount,size=$(($(du -sk {state} | cut -f 1) + 256))k {state}"));
    lab.resume("").finish().assert_fails(1, &["cannot write the state in state", "No space left on device"]);
    assert!(lab.records_read() > 0);
    assert_eq!(lab.run("state inspect state --verify").code, 0);
    shell(&format!("mount -o remount,size=1g {state}"));
    lab.resume("").succeed();
    lab.assert_as_if_undisturbed();
    shell(&format!("umount {state}"));
}

#[test]
fn archives_csv_and_pipes_resume_too() {
    let session = Session::new();
    let row = |at: u32| format!("v{},{}\r\n", at * 7 % 1000, 1_780_272_000 + at / 50);
    let csv: String =
        ["\u{feff}videoId,eventTime\r\n".into()].into_iter().chain((0..300_000).map(row)).collect();
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    archive.write_all(csv.as_bytes()).unwrap();
    session.write("views.gz", archive.finish().unwrap());
    session.write("marked.csv", &csv);
    session.write("plain.csv", csv[3..].to_owned() + "no time,\r\n");
    let lab = Lab::of(session, "replay views.gz marked.csv plain.csv --window 10m --no-reconcile".into());
    assert!(lab.crash_to_the_end().len() > 1);
    lab.assert_as_if_undisturbed();

    let piped = |file: &str, flags: &str| {
        let mut command = lab.command(&format!("replay - --window 10m {flags}"));
        command.stdin(File::open(lab.path(file)).unwrap());
        Run(command)
    };
    let with_state = "--state piped --workers 1 --output boards";
    let has_read = || {
        let shown = lab.run("state inspect piped").stdout;
        shown.contains("records read") && !shown.contains(" 0 records")
    };
    crash_until(|flags| piped("plain.csv", &format!("{with_state} {flags}")), has_read);
    lab.write("other.csv", csv.replacen("v7,", "v8,", 1));
    piped("other.csv", with_state).finish().assert_fails(1, &["standard input has changed"]);
    piped("plain.csv", with_state).succeed();
    assert!(lab.read("boards") == piped("plain.csv", "").succeed().stdout);
}

#[test]
fn clean_up_deletes_no_file_of_anyone_else() {
    let session = Session::with("views", TWO_VIEWS);
    let others = ["data/1-views.csv", "data/01-01-26", "data/1#2", "checkpoints/1", "checkpoints/100"];
    ["data", "checkpoints"].iter().for_each(|folder| fs::create_dir(session.path(folder)).unwrap());
    others.iter().for_each(|name| session.write(name, "mine"));
    (0..2).for_each(|_| assert_eq!(session.run("replay views --output boards --state .").code, 0));
    others.iter().for_each(|name| assert_eq!(session.read(name), "mine"));
}

#[test]
fn what_could_not_be_exact_is_a_wrong_call() {
    let session = Session::with("views", TWO_VIEWS);
    session.write("short", "1234\n");
    let wrong = |flags: &str, words| session.run(&format!("replay {flags}")).assert_fails(2, words);
    wrong("views --state state", &["standard output each line once", "--output FILE"]);
    wrong("- --processes 2", &["only one process can read standard input"]);
    wrong("views --state ftp://host/state", &["neither a directory nor s3://"]);
    wrong("views --memory 2", &["the least is 64MB"]);
    wrong("views --memory 100MB --workers 2", &["each worker needs 64MB"]);
    wrong("views --peers a:1,b:2 --process 0", &["--secret-file"]);
    wrong("views --peers a,b --process 0 --secret-file views", &["HOST:PORT"]);
    wrong("views --peers a:1,b:2 --process 2 --secret-file views", &["there is no process 2 among 2 peers"]);
    wrong("views --peers a:1,b:2 --process 0 --secret-file short", &["fewer than 16 bytes"]);
    let missing =
        Command::new(BINARY).args(["state", "inspect"]).arg(session.path("nothing")).output().unwrap();
    assert!(missing.status.code() == Some(1) && !session.path("nothing").exists());
}
