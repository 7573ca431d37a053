//! Files as people and warehouses save them.

use crate::inputs::gzip;
use crate::session::{ONE_BOARD, Session, json_lines};

const HEADER: &str = "videoId,eventTime,eventId,region,watchSeconds,bot,delta\n";
const ROWS: &str = "\
007,2026-03-04T12:00:01Z,,NA,45.5,false,
1e5,2026-03-04T12:00:05Z,,É,1200.25,false,1500
007,2026-03-04T12:00:20Z,,É,29.5,false,
NULL,2026-03-04T12:00:30Z,x,,60,false,
007,2026-03-04T12:00:40Z,,NA,60,true,
";

/// The boards and the summary.
fn outcome(contents: impl AsRef<[u8]>, flags: &str) -> (String, String) {
    let session = Session::with("views", contents);
    let ran = session.run(&format!("replay views --window 1m --summary summary {flags}"));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    (ran.stdout, session.read("summary"))
}

fn clean() -> String {
    format!("{HEADER}{ROWS}")
}

#[test]
fn ids_stay_text_and_na_is_namibia() {
    let session = Session::with("views", clean());
    assert_eq!(session.run(&format!("replay views {ONE_BOARD}")).board(), "1e5=1500 007=1 NULL=1");
    let boards = session.run("replay views --window 1m --emit last").revisions();
    assert!(boards.iter().any(|board| board["region"] == "NA"));
}

#[test]
fn a_table_gives_the_same_however_it_was_saved() {
    let (clean, expected) = (clean(), outcome(clean(), ""));
    let european = clean.replace(',', ";").replace('.', ",");
    let quoted = String::from_iter(clean.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))));
    let under = |header: &str| format!("{header}{ROWS}");
    let (first, second) = ROWS.split_at(ROWS.find("NULL").unwrap());
    let spellings = [
        clean.replace(',', "\t"),
        clean.replace(',', "|"),
        clean.replace(',', ";"),
        clean.replace(',', ", "),
        clean.replace(',', " | "),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",\r\n,,,,,,,\r\n"),
        european.replace("1200", "1.200").replace("1500", "1.500"),
        european.replace("1200", "1\u{a0}200"),
        format!("sep=;\n{european}"),
        clean.replace("1200.25", "\"1,200.25\"").replace("1500", "\"1,500\""),
        quoted.replace("\",\"", "\", \""),
        quoted,
        format!("Views by region,,\nRegion,all\n\n\"Exported\"\n{clean}"),
        under("video_id,event_time,event_id,REGION,watch-seconds,Bot,delta\n"),
        under("Video ID ,Event Time,Event.Id,Region,Watch Seconds,Bot,Delta\n"),
        clean.replace("false", "f").replace("true", "t"),
        clean.replace("false", "0").replace("true", "TRUE"),
        clean.replace(",,", ",NULL,").replace(",\n", ",null\n"),
        clean.replace(",,", r",\N,").replace(',', "\t"),
        clean.replace("4T", "4 ").replace('Z', "+00"),
        clean.replace("4T", "4 ").replace('Z', ".000000 UTC"),
        clean.replace("4T", "4 ").replace('Z', ".000"),
        clean.replace("NA", " ｎａ ").replace('É', "e\u{301}"),
        format!("\u{feff}{HEADER}{first}\u{feff}{HEADER}{second}"),
    ];
    for text in &spellings {
        assert_eq!(outcome(text, ""), expected, "{text}");
        let long = format!("{text}{}", if text.ends_with('\r') { "\r" } else { "\n" }.repeat(200));
        assert_eq!(outcome(long, ""), expected, "{text}");
    }
    let utf16 = format!("\u{feff}{}", spellings[0]);
    assert_eq!(outcome(Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_be_bytes)), ""), expected);
    assert_eq!(
        outcome([first, second].map(|rows| gzip(format!("{HEADER}{rows}").as_bytes())).concat(), ""),
        expected
    );
}

