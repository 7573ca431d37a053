//! Where results go, and what happens when they cannot.

use std::io::Read;
use std::process::Stdio;

use crate::session::{ONE_BOARD, Session, TWO_VIEWS};

#[test]
fn a_revision_is_one_line_of_json() {
    let session = Session::with("views", TWO_VIEWS);
    assert_eq!(session.run(&format!("replay views {ONE_BOARD} --output boards")).stdout, "");
    let expected = concat!(
        r#"{"window":"1m","windowStart":"2026-06-01T12:00:00Z","windowEnd":"2026-06-01T12:01:00Z","region":null,"#,
        r#""category":null,"revision":2,"completeness":"final","asOf":"2026-06-01T12:01:00Z","#,
        r#""algorithmVersion":"exact-1","entries":[{"rank":1,"videoId":"a","count":1},{"rank":2,"videoId":"b","count":1}]}"#,
        "\n"
    );
    assert_eq!(session.read("boards"), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named() {
    let session = Session::with("views", format!("{TWO_VIEWS}not a record\n"));
    for flag in ["--output", "--rejects", "--summary"] {
        session
            .run(&format!("replay views {flag} /dev/full"))
            .assert_fails(1, &["cannot write /dev/full", "No space"]);
    }
}

#[test]
fn an_output_never_overwrites_an_input_or_another_output() {
    let session = Session::with("views", TWO_VIEWS);
    std::fs::hard_link(session.path("views"), session.path("link")).unwrap();
    session.run("replay views --output ./views").assert_fails(2, &["--output ./views is also an input"]);
    session.run("replay views --rejects link").assert_fails(2, &["--rejects link is also an input"]);
    session.run("replay views --output new --summary ./new").assert_fails(2, &["the same file"]);
    session.run("replay nowhere --output views").assert_fails(1, &["cannot read nowhere"]);
    assert_eq!(session.read("views"), TWO_VIEWS);
}

#[test]
fn an_earlier_output_is_replaced_by_a_run_and_kept_by_one_that_fails_first() {
    let session = Session::with("views", TWO_VIEWS);
    session.write("boards", "earlier\n".repeat(1000));
    session.write("other", "{\"video\":\"a\"}");
    session
        .run("replay views --output boards --rejects no/folder")
        .assert_fails(1, &["cannot write no/folder"]);
    session.run("replay other --output boards").assert_fails(1, &["no column"]);
    assert_eq!(session.read("boards").lines().count(), 1000);
    assert_eq!(session.run(&format!("replay views {ONE_BOARD} --output boards")).code, 0);
    assert_eq!(session.read("boards").lines().count(), 1);
    assert_eq!(session.run("replay - --output boards").code, 0);
    assert_eq!(session.read("boards"), "");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let session = Session::new();
    assert_eq!(session.run("generate . --events 20000 --partitions 1").code, 0);
    for arguments in ["generate", "replay part-0.jsonl"] {
        let mut child =
            session.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"),
            "{output:?}"
        );
    }
}
