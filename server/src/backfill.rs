//! History that a new job takes in before it goes live.
//!
//! It all arrives at one tick, just before the start, and so in any order. What is in open panes is counted as
//! live records are. The rest is late: it goes to the archive, and the first reconciliation counts it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tidewheel_connectors::archive::Archive;
use tidewheel_connectors::by_schema;
use tidewheel_connectors::log::Log;
use tidewheel_dataflow::checkpoint::{Manifest, Store};
use tidewheel_dataflow::source::{AllAtOnce, Counts, Partition, Source};
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result, Span};
use tidewheel_leaderboard::{Recorded, RecordedPartition, ViewSchema};

use crate::archives::{End, SESSION_KEY};
use crate::{Input, Options};

/// The name of the operator that reads it.
pub const SOURCE: &str = "backfill";
/// The setting that says which history a job has had.
const SETTING: &str = "--backfill";
const NONE: &str = "not given";
/// A file in the state, which says that the boards have all of it.
pub const DONE: &str = "backfilled";

/// What a job's checkpoints say of its history. It need not be named again once it has been read.
pub fn setting(paths: &[PathBuf], newest: Option<&Manifest>) -> Result<(&'static str, String)> {
    let newest = newest.filter(|newest| !newest.parts.is_empty());
    let before = newest.map(|newest| newest.settings.get(SETTING).map_or(NONE, String::as_str));
    let names: Vec<_> =
        paths.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
    let now = match names.len() {
        0 if newest.is_some_and(is_unread) => {
            return Err(Error::Plan(
                "this job has not read all of its history; give the same --backfill again".into(),
            ));
        }
        0 => before.unwrap_or(NONE).into(),
        _ if before == Some(NONE) => {
            return Err(Error::Plan(
                "--backfill is for a new job, and this one has begun; give it a new --state".into(),
            ));
        }
        1..=5 => names.join(" "),
        count => format!("{count} inputs, from {} to {}", names[0], names[count - 1]),
    };
    Ok((SETTING, now))
}

/// Whether a checkpoint is of a job that was given a history.
pub fn is_set(manifest: &Manifest) -> bool {
    manifest.settings.get(SETTING).is_some_and(|value| value != NONE)
}

pub fn has_one(options: &Options, newest: Option<&Manifest>) -> bool {
    setting(&options.backfill, newest).is_ok_and(|(_, value)| value != NONE)
}

/// Whether a job that has a history has yet to read some of it.
pub fn is_unread(newest: &Manifest) -> bool {
    newest.parts.is_empty()
        || newest.parts.values().any(|part| part.operator == SOURCE) && !newest.has_read_all(SOURCE)
}

#[derive(Clone)]
pub struct Backfill {
    recorded: Recorded,
    /// Where the live input starts, in those of its partitions for which an archive says.
    pub starts: BTreeMap<usize, Value>,
}

impl Backfill {
    /// Fails if the history cannot be read.
    pub fn open(options: &Options, store: &Store, log: Option<&Log>) -> Result<Self> {
        if options
            .backfill
            .iter()
            .any(|path| path == "-" || path.exists() && !path.is_file() && !path.is_dir())
        {
            return Err(Error::Plan(
                "--backfill cannot read a pipe, which would be gone after a crash; save it to a file".into(),
            ));
        }
        let (mut recorded, mut starts) =
            (Recorded::find(&options.backfill, options.reading.clone())?, BTreeMap::new());
        options.settings.fields.check_starts(&recorded.open(&ViewSchema::live(&options.settings))?.0)?;
        for (archive, files) in &mut recorded.archives {
            let Some(archive) = archive else { continue };
            adopt_session_key(Path::new(archive.location()), store)?;
            let end =
                archive.end().map(|(batch, end)| serde_json::from_value::<End>(end).map(|end| (batch, end)));
            match end.transpose().map_err(Error::connector)? {
                Some((batch, end)) if is_same_input(&end, options, log) => {
                    tracing::info!(
                        "{} goes on where the archive in {} ends",
                        options.input,
                        archive.location()
                    );
                    files.retain(|file| file.batch <= batch);
                    starts = end.bookmarks;
                }
                end if options.seat.0 == 0 => check_has_all(archive, end.map(|(_, end)| end), options)?,
                _ => {}
            }
        }
        Ok(Self { recorded, starts })
    }

