//! A Parquet file as a sink. It cannot be appended to, so the records wait in a file of JSON Lines until the run has finished.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::Schema;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::checkpoint::sync_name;
use tidewheel_dataflow::{Bookmark, Error, Result, Resume, Sink};

use super::columns_of_json::{Shape, to_marked_json};
use crate::files::{Lines, lines};

const GROUP_BYTES: usize = 32 << 20;
const BATCH_ROWS: usize = 64;

/// Writes each record, which must be a struct, as a row of the Parquet file at `path`. The file appears when the run has finished.
///
/// The columns are those of the records as JSON. Columns of [`EventTime`](tidewheel_dataflow::EventTime)s and of
/// [`Decimal`](tidewheel_dataflow::Decimal)s have Parquet's types for those.
///
/// ```
/// # use tidewheel::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("sales.parquet");
/// #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Sale {
///     items: Vec<String>,
///     at: EventTime,
/// }
///
/// let sale = Sale { items: vec!["007".into()], at: EventTime::from_millis(1500) };
/// let pipeline = Pipeline::new(Span::seconds(1));
/// pipeline.read(in_memory([vec![sale.clone()]])).without_event_time().fail_on_rejects().write(files::parquet(&path));
/// pipeline.run(1)?;
///
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let sales = pipeline.read(files::records::<Sale>([&path])).without_event_time().fail_on_rejects().collect();
/// pipeline.run(1)?;
/// assert_eq!(sales.take(), [sale]);
/// # Ok::<(), Error>(())
/// ```
pub fn parquet<T: Serialize>(path: impl AsRef<Path>) -> ParquetFile<T> {
    ParquetFile::new(path.as_ref(), to_marked_json, None)
}

/// As [`parquet`](fn@parquet), for lines that are JSON already. The columns are those of `example`, which has no nulls and no empty lists.
pub fn parquet_of_json(path: impl AsRef<Path>, example: &str) -> ParquetFile<String> {
    ParquetFile::new(path.as_ref(), |line| Ok(line.clone()), Some(example.into()))
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().display()))
}

/// The sink of [`parquet`](fn@parquet).
pub struct ParquetFile<T> {
    json: fn(&T) -> Result<String>,
    path: PathBuf,
    waiting: PathBuf,
    lines: Lines,
    example: Option<String>,
    keeps_old: Option<Box<dyn Fn() -> bool + Send>>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsaved,
    /// Without checkpoints, nothing will go on with the waiting records.
    OpenUnsaved,
    Checkpointed,
    Finished,
}

/// A bookmark of a finished file. Any other is that of the waiting records.
#[derive(Serialize, Deserialize)]
struct Finished {
    parquet_bytes: u64,
}

impl<T> ParquetFile<T> {
    fn new(path: &Path, json: fn(&T) -> Result<String>, example: Option<String>) -> Self {
        let waiting = beside(path, "rows");
        Self {
            lines: lines(&waiting),
            path: path.into(),
            waiting,
            json,
            example,
            keeps_old: None,
            stage: Stage::Unsaved,
        }
    }

    /// As [`Lines::keeping_old_if`].
    pub fn keeping_old_if(mut self, keeps_old: impl Fn() -> bool + Send + 'static) -> Self {
        self.keeps_old = Some(Box::new(keeps_old));
        self
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::Write { name: self.path.display().to_string(), cause }
    }

