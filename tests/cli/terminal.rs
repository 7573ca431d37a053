//! What a person at a terminal sees.

use std::io::Read;

use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::session::{BINARY, Session};

fn on_terminal(session: &Session, arguments: &str) -> String {
    let terminal = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut command = CommandBuilder::new(BINARY);
    command.args(arguments.split(' '));
    command.cwd(session.path("."));
    let mut child = terminal.slave.spawn_command(command).unwrap();
    drop(terminal.slave);
    let mut screen = String::new();
    terminal.master.try_clone_reader().unwrap().read_to_string(&mut screen).unwrap();
    assert!(child.wait().unwrap().success(), "{screen}");
    screen
}

#[test]
fn the_table_is_of_the_newest_window_whatever_a_wild_timestamp_says() {
    let views = "videoId,eventTime\nold,2026-06-01T11:00\nnew,2026-06-01T12:00\nnew,2026-06-01T12:01\nwild,2026-06-09\n";
    let screen = on_terminal(&Session::with("views", views), "replay views --window 1h");
    assert!(screen.contains("1h: 2026-06-01T12:00:00Z to 2026-06-01T13:00:00Z, final"), "{screen}");
    assert!(
        screen.contains("1 ┆ new   ┆     2") && !screen.contains("wild") && !screen.contains("windowEnd"),
        "{screen}"
    );
    assert!(screen.contains("Read 4 records"), "{screen}");
}

#[test]
fn ids_and_columns_cannot_control_the_terminal() {
    let session = Session::with("views", r#"{"videoId":"\u001b]0;owned\u0007","eventTime":1,"\u001b[9m":0}"#);
    let screen = on_terminal(&session, "replay views --window 1h");
    assert!(
        screen.contains(r"\u{1b}]0;owned") && !screen.contains("\x1b]") && !screen.contains("\x1b[9m"),
        "{screen}"
    );
}
