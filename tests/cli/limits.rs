//! Past a limit, the answer is quick and takes little memory.

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::session::{BINARY, ONE_BOARD, Ran, Session, TWO_VIEWS, json_lines};

/// Replays what `write` gives, with 600 MB of memory and a minute of processor time at most.
fn capped(
    session: &Session,
    flags: &str,
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()> + Send,
) -> Ran {
    let script =
        format!("ulimit -d 600000 -t 60; exec \"$0\" replay - --workers 2 --rejects rejects {flags}");
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::thread::scope(|threads| {
        // A refusal closes the pipe.
        threads.spawn(move || write(&mut writer).ok());
        let mut shell = Command::new("bash");
        // The allocator would otherwise reserve a gigabyte, which the cap counts although it is never used.
        shell
            .args(["-c", &script, BINARY])
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            .current_dir(session.path(""));
        Ran::of(shell.stdin(Stdio::from(reader)))
    })
}

fn details(session: &Session) -> Vec<String> {
    json_lines(&session.read("rejects"))
        .iter()
        .map(|reject| reject["detail"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_record_of_a_gigabyte_is_invalid_and_the_rest_is_counted() {
    let array = format!("\"}},{}]", TWO_VIEWS.trim_end().replace('\n', ","));
    let csv = "\nb,1780315201\na,1780315201\n";
    for (before, after) in [
        ("{\"x\":\"", &*format!("\"}}\n{TWO_VIEWS}")),
        ("[{\"x\":\"", &array),
        ("videoId,eventTime\n\"", csv),
    ] {
        let (session, megabyte) = (Session::new(), vec![b'x'; 1 << 20]);
        let ran = capped(&session, ONE_BOARD, |input| {
            [before.as_bytes()]
                .into_iter()
                .chain([&megabyte[..]; 1024])
                .chain([after.as_bytes()])
                .try_for_each(|it| input.write_all(it))
        });
        assert_eq!(ran.board(), "a=1 b=1");
        assert_eq!(details(&session), ["it is longer than the limit of 16 MiB"]);
    }
}

#[test]
fn a_record_that_is_nested_too_deep_is_invalid() {
    let nested = |depth: usize, closed: usize| {
        format!(
            "{{\"videoId\":\"c\",\"eventTime\":1780315201,\"x\":{}{}}}\n",
            "[".repeat(depth),
            "]".repeat(closed)
        )
    };
    let (session, text) = (
        Session::new(),
        [nested(200_000, 0), nested(200_000, 200_000), nested(128, 128), nested(127, 127)].concat(),
    );
    assert_eq!(
        capped(&session, ONE_BOARD, |input| input.write_all((text + TWO_VIEWS).as_bytes())).board(),
        "a=1 b=1 c=1"
    );
    assert_eq!(details(&session), ["it is nested more than 128 deep"; 3]);
    assert_eq!(capped(&session, "", |input| input.write_all(&[b'['; 200_000])).code, 1);
}

#[test]
fn an_archive_that_is_cut_off_in_a_gigabyte_is_refused() {
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&vec![b'x'; 16 << 20]).unwrap();
    let archive = member.finish().unwrap().repeat(64);
    capped(&Session::new(), "", |input| input.write_all(&archive[..archive.len() - 20]))
        .assert_fails(1, &["cut off"]);
}

#[test]
fn an_id_or_a_label_that_is_too_long_is_invalid() {
    let rows = [(2048, 256), (2049, 1), (1, 257)]
        .map(|(id, label)| format!("{},1,{}\n", "v".repeat(id), "r".repeat(label)));
    let session = Session::with("views", format!("videoId,eventTime,region\n{}", rows.concat()));
    assert_eq!(
        session.run(&format!("replay views {ONE_BOARD} --rejects rejects")).board(),
        "v".repeat(2048) + "=1"
    );
    let details = details(&session);
    assert!(
        details[0].ends_with("at most 2,048 bytes") && details[1].ends_with("at most 256 bytes"),
        "{details:?}"
    );
}

#[test]
fn too_many_scopes_or_windows_are_refused() {
    // Those within the limit take up to 350 MB. All would take fifty times that.
    let ran = capped(&Session::new(), "", |input| {
        let mut input = std::io::BufWriter::new(input);
        writeln!(input, "videoId,eventTime,category")?;
        (0..5_000_000).try_for_each(|user| writeln!(input, "a,1780315201,{user}"))
    });
    ran.assert_fails(1, &["category is", "limit of 100,000", "--by none"]);
    let series = String::from_iter((1..=101).map(|minutes| format!(" --window {minutes}m")));
    Session::new().run(&format!("replay - {series}")).assert_fails(2, &["limit of 100 series"]);
    Session::new().run("replay - --window 365d/1s --refresh 1s").assert_fails(2, &["a million steps"]);
}
