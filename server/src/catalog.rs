//! The videos' titles and categories, from a file that may change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use tidewheel_connectors::files::Files;
use tidewheel_connectors::{Schema, Value, is_same_name};
use tidewheel_dataflow::source::{Chunk, Decoded, Parsed, Partition};
use tidewheel_dataflow::{Error, Result, Text};
use tidewheel_leaderboard::Scope;
use unicode_normalization::UnicodeNormalization;

const LOOK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Catalog {
    /// Counts the reloads, so that answers from an older catalog are not used.
    pub edition: u64,
    /// Whether the file could not be read at the start, nor since.
    pub is_unreadable: bool,
    videos: HashMap<Text, Video>,
}

pub struct Video {
    pub title: Box<str>,
    pub category: Text,
}

/// The catalog as it is now.
pub type Current = Arc<ArcSwap<Catalog>>;

impl Catalog {
    pub fn get(&self, video: &Text) -> Option<&Video> {
        if self.videos.is_empty() { None } else { self.videos.get(&key_of(video.clone())) }
    }

    fn read(path: &Path, edition: u64) -> Result<Self> {
        let failed = |problem| Error::Input(format!("cannot read the catalog {}: {problem}", path.display()));
        if !path.metadata().map_err(|cause| failed(cause.to_string()))?.is_file() {
            return Err(failed("it is not a regular file".into()));
        }
        let (files, partitions) = Files::open(&[path.into()], Rows(COLUMNS.map(|name| Some(name.into()))))?;
        let (found, mut videos, mut lines) = (files.columns_found(), HashMap::new(), 0);
        if !COLUMNS[..2].iter().all(|column| found.iter().any(|name| is_same_name(name, column))) {
            return Err(failed(format!(
                "it needs the columns videoId and title, but has {:.200}",
                format!("{found:?}")
            )));
        }
        for mut partition in partitions {
            while let Poll::Ready(Some(chunk)) = partition.read(Waker::noop())? {
                let Decoded { records, positions, .. } = chunk.try_decode()?;
                for Parsed { position, record, .. } in records {
                    let (id, video) =
                        record.map_err(|problem| failed(format!("line {}: {problem}", lines + position)))?;
                    videos.insert(key_of(id), video);
                }
                lines += positions;
            }
        }
        Ok(Self { edition, is_unreadable: false, videos })
    }
}

/// A file that was saved on a Mac may have its accents as letters of their own.
fn key_of(video: Text) -> Text {
    if video.with_bytes(<[u8]>::is_ascii) {
        video
    } else {
        video.with_str(|id| Text::new(&id.nfc().collect::<String>()))
    }
}

const COLUMNS: [&str; 3] = ["videoId", "title", "category"];

struct Rows([Option<String>; 3]);

impl Schema for Rows {
    type Record = (Text, Video);

    fn columns(&self) -> &[Option<String>] {
        &self.0
    }

    fn is_required(&self, field: usize) -> bool {
        COLUMNS[field] != "category"
    }

    fn record(&self, values: &[Value<'_>]) -> Result<Self::Record, String> {
        let text = |field: usize| match values[field].normalized_text() {
            Ok(text) => Ok(text.unwrap_or_default().trim()),
            Err(expected) => Err(format!("{} is not {expected}", COLUMNS[field])),
        };
        let title = values[1].text().map_err(|expected| format!("title is not {expected}"))?;
        let video = Video {
            title: title.unwrap_or_default().trim().into(),
            category: Scope::of_record("", text(2)?).category,
        };
        Ok((Text::new(text(0)?), video))
    }
}

/// Reads the catalog, and again whenever the file has changed. A service that `is_resumed` starts without it if need be.
pub fn open(path: Option<&Path>, is_resumed: bool) -> Result<Current> {
    let Some(path) = path.map(PathBuf::from) else { return Ok(Current::default()) };
    let stamp = stamp_of(&path);
    let catalog = match Catalog::read(&path, 0) {
        Err(error) if is_resumed => {
            tracing::warn!("starting without a catalog, until the file changes: {error}");
            Catalog { is_unreadable: true, ..Catalog::default() }
        }
        catalog => catalog?,
    };
    let current = Arc::new(ArcSwap::from_pointee(catalog));
    let weak = Arc::downgrade(&current);
    std::thread::spawn(move || follow(&path, stamp, &weak));
    Ok(current)
}

fn stamp_of(path: &Path) -> Option<(u64, SystemTime)> {
    std::fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok()
}

fn follow(path: &Path, mut read: Option<(u64, SystemTime)>, current: &Weak<ArcSwap<Catalog>>) {
    let mut seen = read;
    while let Some(current) = current.upgrade() {
        // A file that is still being written differs from one look to the next.
        if std::mem::replace(&mut seen, stamp_of(path)) == seen && std::mem::replace(&mut read, seen) != seen
        {
            match Catalog::read(path, current.load().edition + 1) {
                Ok(catalog) => {
                    tracing::info!(videos = catalog.videos.len(), "reloaded the catalog");
                    current.store(Arc::new(catalog));
                }
                Err(error) => tracing::warn!("keeping the catalog as it was: {error}"),
            }
        }
        std::thread::sleep(LOOK);
    }
}
