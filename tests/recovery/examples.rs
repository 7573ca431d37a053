//! Every example is killed, and resumed on other numbers of workers and processes.

use std::path::Path;
use std::process::Command;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::lab::{KILLED, Run};
use crate::session::{BINARY, Session};

fn input(example: &str, session: &Session) -> String {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let line = |number: i64| {
        let (at, [a, b]) =
            (1_780_272_000_000 + number * 500, [300, 40].map(|most| rng.random_range(0..most)));
        match (example, number % 3) {
            ("attribution", 0) => {
                format!(r#"{{"type":"impression","id":"i{number}","campaign":"c{b}","at":{at}}}"#)
            }
            ("attribution", 1) => format!(r#"{{"type":"click","impression":"i{}","at":{at}}}"#, number - a),
            ("attribution", _) => format!(r#"{{"type":"price","campaign":"c{b}","cents":{a},"at":{at}}}"#),
            ("escape_hatch", _) => format!(
                r#"{{"from":"a{}","to":"a{}","at":{}}}"#,
                number / 99 * 9 + a % 12,
                number / 99 * 9 + b % 5,
                at / 100
            ),
            ("fraud", kind) => {
                format!(r#"{{"card":"c{a}","amount":{},"at":{at}}}"#, [0.5, 20.0, 900.0][kind as usize])
            }
            ("hashtags", _) => format!(r##"{{"text":"#t{b} and #t{}","at":{}}}"##, a % 7, at - a * a * 5),
            ("sessions", _) => format!("u{},/{b},{}", a * 9 + b % 9, at - a * 1000),
            _ => panic!("the example `{example}` has no input here"),
        }
    };
    match example {
        "connector" => String::new(),
        "leaderboard" => session.run("generate --events 30000 --minutes 20 --corrections 0.05").stdout,
        _ => {
            let header = (example == "sessions").then(|| "user,page,at".to_owned());
            header.into_iter().chain((0..30_000).map(line)).map(|line| line + "\n").collect()
        }
    }
}

#[test]
fn every_example_gives_the_same_output_when_it_is_killed_and_rescaled() {
    let built = Path::new(BINARY).parent().unwrap();
    let profile = built.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    let mut cargo = Command::new(env!("CARGO"));
    assert!(
        cargo
            .args(["build", "-q", "--workspace", "--examples", "--profile"])
            .arg(profile)
            .status()
            .unwrap()
            .success()
    );

    for source in std::fs::read_dir("examples")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
    {
        let (example, session) = (source.file_stem().unwrap().to_str().unwrap(), Session::new());
        session.write("input", input(example, &session));
        let run = |flags: &str| {
            let mut command = Command::new(built.join("examples").join(example));
            command.args(flags.split_whitespace()).arg("input").current_dir(session.path("."));
            Run(command)
        };
        let printed = run("--output undisturbed").succeed().stdout;
        let written = |name| std::fs::read_to_string(session.path(name)).unwrap_or_default();
        assert!(written("undisturbed").len() + printed.len() > 20, "{example} gave nothing");

        let resume =
            |shape: &str| run(&format!("--output resumed --state state --checkpoint-every 0s {shape}"));
        resume("--workers 1").crash_at("committed:2");
        for shape in ["--workers 3", "--processes 2", "--workers 2 --processes 3"] {
            let code = resume(shape).crashing_at("committed:3").finish().code;
            assert!([KILLED, 0].contains(&code), "{example} with {shape}");
        }
        let resumed = resume("--processes 2").succeed();
        assert!(
            ["Resuming from checkpoint", "has finished already"]
                .iter()
                .any(|said| resumed.stderr.contains(said))
        );
        assert!(
            (resumed.stdout, written("resumed")) == (printed, written("undisturbed")),
            "{example} differs"
        );
    }
}