#[test]
fn json_gives_the_same_as_lines_an_array_or_indented() {
    let view = |(id, second)| serde_json::json!({"video": {"id": id, "tags": ["],"]}, "Event_Time": 1_780_315_200 + second});
    let views = [("a\"}", 1), ("b", 2), ("b", 3)].map(view);
    let lines = |show: fn(&serde_json::Value) -> String| {
        String::from_iter(views.iter().map(|view| show(view) + "\n"))
    };
    let spellings = [
        lines(|view| format!("\u{feff}{view}")),
        lines(|view| format!("{view:#}")),
        serde_json::to_string(&views).unwrap(),
        serde_json::to_string_pretty(&views).unwrap(),
    ];
    for text in spellings {
        let session = Session::with("views", &text);
        assert_eq!(
            session.run(&format!("replay views {ONE_BOARD} --field video_id=video.id")).board(),
            "b=2 a\"}=1"
        );
        if text.starts_with('[') {
            session.write("views", &text[..text.len() - 1]);
            session.run("replay views --field videoId=video.id").assert_fails(1, &["cut off"]);
        }
    }
    assert_eq!(Session::with("empty", "[]").run("replay empty").revisions().len(), 0);
}

#[test]
fn an_exact_name_beats_another_spelling_and_two_others_are_refused() {
    let lines = "{\"videoId\":\"a\",\"video_id\":\"x\",\"eventTime\":1}\n{\"video_id\":\"x\",\"videoId\":\"a\",\"eventTime\":1}\n";
    for text in [lines.repeat(2), "video_id,videoId,eventTime\n".to_owned() + &"x,a,1\n".repeat(4)] {
        assert_eq!(Session::with("views", text).run(&format!("replay views {ONE_BOARD}")).board(), "a=4");
    }
    let session = Session::with("views", "video_id,Video ID,eventTime\nx,a,1\n");
    session.run("replay views").assert_fails(1, &["\"video_id\" and \"Video ID\"", "--field"]);
    assert_eq!(session.run(&format!("replay views {ONE_BOARD} --field videoId=video_id")).board(), "x=1");
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let dates = clean().replace("2026-03-04T", "04/03/2026-").replace('Z', "");
    let session = Session::with("dates", dates.replace("2026-", "2026 "));
    session
        .run("replay dates")
        .assert_fails(1, &["line 2", "04/03/2026 12:00:01", "which is the day", "--time-format"]);
    assert_eq!(outcome(dates, "--time-format %d/%m/%Y-%T"), outcome(clean(), ""));

    session.write("numbers", "videoId;eventTime;delta\na;1;2\na;1;1.000\n");
    session.run("replay numbers").assert_fails(1, &["numbers", "delta is \"1.000\"", "--decimal-mark"]);
    assert_eq!(session.run(&format!("replay numbers {ONE_BOARD} --decimal-mark comma")).board(), "a=1002");
    assert_eq!(session.run(&format!("replay numbers {ONE_BOARD} --decimal-mark point")).board(), "a=3");

    session.write("rounded", "videoId,eventTime\na,1.78032E+12\n");
    session.run("replay rounded").assert_fails(1, &["a spreadsheet has rounded it"]);
}

#[test]
fn an_export_in_any_order_ends_with_the_right_boards_and_says_why_much_was_late() {
    let text = Session::new().run("generate --events 3000 --videos 50 --minutes 60").stdout;
    let last_boards = |lines: &[&str]| {
        let ran =
            Session::with("views", lines.join("\n")).run("replay views --window 10m --by region --emit last");
        let boards = ran.revisions().into_iter().filter(|board| board["entries"] != serde_json::json!([]));
        let mut boards = Vec::from_iter(
            boards.map(|it| format!("{} {} {}", it["windowEnd"], it["region"], it["entries"])),
        );
        boards.sort();
        (boards, ran.stderr.contains("not in time order"))
    };
    let mut lines = Vec::from_iter(text.lines());
    let (expected, is_explained) = last_boards(&lines);
    assert!(expected.len() > 20 && !is_explained);
    lines.reverse();
    assert_eq!(last_boards(&lines), (expected.clone(), true));
    lines.sort_by_cached_key(|line| json_lines(line)[0]["sessionId"].to_string());
    assert_eq!(last_boards(&lines), (expected, true));
}

