//! Input that must give the right counts or an error, and never wrong counts with exit 0.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cases::listing;
use crate::session::{ONE_BOARD, Ran, Session};

const ONE_VIEW: &str = "videoId,eventTime\na,1780315200\n";

fn get_board(contents: impl AsRef<[u8]>) -> String {
    Session::with("views", contents).run(&format!("replay views {ONE_BOARD}")).board()
}

/// Creates a session with one view in each of `paths`.
fn create_tree(paths: &[&str]) -> Session {
    let session = Session::new();
    for path in paths {
        std::fs::create_dir_all(session.path(path).parent().unwrap()).unwrap();
        session.write(path, ONE_VIEW);
    }
    session
}

/// The files in `tests/exports` are shaped after those of other tools. Their answers are model-labelled.
#[test]
fn every_export_gives_its_counts_or_an_error_that_names_the_cause() {
    let directories = listing(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exports"));
    assert!(!directories.is_empty());
    for directory in directories {
        let case: Value =
            serde_json::from_slice(&std::fs::read(directory.join("case.json")).unwrap()).unwrap();
        let arguments =
            case["arguments"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
        let ran = Ran::of(
            Session::new().command("replay --window day --emit last").args(arguments).current_dir(&directory),
        );
        if let Some(cause) = case["error_contains"][0].as_str() {
            ran.assert_fails(1, &[cause]);
            continue;
        }
        let [board] = &ran.revisions()[..] else { panic!("{directory:?} has other boards: {}", ran.stdout) };
        let entries = board["entries"].as_array().unwrap().iter();
        let counts = Value::from_iter(
            entries.map(|entry| (entry["videoId"].as_str().unwrap(), entry["count"].clone())),
        );
        assert_eq!(
            (&counts, &board["windowStart"]),
            (&case["counts"], &json!("2026-06-01T00:00:00Z")),
            "{directory:?}"
        );
    }
}

#[test]
fn uncommitted_files_are_skipped_however_they_are_reached() {
    let session = create_tree(&[
        "_out/_day=1/a.csv",
        "_out/b.csv",
        "_out/_temporary/0/_day=1/a.csv",
        "_out/.staging/a.csv",
    ]);
    let inputs = [
        ("_out", "a=2"),
        ("_out/**/*.csv", "a=2"),
        ("_out/*", "a=2"),
        ("./_o*/*/*.csv", "a=1"),
        ("_out/_day=1 _out/_temporary _out/b.csv", "a=2"),
        ("_out/_temporary/0/_day=1/a.csv _out/b.csv", "a=1"),
        ("_out/_temporary/**/*.csv", "a=1"),
    ];
    for (input, expected) in inputs {
        assert_eq!(session.run(&format!("replay {input} {ONE_BOARD}")).board(), expected, "{input}");
    }
}

#[test]
fn a_table_with_a_commit_log_is_refused_however_its_files_are_reached() {
    let logs = [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00000-8f2c.metadata.json"),
        ("Iceberg", "metadata/v1.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Spark's streaming", "_spark_metadata/0"),
        ("Paimon", "snapshot/snapshot-1"),
    ];
    for (name, log) in logs {
        let session = create_tree(&["lake/table/data/day=1/a.csv", &format!("lake/table/{log}")]);
        std::os::unix::fs::symlink(session.path("lake/table/data/day=1/a.csv"), session.path("link.csv"))
            .unwrap();
        for input in [
            "lake",
            "lake/table",
            "lake/table/data/day=1",
            "lake/**/*.csv",
            "lake/table/data/day=1/a.csv",
            "link.csv",
        ] {
            session.run(&format!("replay {input}")).assert_fails(1, &[name, "commit log"]);
        }
        Ran::of(session.command("replay a.csv").current_dir(session.path("lake/table/data/day=1")))
            .assert_fails(1, &[name]);
    }
    assert_eq!(
        create_tree(&["a.csv", "metadata/videos.metadata.json"])
            .run(&format!("replay a.csv {ONE_BOARD}"))
            .board(),
        "a=1"
    );
}

#[test]
fn placeholders_are_absent_in_csv_and_json() {
    let ids = ["-", "null", "NULL", "None", "undefined", "NA", "nan", "00000000-0000-0000-0000-000000000000"];
    let cases = [
        (&["eventId", "sessionId"][..], &ids[..]),
        (
            &["watchSeconds", "watchMillis", "delta", "eligibilityVersion", "bot", "eligible"],
            &["-", "NA", "NaN"],
        ),
        (&["region", "category"], &["-", "null", "Undefined", "\0\0"]),
    ];
    let replay =
        |contents: String| Session::with("views", contents).run("replay views --window 1m").revisions();
    for (fields, placeholders) in cases {
        let expected =
            replay(ONE_VIEW.replace("a,1780315200\n", &"a,1780315200\n".repeat(2 * placeholders.len())));
        let values = || placeholders.iter().chain(placeholders);
        for field in fields {
            let rows = String::from_iter(values().map(|value| format!("a,1780315200,\"{value}\"\n")));
            let lines = values().map(|value| {
                format!("{}\n", json!({"videoId": "a", "eventTime": 1780315200, *field: value}))
            });
            assert_eq!(replay(format!("videoId,eventTime,{field}\n{rows}")), expected, "{field}");
            assert_eq!(replay(lines.collect()), expected, "{field}");
        }
    }
    let [padded, plain] =
        ["NA\0\0", "NA"].map(|region| replay(format!("videoId,eventTime,region\na,1,{region}\n")));
    assert!(padded == plain && plain.iter().any(|board| board["region"] == "NA"));
    assert_eq!(
        get_board("videoId,eventTime,eventId\nnull,1,nullable\nnull,1,nullable\n-,1,\n"),
        "-=1 null=1"
    );
}

#[test]
fn unquoted_whole_floats_are_the_same_id_as_integers() {
    let ids = ["7", "7.0", "\"7.0\"", "7.00", "9007199254740991.0", "9007199254740992.0"];
    let expected = "7=2 7.0=1 7.00=1 9007199254740991=1 9007199254740992.0=1";
    // The blank lines let the fast decoders take the last records too.
    for padding in [0, 200].map(|count| "\n".repeat(count)) {
        assert_eq!(
            get_board(format!("videoId,eventTime\n{}{padding}", ids.map(|id| format!("{id},1\n")).concat())),
            expected
        );
        assert_eq!(
            get_board(ids.map(|id| format!("{{\"videoId\":{id},\"eventTime\":1}}\n")).concat() + &padding),
            expected
        );
    }
    assert_eq!(
        get_board("videoId,eventTime,eventId,sessionId\na,1,5,\na,1,5.0,\nb,1,,6\nb,1,,6.0\n"),
        "a=1 b=1"
    );
}

#[test]
fn objects_on_one_line_count_however_long_it_is() {
    let view = format!(r#"{{"videoId":"a","eventTime":1,"note":"{}"}}"#, "x".repeat(10_000));
    assert_eq!(get_board(view.repeat(2_000)), "a=2000");
    assert_eq!(get_board(format!("{view}\n{}\n{{\n{view}{view}\n", view.repeat(2_000))), "a=2003");
}

#[test]
fn times_that_look_like_dates_or_day_numbers_need_a_flag() {
    let cases = [
        ("20260601", "--time-format %Y%m%d", "2026-06-01T00:00:00Z"),
        ("202606011200.0", "--time-format %Y%m%d%H%M", "2026-06-01T12:00:00Z"),
        ("20260601120030", "--time-format %Y%m%d%H%M%S", "2026-06-01T12:00:00Z"),
        ("202606011200", "--time-unit milliseconds", "1976-06-02T23:26:00Z"),
        ("46174.041666666664", "--time-unit spreadsheet-days", "2026-06-01T01:00:00Z"),
        ("20605", "--time-unit days --timezone Asia/Tokyo", "2026-05-31T15:00:00Z"),
        ("20605", "--time-unit seconds", "1970-01-01T05:43:00Z"),
    ];
    for (time, flags, expected) in cases {
        for contents in
            [format!("videoId,eventTime\na,{time}\n"), format!(r#"{{"videoId":"a","eventTime":{time}}}"#)]
        {
            let session = Session::with("views", contents);
            session.run("replay views").assert_fails(1, &["views", flags.split(" --").next().unwrap()]);
            session.run("replay views --time-format %d/%m/%Y").assert_fails(1, &["--time-unit"]);
            assert_eq!(
                session.run(&format!("replay views {ONE_BOARD} {flags}")).revisions()[0]["windowStart"],
                expected
            );
        }
    }
}

#[test]
fn the_first_thousand_records_of_a_file_or_pipe_decide_whether_its_times_are_ambiguous() {
    for (ambiguous_count, exit_code) in [(999, 0), (1_000, 1)] {
        let contents = format!(
            "videoId,eventTime\n{}a,90000\n",
            format!("{},46174\n", "a".repeat(50)).repeat(ambiguous_count)
        );
        let session = Session::with("views", &contents);
        session.run(&format!("replay views {ONE_BOARD}")).assert_fails(exit_code, &[]);
        let mut command = session.command(&format!("replay - {ONE_BOARD}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(contents.as_bytes()).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(exit_code));
    }
}

#[test]
fn the_summary_says_when_counts_are_weighted() {
    let session = Session::with("views", "videoId,eventTime,Delta\na,1,500\n");
    let ran = session.run(&format!("replay views {ONE_BOARD}"));
    ran.assert_fails(0, &["weighted by the column `Delta`", "--field delta="]);
    assert_eq!(ran.board(), "a=500");
    let ran = session.run(&format!("replay views {ONE_BOARD} --field delta="));
    assert!(ran.board() == "a=1" && !ran.stderr.contains("weighted"));
}

#[test]
fn other_spellings_of_a_missing_id_merge_no_views() {
    for id in
        ["N/A", "<NA>", "(null)", "(not set)", "<nil>", " ", " - ", "{00000000-0000-0000-0000-000000000000}"]
    {
        let record = serde_json::json!({ "videoId": "a", "eventTime": 1, "eventId": id, "sessionId": id });
        let session = Session::with("views", format!("{record}\n{record}\n"));
        assert_eq!(session.run(&format!("replay views {ONE_BOARD}")).board(), "a=2", "{id:?}");
    }
}

#[test]
fn a_second_header_with_other_columns_and_dates_beside_a_zero_are_refused() {
    for (table, cause) in [
        ("videoId,eventId,eventTime\na,1,1\neventId,videoId,eventTime\n2,b,1\n", "a second header"),
        ("videoId,eventTime\na,1\nvideoId,eventTime,bot\nb,1,true\n", "a second header"),
        ("videoId,eventTime\na,0\na,202606011200\n", "--time-format %Y%m%d%H%M"),
    ] {
        Session::with("views", table).run(&format!("replay views {ONE_BOARD}")).assert_fails(1, &[cause]);
    }
}
