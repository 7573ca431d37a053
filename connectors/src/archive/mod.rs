//! A stream's rows as Parquet files, partitioned by day, each row exactly once.
//!
//! | under the archive's location | what |
//! | --- | --- |
//! | `date=DAY/BATCH_FIRST_LAST_ROWS.parquet` | rows of one UTC day, with the first and last of their times. It never changes |
//! | `_tidewheel.json` | the format, the job that writes it, and how far that has come. `_tidewheel.copy.json` is the same |
//! | `_set-aside/` | files from after a savepoint that the job was set back to, and whose rows it reads again |
//!
//! Workers encode rows as they come, and checkpoints keep the pieces. Now and then those are joined into files.

mod checksums;
mod encoding;
mod file;
mod marker;
mod partition;
mod preparation;
mod publishing;
mod sink;
mod stretches;
mod summaries;

use std::sync::Arc;

pub use arrow_array;
use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tidewheel_dataflow::{Data, Error, EventTime, Objects, Result, Row, Span, Tick};

pub use file::{File, RowGroup};
use marker::Marker;
pub use partition::{ArchiveChunk, ArchivePartition};
pub use sink::{Archiving, Flush, Writing};
pub use stretches::Stretches;
pub use summaries::Summarising;

const DAY: Span = Span::days(1);
const SUBJECT: &str = "the archive";

/// How records become columns.
pub trait Table: Send + Sync + 'static {
    /// What it holds.
    type Record: Data;

    /// The columns of some rows that arrived at `tick`, when the panes before `open_from` were closed. The first
    /// column must be their times, as from [`time_column`].
    fn columns(&self, rows: &[Row<Self::Record>], tick: Tick, open_from: EventTime) -> RecordBatch;

    /// How to compress a column.
    fn packing(&self, _column: &str) -> Packing {
        Packing::Repeating
    }

    /// What becomes of a row. Panes before `open_from` are closed for it.
    fn fate(&self, row: &Row<Self::Record>, open_from: EventTime) -> Fate {
        if row.time < open_from { Fate::Touches } else { Fate::Kept }
    }
}

/// What a column's values are like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Few of them differ.
    Repeating,
    /// Numbers that are each close to the one before.
    Rising,
    /// Texts of which many differ, though they may start alike.
    Varied,
    /// They have nothing in common.
    Random,
}

/// What becomes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is archived.
    Kept,
    /// It is archived, and its pane is noted for [`Archiving::claim`].
    Touches,
    /// It is left out.
    Dropped,
}

/// The times of some rows, as a column.
pub fn time_column(times: impl IntoIterator<Item = EventTime>) -> arrow_array::ArrayRef {
    let millis = times.into_iter().map(EventTime::millis);
    Arc::new(arrow_array::TimestampMillisecondArray::from_iter_values(millis).with_timezone("UTC"))
}

fn has_days(objects: &Objects) -> Result<bool> {
    Ok(objects.folders()?.iter().any(|folder| file::day_of(folder).is_some()))
}

/// An archive in a directory or at `s3://BUCKET/PREFIX`. Clones share it.
#[derive(Clone)]
pub struct Archive {
    objects: Objects,
    /// As it was last read or written. No one holds it while waiting for the store.
    marker: Arc<Mutex<Marker>>,
    turn_to_write: Arc<Mutex<()>>,
    /// Whether a sink without a checkpoint continues after [`Archive::end`].
    adopts_files: bool,
}

impl Archive {
    fn new(objects: Objects, marker: Marker) -> Self {
        Self {
            objects,
            marker: Arc::new(Mutex::new(marker)),
            turn_to_write: Arc::default(),
            adopts_files: false,
        }
    }

    /// Opens an archive to read it, if there is one. On S3, there must be.
    pub fn open(location: &str) -> Result<Option<Self>> {
        let objects = Objects::open(SUBJECT, location)?;
        let marker = match Marker::read(&objects)? {
            Some(marker) => marker,
            None if has_days(&objects)? => Marker::of(""),
            None if objects.directory().is_some() => return Ok(None),
            None => return Err(Error::Input(format!("there is no archive in {location}"))),
        };
        Ok(Some(Self::new(objects, marker)))
    }

    /// Opens the archive of a job, which goes by an id of its own. It is made when the job first writes. If its
    /// storage is unavailable, the job's sink reads the marker later.
    pub fn of_job(location: &str, job: &str) -> Result<Self> {
        let archive = Self::new(Objects::create(SUBJECT, location)?, Marker::of(job));
        match archive.load_marker() {
            Ok(()) | Err(Error::Storage(_)) => Ok(archive),
            Err(error) => Err(error),
        }
    }

