//! Runs the binary in a folder of its own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidewheel");
/// Flags under which a minute of views gives one board.
pub const ONE_BOARD: &str = "--window 1m --by none --emit last";
pub const TWO_VIEWS: &str = concat!(
    "{\"videoId\":\"a\",\"eventTime\":\"2026-06-01T12:00:01Z\"}\n",
    "{\"videoId\":\"b\",\"eventTime\":\"2026-06-01T12:00:02Z\"}\n"
);

pub struct Session(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Session {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let session = Self::new();
        session.write(name, contents);
        session
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The command with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        let code = output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status));
        Self { code, stdout, stderr }
    }

    /// The revisions of a run that succeeded.
    pub fn revisions(&self) -> Vec<Value> {
        assert_eq!(self.code, 0, "{}", self.stderr);
        json_lines(&self.stdout)
    }

    /// The entries of the last revision, like `a=2 b=1`.
    pub fn board(&self) -> String {
        let entry = |entry: &Value| format!("{}={}", entry["videoId"].as_str().unwrap(), entry["count"]);
        self.revisions().last().unwrap()["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(entry)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, code, "{}", self.stderr);
        words
            .iter()
            .for_each(|word| assert!(self.stderr.contains(word), "{word:?} is not in: {}", self.stderr));
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
