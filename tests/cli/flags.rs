//! Flags, the environment and the config file.

use crate::session::{ONE_BOARD, Ran, Session, TWO_VIEWS};

#[test]
fn a_wrong_call_exits_2_and_names_the_cause() {
    let session = Session::with("views", TWO_VIEWS);
    let calls = [
        ("--top 0", "1..=10000"),
        ("--top 10001", "1..=10000"),
        ("--workers 0", "--workers"),
        ("--refresh 0s", "--refresh must be longer"),
        ("--refresh 7m", "the refresh, 7m, does not divide its step"),
        ("--lateness 5", "not a duration"),
        ("--window week", "day, month or year"),
        ("--window 1h/7m", "not a multiple"),
        ("--window day --refresh 1h --timezone Asia/Kolkata", "does not divide its boundary"),
        ("--timezone Mars/Olympus", "IANA"),
        ("--by planet", "region,category"),
        ("--field video=id", "the fields are videoId"),
        ("--field videoId=", "cannot be switched off"),
        ("--config nowhere.toml", "nowhere.toml"),
        ("- -", "only once"),
    ];
    for (flags, cause) in calls {
        session.run(&format!("replay views {flags}")).assert_fails(2, &[cause]);
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_config_file() {
    let session = Session::with("views", format!("{TWO_VIEWS}{}", TWO_VIEWS.replace("\"a\"", "\"c\"")));
    session.write(
        "job.toml",
        "top = 1\nwindow = [\"1m\"]\nby = \"none\"\nemit = \"last\"\nno-reconcile = true\n",
    );
    let run = |flags: &str, top: Option<&str>| {
        Ran::of(
            session
                .command(&format!("replay views --config job.toml {flags}"))
                .envs(top.map(|top| ("TIDEWHEEL_TOP", top))),
        )
    };
    assert_eq!(run("", None).revisions().len(), 1);
    assert_eq!(run("", None).board(), "b=2");
    assert_eq!(run("", Some("2")).board(), "b=2 a=1");
    assert_eq!(run("--top 3", Some("2")).board(), "b=2 a=1 c=1");
}

#[test]
fn fields_can_be_named_in_the_config_file_and_the_environment() {
    let session = Session::with("views", "v,t,delta\na,1,5\n");
    session.write("job.toml", "[field]\nvideoId = \"v\"\neventTime = \"t\"\ndelta = \"\"\n");
    assert_eq!(session.run(&format!("replay views {ONE_BOARD} --config job.toml")).board(), "a=1");
    assert_eq!(
        session.run(&format!("replay views {ONE_BOARD} --config job.toml --field videoId=t")).board(),
        "1=1"
    );
    let mut command = session.command(&format!("replay views {ONE_BOARD}"));
    assert_eq!(Ran::of(command.env("TIDEWHEEL_FIELD", "videoId=v;eventTime=t")).board(), "a=5");
}

#[test]
fn a_config_file_can_switch_reconciliation_off() {
    let session = Session::with("views", "videoId,eventTime\na,600\na,600\nlate,1\n");
    for (setting, boards) in [("no_reconcile = true", 1), ("no_reconcile = false", 2)] {
        session.write("job.toml", setting);
        assert_eq!(
            session.run(&format!("replay views {ONE_BOARD} --config job.toml")).revisions().len(),
            boards
        );
    }
}

#[test]
fn a_mistake_in_the_config_file_names_the_file_and_the_setting() {
    for (text, cause) in [
        ("tops = 1", "no setting \"tops\""),
        ("top = 0", "for top"),
        ("top = [1, 2]", "one value"),
        ("top =", "line 1"),
    ] {
        Session::with("job.toml", text)
            .run("replay - --config job.toml")
            .assert_fails(2, &["job.toml", cause]);
    }
}

#[test]
fn a_series_named_twice_counts_once() {
    let ran = Session::with("views", TWO_VIEWS).run(&format!("replay views {ONE_BOARD} --window 1m"));
    assert_eq!((ran.revisions().len(), ran.board()), (1, "a=1 b=1".into()));
}
