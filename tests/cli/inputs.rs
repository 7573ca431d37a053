//! The same views, however they are stored, give the same boards.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use flate2::{Compression, write::GzEncoder};

use crate::session::{ONE_BOARD, Ran, Session, TWO_VIEWS, json_lines};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn contents_tell_the_format_in_a_file_and_on_standard_input() {
    let csv = "videoId,eventTime\na,2026-06-01T12:00:01Z\nb,1780315202\n";
    for text in [TWO_VIEWS, csv] {
        let (first, second) = text.as_bytes().split_at(30);
        let spellings = [
            text.as_bytes().to_vec(),
            gzip(text.as_bytes()),
            zstd(text.as_bytes()),
            [gzip(first), gzip(second)].concat(),
            [zstd(first), zstd(second)].concat(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            format!("\n \n{}", text.trim_end()).into(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for (index, bytes) in spellings.into_iter().enumerate() {
            let session = Session::with("views", bytes);
            assert_eq!(
                session.run(&format!("replay views {ONE_BOARD}")).board(),
                "a=1 b=1",
                "spelling {index}"
            );
            let mut piped = session.command(&format!("replay - {ONE_BOARD}"));
            assert_eq!(Ran::of(piped.stdin(File::open(session.path("views")).unwrap())).board(), "a=1 b=1");
        }
    }
}

#[test]
fn input_without_records_gives_no_boards() {
    for text in ["", "\n\n", "videoId,eventTime\n"] {
        assert_eq!(Session::with("empty", text).run("replay empty").revisions().len(), 0);
    }
}

#[test]
fn ids_stay_as_written_except_for_an_unquoted_zero_fraction() {
    let lines =
        ["\"007\"", "7", "7.0", "1e5", "\"7\""].map(|id| format!("{{\"videoId\":{id},\"eventTime\":1}}\n"));
    let session = Session::with("ids", lines.concat());
    assert_eq!(session.run(&format!("replay ids {ONE_BOARD}")).board(), "7=3 007=1 1e5=1");
}

#[test]
fn numbers_and_booleans_may_be_text() {
    let lines = [
        r#"{"videoId":"a","eventTime":"1780315201","delta":"3","watchSeconds":"30.0","bot":"FALSE"}"#,
        r#"{"videoId":"b","eventTime":1780315201,"eligible":"false"}"#,
        r#"{"videoId":"c","eventTime":1780315201,"watchSeconds":"","watchMillis":"29999"}"#,
        r#"{"videoId":"d","eventTime":1780315201,"watchSeconds":31,"watchMillis":0,"delta":null}"#,
    ];
    assert_eq!(
        Session::with("text", lines.join("\n")).run(&format!("replay text {ONE_BOARD}")).board(),
        "a=3 d=1"
    );
}

#[test]
fn counts_use_all_64_bits_and_never_wrap() {
    let line = "{\"videoId\":\"a\",\"eventTime\":1,\"delta\":9223372036854775807}\n";
    let session = Session::with("once", line);
    assert_eq!(session.run(&format!("replay once {ONE_BOARD}")).board(), "a=9223372036854775807");
    session.run("replay once once").assert_fails(1, &["does not fit in 64 bits"]);
}

#[test]
fn a_long_gap_is_skipped_and_not_ticked_through() {
    let session = Session::with("gap", "videoId,eventTime\nold,1900-01-01\nold,1900-01-01\nnew,2026-01-01\n");
    let ran =
        session.run("replay gap --refresh 1ms --lateness 0s --window 2ms/1ms --window year --emit last");
    assert_eq!(ran.revisions().len(), 5);
}

#[test]
fn revisions_appear_while_a_pipe_is_still_open() {
    let session = Session::new();
    let mut command = session.command("replay - --window 1m --by none");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let later = TWO_VIEWS.replace("12:00", "12:02");
    child.stdin.as_ref().unwrap().write_all(format!("{TWO_VIEWS}{later}").as_bytes()).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(json_lines(&lines.next().unwrap().unwrap())[0]["asOf"], "2026-06-01T12:01:00Z");
    assert!(child.wait().unwrap().success());
}