    pub fn source(
        &self,
        schema: ViewSchema,
        watermark: EventTime,
    ) -> impl Source<Partition = AllAtOnce<RecordedPartition>> + use<> {
        let recorded = self.recorded.clone();
        Opening(move || {
            Ok(recorded.open(&schema)?.1.into_iter().map(|it| AllAtOnce::new(it, Some(watermark))).collect())
        })
    }
}

/// Logs what became of the records, unless a restart has dropped their source.
pub fn report(store: &Store) {
    let counts = store.newest().ok().flatten().and_then(|newest| newest.source_counts(SOURCE).ok());
    if let Some(Counts { read: read @ 1.., invalid, future, first_invalid, .. }) = counts {
        tracing::info!(read, invalid, future, "the history has been read");
        first_invalid.inspect(|first| tracing::warn!("the first invalid record of the history is {first}"));
    }
}

/// Fails if the log beside an archive has views that the archive lacks, and that this job is not going to read.
fn check_has_all(archive: &Archive, end: Option<End>, options: &Options) -> Result<()> {
    let (location, place) = (archive.location(), end.and_then(|mut end| end.bookmarks.remove(&0)));
    let (log, place) = (Path::new(location).join("../log"), place.as_ref().map(Bookmark::new).transpose()?);
    let is_own =
        matches!(&options.input, Input::Log(own, _) if own.canonicalize().ok() == log.canonicalize().ok());
    match Log::has_more(&log, place.as_ref()) {
        Some(true) if !is_own => Err(Error::Input(format!(
            "the job that wrote {location} has acknowledged views that are not in there yet. Stop it with SIGTERM, \
             after starting it again if it was killed. Or give this job its log, with --log {}",
            log.canonicalize().unwrap_or(log).display()
        ))),
        None if !archive.is_closed() => {
            tracing::warn!(
                "the job that wrote {location} was not stopped, and what it has had since is not in there"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

/// With the key of the job that wrote an archive, a session is the same before and after.
fn adopt_session_key(archive: &Path, store: &Store) -> Result<()> {
    let state = archive.canonicalize().ok().and_then(|archive| Store::open(archive.parent()?.to_str()?).ok());
    let key = state.and_then(|state| state.known_secret(SESSION_KEY).ok().flatten());
    if key.is_none() && store.known_secret(SESSION_KEY)?.is_none() {
        tracing::warn!(
            "without secrets/{SESSION_KEY} of the job that wrote {}, a reload across the switch counts again",
            archive.display()
        );
    }
    key.map_or(Ok(()), |key| store.secret_or(SESSION_KEY, key).map(drop))
}

fn is_same_input(end: &End, options: &Options, log: Option<&Log>) -> bool {
    let has_place = |log: &Log| {
        let mut reader = log.source(by_schema(ViewSchema::live(&options.settings)), Span::ZERO).remove(0);
        end.bookmarks
            .get(&0)
            .is_some_and(|place| Bookmark::new(place).and_then(|it| reader.resume(Some(it))).is_ok())
    };
    match &options.input {
        input if input.to_string() != end.input => false,
        Input::Log(..) => log.is_some_and(has_place),
        #[cfg(feature = "kafka")]
        input => input.brokers().iter().any(|broker| end.brokers.contains(broker)),
    }
}

/// Starts a source at some bookmarks, unless a checkpoint has others.
pub fn starting_at<S: Source>(
    source: S,
    starts: BTreeMap<usize, Value>,
) -> impl Source<Partition = S::Partition> {
    Opening(move || {
        let mut partitions = source.open()?;
        for (number, partition) in partitions.iter_mut().enumerate() {
            starts.get(&number).map_or(Ok(()), |place| partition.resume(Some(Bookmark::new(place)?)))?;
        }
        Ok(partitions)
    })
}

struct Opening<F>(F);

impl<P: Partition, F: FnOnce() -> Result<Vec<P>> + 'static> Source for Opening<F> {
    type Partition = P;

    fn open(self) -> Result<Vec<P>> {
        self.0()
    }
}
