//! Bad lines are set aside, and bad files are named.

use serde_json::json;
use tidewheel::connectors::files::RECORD_LIMIT;

use crate::inputs::{gzip, zstd};
use crate::session::{ONE_BOARD, Session, TWO_VIEWS, json_lines};

#[test]
fn rejects_give_the_line_the_reason_and_the_record() {
    let lines = [
        "cut off\"}",
        "",
        r#"{"videoId":"a","eventTime":"2026-06-01T13:00:00Z","delta":1.5}"#,
        r#"{"videoId":"a","eventTime":"2026-06-01T13:00:00Z"}"#,
        r#"{"videoId":"a","eventTime":"2026-06-01T13:00:00Z"}"#,
        r#"{"videoId":"a","eventTime":"2026-06-01T12:00:00Z"}"#,
        r#"{"videoId":"a","eventTime":"2999-01-01T00:00:00Z"}"#,
    ];
    let session = Session::with("good", TWO_VIEWS);
    session.write("mixed", lines.join("\n"));
    let ran = session.run("replay good mixed --rejects rejects --summary summary");
    ran.assert_fails(0, &["2 invalid", "line 1 of mixed: it is not valid JSON", "1 late", "1 future"]);
    let reject = |position: usize, reason, detail| json!({"reason": reason, "detail": detail, "partition": 1, "position": position, "record": lines[position - 1]});
    let expected = [
        reject(1, "invalid", "it is not valid JSON: expected value at column 1"),
        reject(3, "invalid", "delta is 1.5, not a whole number of at most 64 bits"),
        reject(6, "late", "2026-06-01T12:00:00Z came after all before 2026-06-01T12:57:00Z had closed"),
        reject(7, "future", "2999-01-01T00:00:00Z is more than a day ahead of the clock"),
    ];
    assert_eq!(json_lines(&session.read("rejects")), expected);
    let summary =
        r#"{"read":8,"invalid":2,"future":1,"short":0,"late":1,"repeated":0,"accepted":4,"views":4}"#;
    assert_eq!(session.read("summary").trim_end(), summary);
}

#[test]
fn a_missing_column_lists_those_found_and_the_flag_that_mends_it() {
    for text in ["video,time_ms\na,1\n", "{\"video\":\"a\",\"time_ms\":1}\n"] {
        let (session, flags) =
            (Session::with("export", text), "--field videoId=video --field eventTime=time_ms");
        session
            .run("replay export")
            .assert_fails(1, &["export has no column \"videoId\"", "\"time_ms\"", flags]);
        assert_eq!(session.run(&format!("replay export {flags} {ONE_BOARD}")).board(), "a=1");
        let misspelled = session.run(&format!("replay export {flags} --field sessionId=usr"));
        misspelled.assert_fails(1, &["no column \"usr\""]);
    }
}

#[test]
fn one_file_with_other_columns_fails_the_run_but_a_few_bad_lines_do_not() {
    let (session, line) = (Session::with("good", TWO_VIEWS), "{\"video\":\"a\",\"eventTime\":1}\n");
    session.write("other", line.repeat(10));
    session.run("replay good other").assert_fails(1, &["other has no column \"videoId\""]);
    session.write("other", line.repeat(2));
    assert_eq!(session.run(&format!("replay good other {ONE_BOARD}")).board(), "a=1 b=1");
}

#[test]
fn input_with_no_valid_record_fails() {
    let ran = Session::with("views", "{\"videoId\":\"a\",\"eventTime\":\"soon\"}").run("replay views");
    ran.assert_fails(1, &["not one is valid", "eventTime is \"soon\", not an RFC 3339 or Unix time"]);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let session = Session::with("binary", b"PAR1\x15\x00\xff\xfe\n\x00");
    session.write("twice", "videoId,eventTime,videoId\na,1,b\n");
    session.run("replay nowhere").assert_fails(1, &["cannot read nowhere"]);
    session.run("replay binary").assert_fails(1, &["cannot read binary", "cut off"]);
    session.write("sheet", b"PK\x03\x04\x14");
    session.run("replay sheet").assert_fails(1, &["cannot read sheet", "save it as CSV"]);
    session.run("replay twice").assert_fails(1, &["cannot read twice", "\"videoId\" twice"]);
}

#[test]
fn an_archive_that_is_cut_off_anywhere_is_named_and_finalizes_nothing() {
    let text = Session::new().run("generate --events 5000 --minutes 5").stdout;
    for whole in [gzip(text.as_bytes()), zstd(text.as_bytes())] {
        for length in [5, 100, whole.len() / 2, whole.len() - 5, whole.len() - 1] {
            let ran = Session::with("cut", &whole[..length]).run("replay cut --window day");
            ran.assert_fails(1, &["cannot read cut", "cut off"]);
            assert!(!ran.stdout.contains("\"final\""));
        }
    }
}

#[test]
fn a_line_past_the_limit_is_invalid_and_the_run_goes_on() {
    let line = |length: usize| {
        let start = "{\"videoId\":\"big\",\"eventTime\":\"2026-06-01T12:00:00Z\",\"note\":\"";
        format!("{start}{}\"}}\n", "x".repeat(length - start.len() - 3))
    };
    let session = Session::with(
        "views",
        [line(RECORD_LIMIT + 1), line(RECORD_LIMIT), TWO_VIEWS.into(), "?".into()].concat(),
    );
    assert_eq!(session.run(&format!("replay views {ONE_BOARD} --rejects rejects")).board(), "a=1 b=1 big=1");
    let rejects: Vec<_> =
        json_lines(&session.read("rejects")).iter().map(|reject| reject["position"].clone()).collect();
    assert_eq!(rejects, [1, 5]);
}
