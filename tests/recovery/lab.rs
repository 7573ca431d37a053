//! A stream of views, the output of an undisturbed run on it, and runs to disturb.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Deref;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tidewheel::checkpoint::{Manifest, Occasion, Store};

use crate::session::{Ran, Session};

const COUNTING: &str = "--window 10m/1m --window 1h --by region --top 5";
const OUTPUTS: [&str; 3] = ["output", "rejects", "summary"];
const PARTITIONS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Lab {
    session: Session,
    /// `replay` with its inputs and counting flags.
    replay: String,
    expected: Vec<String>,
    pub undisturbed_time: Duration,
}

impl Deref for Lab {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Lab {
    /// Three files of views, with late, repeated and invalid records among them.
    pub fn new(events: usize) -> Self {
        Self::with(&format!("--events {events} --videos 20000 --minutes 90"), COUNTING)
    }

    pub fn with(traffic: &str, counting: &str) -> Self {
        let session = Session::new();
        let generate =
            format!("generate . --partitions {PARTITIONS} --late 0.01 --corrections 0.02 {traffic}");
        assert_eq!(session.run(&generate).code, 0);
        let spoil =
            |(at, line): (usize, &str)| if at % 997 == 5 { "{\n".into() } else { format!("{line}\n") };
        session.write(
            "part-1.jsonl",
            session.read("part-1.jsonl").lines().enumerate().map(spoil).collect::<String>(),
        );
        Self::of(session, format!("replay part-0.jsonl part-1.jsonl part-2.jsonl {counting}"))
    }

    pub fn of(session: Session, replay: String) -> Self {
        let (mut lab, started) = (
            Self { session, replay, expected: Vec::new(), undisturbed_time: Duration::ZERO },
            Instant::now(),
        );
        lab.replay("").succeed();
        lab.undisturbed_time = started.elapsed();
        lab.expected = OUTPUTS.map(|name| lab.read(name)).into();
        assert!(!lab.expected[0].is_empty());
        lab.reset();
        lab
    }

    /// Deletes the outputs and the state.
    pub fn reset(&self) {
        OUTPUTS.iter().for_each(|name| std::fs::remove_file(self.path(name)).unwrap_or(()));
        std::fs::remove_dir_all(self.path("state")).unwrap_or(());
    }

    pub fn replay(&self, flags: &str) -> Run {
        Run(self
            .command(&format!("{} --output output --rejects rejects --summary summary {flags}", self.replay)))
    }

    /// With a state, and checkpoints in quick succession.
    pub fn resume(&self, flags: &str) -> Run {
        self.replay(&format!("--state state --checkpoint-every 10ms {flags}"))
    }

    /// Kills runs at their first commit, until one has read more or has finished.
    fn crash_further_on(&self) {
        let before = self.records_read();
        crash_until(
            |flags| self.replay(&format!("--state state {flags}")),
            || self.records_read() > before || self.has_finished(),
        );
    }

    /// Leaves the state of a run that was killed after reading some of each file, and writing something.
    pub fn crash_midway(&self) {
        let is_under_way = |newest: Manifest| {
            let has_read =
                |index| marked(&newest, &format!("/partitions/{index}/positions")).any(|at| at > 0);
            (0..PARTITIONS).all(has_read) && marked(&newest, "/bytes").any(|written| written > 0)
        };
        self.crash_further_on();
        self.crash_further_on();
        while !self.newest().is_some_and(is_under_way) {
            assert!(!self.has_finished(), "it has finished, and has written nothing");
            self.crash_further_on();
        }
    }

    /// Kills each run at its first commit, until the job has finished. Returns how far each got.
    pub fn crash_to_the_end(&self) -> BTreeSet<u64> {
        let mut reached = BTreeSet::new();
        while !self.has_finished() {
            self.crash_further_on();
            reached.insert(self.records_read());
        }
        self.resume("").succeed();
        reached
    }

    fn has_finished(&self) -> bool {
        self.newest().is_some_and(|newest| newest.occasion == Occasion::Finished)
    }

    pub fn newest(&self) -> Option<Manifest> {
        Store::open(self.path("state").to_str().unwrap()).ok()?.newest().unwrap()
    }