    /// Fails if the stored marker is of another job.
    fn load_marker(&self) -> Result<()> {
        let (_turn, job) = (self.turn_to_write.lock(), self.marker.lock().job.clone());
        let marker = match Marker::read(&self.objects)? {
            Some(marker) if marker.job == job => marker,
            None if !has_days(&self.objects)? => Marker::of(&job),
            _ => {
                return Err(Error::State(format!(
                    "the archive in {} is of another job; give this one an archive of its own",
                    self.location()
                )));
            }
        };
        *self.marker.lock() = marker;
        Ok(())
    }

    /// For a job whose state is rebuilt from this archive. A sink that has no checkpoint then keeps the files up to
    /// [`Archive::end`], and reports all their panes as [touched](Archiving::touched).
    pub fn adopt_files(self) -> Self {
        Self { adopts_files: true, ..self }
    }

    /// Deletes the files and the marker of the archive at `location`, even if they are damaged.
    pub fn delete(location: &str) -> Result<()> {
        let objects = Objects::create(SUBJECT, location)?;
        for directory in objects.folders()? {
            let files = objects.files(&directory)?.into_iter();
            objects.delete(files.map(|(name, _)| format!("{directory}/{name}")))?;
            objects.directory().inspect(|root| _ = std::fs::remove_dir(root.join(directory)));
        }
        Marker::delete(&objects)
    }

    /// Where it is, as it was given.
    pub fn location(&self) -> &str {
        self.objects.location()
    }

    /// The time from which on it has all rows.
    pub fn complete_from(&self) -> EventTime {
        EventTime::from_millis(self.marker.lock().complete_from)
    }

    /// A batch, and what its job said of the checkpoint that had archived just the batches up to it.
    pub fn end(&self) -> Option<(u64, serde_json::Value)> {
        self.marker.lock().end.clone()
    }

    /// The files that may have rows at some of `times`, by day and then as they were written.
    pub fn files(&self, times: &Stretches) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for folder in self.objects.folders()? {
            if file::day_of(&folder).is_some_and(|day| times.meet(day, day + DAY - Span::MILLISECOND)) {
                files.extend(File::meeting(&self.files_in(&folder)?, times));
            }
        }
        Ok(files)
    }

    /// Whether its job was stopped, or has finished, with all its rows in here.
    pub fn is_closed(&self) -> bool {
        self.marker.lock().is_closed
    }

    /// Fails if a day among `times` lacks files that were written, so that no one takes the rest for all.
    pub fn check_whole(&self, times: &Stretches) -> Result<()> {
        let (written, days) = (self.marker.lock().rows.clone(), times.rounded_out(DAY));
        let mut found = std::collections::BTreeMap::<_, u64>::new();
        self.files(&days)?
            .iter()
            .for_each(|file| *found.entry(file.first.floor(DAY)).or_default() += file.rows);
        for (day, rows) in written.into_iter().map(|(day, rows)| (EventTime::from_millis(day), rows)) {
            let found = found.get(&day).copied().unwrap_or(0);
            if days.contains(day) && day >= self.complete_from() && found < rows {
                let (location, day) = (self.location(), day.to_string());
                return Err(Error::State(format!(
                    "the archive in {location} has only {found} of the {rows} rows of {day:.10}; put its files back"
                )));
            }
        }
        Ok(())
    }

    /// Deletes the files whose rows are all before a time.
    pub fn forget_before(&self, time: EventTime) -> Result<()> {
        let mut old = self.files(&(EventTime::MIN..time).into())?;
        old.retain(|file| file.last < time);
        let Some(last) = old.iter().map(|file| file.last).max() else { return Ok(()) };
        self.change_marker(|marker| marker.complete_from = marker.complete_from.max(last.millis() + 1))?;
        self.objects.delete(old.iter().map(|file| file.path.clone()))?;
        old.iter()
            .filter_map(|file| file.path.split_once('/'))
            .for_each(|(folder, _)| self.remove_if_empty(folder));
        self.forget_summaries_before(time)
    }

    fn files_in(&self, folder: &str) -> Result<Vec<File>> {
        let found = self.objects.files(folder)?.into_iter();
        Ok(found.filter_map(|(name, size)| File::named(&self.objects, folder, &name, size)).collect())
    }

    fn remove_if_empty(&self, folder: &str) {
        self.objects.directory().inspect(|root| _ = std::fs::remove_dir(root.join(folder)));
    }

    fn change_marker(&self, change: impl FnOnce(&mut Marker)) -> Result<()> {
        let _turn = self.turn_to_write.lock();
        let mut marker = self.marker.lock().clone();
        change(&mut marker);
        marker.write(&self.objects).map(|()| *self.marker.lock() = marker)
    }
}
