//! `tidewheel generate`.

use crate::session::{Session, json_lines};

#[test]
fn a_seed_gives_one_stream_however_it_is_dealt_out() {
    let session = Session::new();
    let stream = session.run("generate --events 1000").stdout;
    assert_ne!(session.run("generate --events 1000 --seed 2").stdout, stream);
    assert_eq!(session.run("generate parts --events 1000 --partitions 3").code, 0);
    assert!(session.read("parts/part-1.jsonl").lines().eq(stream.lines().skip(1).step_by(3)));
    session.run("generate parts").assert_fails(2, &["part-0.jsonl already exists"]);
}

#[test]
fn the_stream_is_valid_and_has_every_kind_of_trouble() {
    let session = Session::new();
    assert_eq!(session.run("generate . --events 20000 --corrections 0.05").code, 0);
    assert_eq!(
        session.run("replay part-0.jsonl part-1.jsonl --window day --by none --summary summary").code,
        0
    );
    let summary = &json_lines(&session.read("summary"))[0];
    let count = |kind: &str| summary[kind].as_u64().unwrap();
    assert_eq!((count("invalid"), count("future")), (0, 0));
    assert!(count("late") > 0 && count("short") > 1_500 && count("repeated") > 1_000, "{summary}");
    assert!(count("views") < count("accepted") - 1_000, "{summary}");
}

#[test]
fn impossible_traffic_is_refused() {
    for flags in ["--videos 0", "--skew=-1", "--viral 2", "--late NaN", "--partitions 3"] {
        assert_eq!(Session::new().run(&format!("generate {flags}")).code, 2, "{flags}");
    }
}