    pub fn records_read(&self) -> u64 {
        self.newest().as_ref().map_or(0, records_read)
    }

    /// Waits for a running job to commit more than it has now.
    pub fn wait_for_progress(&self) {
        let before = self.records_read();
        wait_until("a checkpoint", || self.records_read() > before);
    }

    /// No line is out that an undisturbed run would not have written there.
    #[track_caller]
    pub fn assert_nothing_wrong_is_out(&self) {
        for (name, expected) in OUTPUTS.iter().zip(&self.expected) {
            let written = std::fs::read(self.path(name)).unwrap_or_default();
            assert!(
                expected.as_bytes().starts_with(&written),
                "the {name} so far is not an undisturbed run's"
            );
        }
    }

    #[track_caller]
    pub fn assert_as_if_undisturbed(&self) {
        for (name, expected) in OUTPUTS.iter().zip(&self.expected) {
            assert!(self.read(name) == *expected, "the {name} is not an undisturbed run's");
        }
    }
}

pub fn records_read(manifest: &Manifest) -> u64 {
    marked(manifest, "/counts/read").sum()
}

/// A number from each source or sink that has it.
fn marked(manifest: &Manifest, pointer: &str) -> impl Iterator<Item = u64> {
    let marks = manifest.parts.values().flat_map(|part| part.marks());
    marks.filter_map(move |mark| mark.pointer(pointer)?.as_u64())
}

#[track_caller]
pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Kills runs at their first commit until something has happened. That commit may come before a run has done any work, so each
/// gets longer than the last, by a flag.
#[track_caller]
pub fn crash_until(run: impl Fn(&str) -> Run, has_happened: impl Fn() -> bool) {
    let mut intervals = (0..13).map(|attempt| 10 << attempt);
    while !has_happened() {
        let millis = intervals.next().expect("runs to make progress");
        run(&format!("--checkpoint-every {millis}ms")).crash_at("committed:1");
    }
}

/// A command that has yet to start.
pub struct Run(pub Command);

impl Run {
    pub fn start(mut self) -> Process {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let logs = ["stdout", "stderr"].map(|name| {
            self.0
                .get_current_dir()
                .unwrap()
                .join(format!("{name}-{}", STARTED.fetch_add(1, Ordering::Relaxed)))
        });
        let [stdout, stderr] = logs.each_ref().map(|log| File::create(log).unwrap());
        Process { child: self.0.stdout(stdout).stderr(stderr).spawn().unwrap(), logs }
    }

    pub fn finish(self) -> Ran {
        self.start().finish()
    }

    #[track_caller]
    pub fn succeed(self) -> Ran {
        self.start().succeed()
    }

    pub fn crashing_at(mut self, step: &str) -> Self {
        self.0.env("TIDEWHEEL_CRASH_AT", step);
        self
    }

    /// Has the process send itself SIGKILL at a step of a commit.
    #[track_caller]
    pub fn crash_at(self, step: &str) {
        self.crashing_at(step).finish().assert_fails(KILLED, &[]);
    }
}

/// Stands for the exit code of a process that SIGKILL ended.
pub const KILLED: i32 = -9;

/// A running command. It is killed when this is dropped.
pub struct Process {
    child: Child,
    logs: [std::path::PathBuf; 2],
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.logs[1]).unwrap()
    }

    pub fn finish(mut self) -> Ran {
        wait_until("the process to end", || self.has_ended());
        let (status, stderr) = (self.child.wait().unwrap(), self.stderr());
        assert!(!stderr.contains("panicked"), "{stderr}");
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Ran { code, stdout: std::fs::read_to_string(&self.logs[0]).unwrap(), stderr }
    }

    #[track_caller]
    pub fn succeed(self) -> Ran {
        let ran = self.finish();
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran
    }

    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.finish()
    }

    /// The processes that `--processes` has started.
    pub fn members(&self) -> Vec<u32> {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id()));
        children.unwrap_or_default().split_whitespace().map(|id| id.parse().unwrap()).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub fn signal(id: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success());
}