    fn convert(&self) -> io::Result<()> {
        let (mut shape, waiting) = (Shape::default(), || File::open(&self.waiting).map(BufReader::new));
        let mut meet = |line: &str| match shape.deserialize(&mut serde_json::Deserializer::from_str(line)) {
            _ if !line.starts_with('{') => Err(io::Error::other("a row of Parquet must be a struct")),
            met => met.map_err(|problem| io::Error::other(format!("Parquet has no column for {problem}"))),
        };
        match &self.example {
            Some(example) => meet(example)?,
            None => io::BufRead::lines(waiting()?).try_for_each(|line| meet(&line?))?,
        }
        let (schema, new) = (Arc::new(Schema::new(shape.fields())), beside(&self.path, "new"));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(File::create(&new)?, Arc::clone(&schema), Some(properties))?;
        for batch in arrow_json::ReaderBuilder::new(schema)
            .with_batch_size(BATCH_ROWS)
            .build(waiting()?)
            .map_err(io::Error::other)?
        {
            writer.write(&batch.map_err(io::Error::other)?)?;
            if writer.memory_size() > GROUP_BYTES {
                writer.flush()?;
            }
        }
        writer.into_inner()?.sync_all()?;
        std::fs::rename(new, &self.path)?;
        sync_name(&self.path)
    }

    fn finish(&mut self) -> Result<()> {
        if self.stage != Stage::Finished && !self.keeps_old.as_ref().is_some_and(|keeps_old| keeps_old()) {
            self.lines.flush()?;
            self.convert().map_err(|cause| self.failed(cause))?;
        }
        Ok(())
    }

    fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }
}

impl<T: 'static> Sink<T> for ParquetFile<T> {
    fn identity(&self) -> Option<String> {
        self.path.file_name().map(|name| name.display().to_string())
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.stage = Stage::Checkpointed;
        let finished = |bookmark: &Bookmark| bookmark.read::<Finished>().ok();
        match &from {
            Resume::From(bookmark) if let Some(Finished { parquet_bytes }) = finished(bookmark) => {
                self.stage = Stage::Finished;
                let other = "it is not the file that this job has finished. Put that back, or give this job a state of its own";
                if self.size() == parquet_bytes { Ok(()) } else { Err(self.failed(io::Error::other(other))) }
            }
            Resume::Savepoint(bookmark)
                if finished(bookmark).is_some() || !self.waiting.exists() && self.path.exists() =>
            {
                Err(Error::Plan(format!(
                    "{} is finished, and Parquet cannot be appended to; name another file",
                    self.path.display()
                )))
            }
            // No reader has seen the waiting rows, so an upgrade may replace them.
            Resume::From(bookmark) => {
                self.lines.resume(Resume::From(Bookmark::new(&bookmark.read::<serde_json::Value>()?)?))
            }
            _ => self.lines.resume(from),
        }
    }

    fn open(&mut self) -> Result<()> {
        if self.path == Path::new("-") || self.path.exists() && !self.path.is_file() {
            return Err(Error::Plan(
                "Parquet is written to a regular file; name one, as in --output FILE".into(),
            ));
        } else if self.stage != Stage::Finished {
            self.lines.open().map_err(|error| {
                if let Error::Write { cause, .. } = error { self.failed(cause) } else { error }
            })?;
        }
        self.stage = if self.stage == Stage::Unsaved { Stage::OpenUnsaved } else { self.stage };
        Ok(())
    }

    fn write(&mut self, record: T) -> Result<()> {
        self.lines.write_line(&(self.json)(&record)?)
    }

    fn text_of(&self) -> Option<fn(&T) -> Result<String>> {
        Some(self.json)
    }

    fn write_text(&mut self, line: String) -> Result<()> {
        self.lines.write_line(&line)
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        if is_finished { self.finish().map(|()| self.stage = Stage::Finished) } else { Ok(()) }
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        if self.stage != Stage::Finished {
            return self.lines.bookmark();
        }
        let waiting = self.waiting.clone();
        Ok(Bookmark::new(&Finished { parquet_bytes: self.size() })?
            .then(move || std::fs::remove_file(waiting).or(Ok(()))))
    }

    fn close(&mut self) -> Result<()> {
        self.finish()
    }
}

impl<T> Drop for ParquetFile<T> {
    fn drop(&mut self) {
        if self.stage == Stage::OpenUnsaved {
            std::fs::remove_file(&self.waiting).ok();
        }
    }
}
