//! A durable log of lines in a local folder, for records that a program takes in itself.
//!
//! Any thread appends, and one thread writes and syncs all that has gathered meanwhile. A pipeline
//! reads it as one live partition, and sees only what is synced.

mod frame;
mod reader;
mod segments;
mod sync_mark;
mod verification;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result, Span};

pub use reader::{Elsewhere, LogChunk, LogPartition};
pub use verification::OnDamage;

use crate::Layout;

/// How much of a log is kept. What a checkpoint has yet to read is never deleted.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// What has been read is deleted at this age.
    pub age: Duration,
    /// Or sooner, to stay within this many bytes. Once as many are unread, appends are refused.
    pub bytes: u64,
    /// Whether a pipeline reads it. If not, all counts as read.
    pub has_reader: bool,
}

/// Why lines were not appended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Too much is waiting. None of the lines was taken.
    Full,
    /// The disk or the broker failed.
    Failed(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Failed(cause) = self { cause } else { "too much is waiting to be counted" })
    }
}

/// An open log. Only one process can have it.
///
/// ```
/// use tidewheel::connectors::log::{Log, Retention};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let retention = Retention { age: std::time::Duration::from_secs(3600), bytes: 1 << 30, has_reader: true };
/// let log = Log::open(folder.path(), retention, None)?;
/// let (durable, wait) = std::sync::mpsc::channel();
/// log.append(b"1\n2\n".to_vec(), move |_, outcome| durable.send(outcome).unwrap());
/// assert!(wait.recv().unwrap().is_ok());
/// # Ok::<(), tidewheel::Error>(())
/// ```
pub struct Log {
    shared: Arc<Shared>,
    writer: Option<std::thread::JoinHandle<()>>,
}

type Done = Box<dyn FnOnce(&[u8], Result<EventTime, Refusal>) + Send>;

struct Shared {
    folder: PathBuf,
    /// Random, so that a checkpoint can tell its log from one made in its place.
    id: String,
    retention: Retention,
    state: Mutex<State>,
    has_work: Condvar,
}

/// Places count the bytes of all segments that there have ever been.
#[derive(Default)]
struct State {
    waiting: Vec<(Vec<u8>, Done)>,
    /// When each segment was last written to, by the place of its start.
    segments: BTreeMap<u64, Option<std::time::SystemTime>>,
    synced: u64,
    /// A committed checkpoint has read all before this place.
    released: u64,
    /// The time of receipt of what is being written.
    writing: Option<EventTime>,
    /// Never goes back, even if the machine's clock does.
    clock: Option<EventTime>,
    reader: Option<Waker>,
    is_closed: bool,
}

impl State {
    fn now(&mut self) -> EventTime {
        *self.clock.insert(EventTime::now().max(self.clock.unwrap_or(EventTime::MIN)))
    }
}

/// A reader's bookmark.
#[derive(Serialize, Deserialize)]
struct Place {
    log: String,
    read: u64,
    synced: u64,
    clock: EventTime,
}

impl Log {
    /// Opens or makes a log. `expected` is its reader's bookmark in the newest checkpoint, if there is
    /// one: a log that is missing, is another, or has less than it had then is refused and left as it is.
    pub fn open(folder: &Path, retention: Retention, expected: Option<&Bookmark>) -> Result<Self> {
        let expected = expected.map(Bookmark::read::<Place>).transpose()?;
        let opened = segments::open(folder, expected.as_ref())?;
        let state = State {
            released: expected
                .as_ref()
                .map_or(*opened.segments.keys().next().expect("one is open"), |it| it.read),
            synced: opened.tail.end(),
            clock: expected.map(|place| place.clock).max(opened.last_received),
            segments: opened.segments,
            ..State::default()
        };
        let (folder, has_work) = (folder.into(), Condvar::new());
        let shared =
            Arc::new(Shared { folder, id: opened.id, retention, state: Mutex::new(state), has_work });
        let (for_writer, tail, lock) = (Arc::clone(&shared), opened.tail, opened.lock);
        let writer = std::thread::Builder::new().name("log".into()).spawn(move || {
            writer::write_until_closed(&for_writer, tail);
            drop(lock);
        });
        Ok(Self { shared, writer: Some(writer.map_err(|cause| Error::Start(cause.to_string()))?) })
    }

    /// Whether the log in a folder, which may be in use, has lines after a reader's bookmark, or without one, any.
    /// There is no answer if there is no log, or the bookmark is not of a log.
    pub fn has_more(folder: &Path, read: Option<&Bookmark>) -> Option<bool> {
        let read = read.map_or(Ok(0), |bookmark| bookmark.read::<Place>().map(|place| place.read)).ok()?;
        let mut segments = segments::list(folder).ok().filter(|found| !found.is_empty())?.into_iter();
        Some(segments.any(|(start, file)| start + file.len() > read.max(start + segments::TITLE_BYTES)))
    }

    /// Appends whole lines, each with its line end. `done` gets them back, with their time of receipt, once they
    /// are durable. It must be quick.
    pub fn append(
        &self,
        lines: Vec<u8>,
        done: impl FnOnce(&[u8], Result<EventTime, Refusal>) + Send + 'static,
    ) {
        if self.shared.retention.has_reader && self.unread_bytes() >= self.shared.retention.bytes {
            return done(&lines, Err(Refusal::Full));
        }
        self.shared.state.lock().waiting.push((lines, Box::new(done)));
        self.shared.has_work.notify_one();
    }

    /// How many bytes no checkpoint is known to have read.
    pub fn unread_bytes(&self) -> u64 {
        let state = self.shared.state.lock();
        state.synced - state.released
    }

    /// The log as a source, whose clock trails the time of receipt by no more than `delay`.
    pub fn source<L: Layout>(&self, layout: L, delay: Span) -> Vec<LogPartition<L>> {
        vec![LogPartition::new(Arc::clone(&self.shared), layout, delay)]
    }

    /// What the other processes of a cluster read in place of [`Log::source`].
    pub fn elsewhere<L: Layout>(_layout: L, delay: Span) -> Vec<Elsewhere<L>> {
        vec![Elsewhere(delay, std::marker::PhantomData)]
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.has_work.notify_one();
        self.writer.take().and_then(|writer| writer.join().ok());
    }
}

#[cfg(test)]
mod tests;