#[test]
fn folders_and_patterns_stand_for_their_files() {
    let session = Session::new();
    std::fs::create_dir_all(session.path("logs/june [1]")).unwrap();
    std::fs::create_dir(session.path("empty")).unwrap();
    for (name, video) in [("a.csv", "a"), ("june [1]/b.csv", "b"), ("_SUCCESS", "x"), (".a.csv.crc", "x")] {
        session.write(&format!("logs/{name}"), format!("videoId,eventTime\n{video},1\n"));
    }
    let link = |target, name| std::os::unix::fs::symlink(target, session.path(name)).unwrap();
    link("nothing", "logs/.#a.csv");
    for (input, board) in [
        ("logs", "a=1 b=1"),
        ("logs/**/*", "a=1 b=1"),
        ("logs/*", "a=1 b=1"),
        ("logs/*.csv", "a=1"),
        ("logs ./logs/*.csv logs/a.csv", "a=1 b=1"),
    ] {
        assert_eq!(session.run(&format!("replay {input} {ONE_BOARD}")).board(), board);
    }
    session.run("replay logs/*.gz").assert_fails(1, &["logs/*.gz: no file matches"]);
    session.run("replay empty").assert_fails(1, &["the directory has no files"]);
    link("nothing", "empty/gone.csv");
    session.run("replay empty").assert_fails(1, &["empty/gone.csv: No such file"]);
    session.run("replay logs --output logs/a.csv").assert_fails(2, &["is also an input"]);
}

#[test]
fn a_databases_tabs_have_escapes_and_no_quoting() {
    let ids = [r#""Weird" Al"#, r#""open"#, r"O\'Brien", r"a\\b", r"C:\temp", r#"12""#, r"x\ty", r"x\y"];
    let session = Session::with("views", format!("videoId\teventTime\n{}\t1\n", ids.join("\t1\n")));
    let board = session.run(&format!("replay views {ONE_BOARD}")).board();
    assert_eq!(board, "\"Weird\" Al=1 \"open=1 12\"=1 C:\\temp=1 O'Brien=1 a\\b=1 x\ty=1 x\\y=1");
    let labels = |end: &str| {
        outcome(format!("videoId\tcategory\teventTime\na\tMusic{end}\t1\n{}", "\n".repeat(200)), "")
    };
    assert_eq!([labels(r"\r"), labels(r"\n")], [labels(""), labels("")]);
}

#[test]
fn what_a_spreadsheet_has_spoilt_is_named() {
    let session = Session::with("views", "videoId,eventTime\n1.23457E+15,1\n1E+15,1\n");
    let ran = session.run(&format!("replay views {ONE_BOARD}"));
    assert_eq!(ran.board(), "1E+15=1");
    ran.assert_fails(0, &["a spreadsheet has rounded it"]);

    for (id, cause) in [("7.234567890123457e+18", "has rounded it"), ("#NAME?", "has put its error there")] {
        session.write("views", format!("videoId,eventTime\n{id},1\n"));
        session.run("replay views").assert_fails(1, &[cause]);
    }
    session.write("views", r#"{"videoId":7.234567890123457e18,"eventTime":1}"#);
    session.run("replay views").assert_fails(1, &["has rounded it"]);
    session.write("views", "videoId,eventTime\n1.5e3,1\n#a,1\n");
    let ran = session.run(&format!("replay views {ONE_BOARD}"));
    assert_eq!(ran.board(), "#a=1 1.5e3=1");

    session.write("wide", format!("videoId,eventTime{}\n", ",x".repeat(20_000)));
    session.run("replay wide").assert_fails(1, &["limit of 20000 columns"]);
    session.write("headless", "a,1\nb,2\n");
    session.run("replay headless").assert_fails(1, &["a table needs a header"]);
}

#[test]
fn csv_output_holds_no_formula() {
    let session = Session::with("views", "videoId,eventTime,region\n\"=cmd|\"\"x\"\"\",1,@a\n007,1,\n");
    session.run("replay views --window 1m --by region --emit last --output boards.csv").assert_fails(0, &[]);
    let boards = session.read("boards.csv");
    let ends = Vec::from_iter(boards.lines().skip(1).map(|row| row.split_once("exact-1,,,").unwrap().1));
    assert_eq!(ends, ["1,\"'=cmd|\"\"x\"\"\",1", "1,\"007\",1", "2,\"'=cmd|\"\"x\"\"\",1"]);
    assert!(boards.contains(",\"'@A\","), "{boards}");
}

#[test]
fn a_config_file_may_be_utf_16_and_spell_its_keys_otherwise() {
    let config = "\u{feff}Window = \"1m\"\r\nminWatch = \"0s\"\r\n[field]\r\nevent_id = \"\"\r\n";
    let session = Session::with("config", Vec::from_iter(config.encode_utf16().flat_map(u16::to_le_bytes)));
    session.write("views", clean());
    assert_eq!(session.run("replay views --config config --by none").board(), "1e5=1500 007=2 NULL=1");
}
