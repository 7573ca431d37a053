//! One file of an archive, and how its rows are read.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use tidewheel_dataflow::{Error, EventTime, Objects, Result, Span, stable_hash};

use super::checksums::{Footer, get_chunk_range, parse_footer};
use super::{SUBJECT, Stretches};

/// How much of the end of a file is read at first. Most footers are shorter.
const TAIL_BYTES: u64 = 64 << 10;

pub(super) fn folder_of(day: EventTime) -> String {
    format!("date={:.10}", day.to_string())
}

pub(super) fn day_of(folder: &str) -> Option<EventTime> {
    format!("{}T00:00:00Z", folder.strip_prefix("date=")?).parse::<jiff::Timestamp>().ok().map(Into::into)
}

pub(super) fn name_of(batch: u64, (first, last): (EventTime, EventTime), rows: u64) -> String {
    format!("{batch:013}_{}_{}_{rows}.parquet", first.millis(), last.millis())
}

/// A file of an [`Archive`](super::Archive).
#[derive(Clone)]
#[non_exhaustive]
pub struct File {
    objects: Objects,
    pub(super) path: String,
    /// Its bytes.
    pub size: u64,
    /// The batch that it is of. Later ones have higher numbers.
    pub batch: u64,
    /// The time of its earliest row.
    pub first: EventTime,
    /// The time of its latest.
    pub last: EventTime,
    /// How many it has.
    pub rows: u64,
}

impl File {
    pub(super) fn named(objects: &Objects, folder: &str, name: &str, size: u64) -> Option<Self> {
        let numbers: Vec<i64> =
            name.strip_suffix(".parquet")?.split('_').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [batch, first, last, rows] = numbers[..] else { return None };
        let ([first, last], path) = ([first, last].map(EventTime::from_millis), format!("{folder}/{name}"));
        Some(Self {
            objects: objects.clone(),
            path,
            size,
            batch: batch as u64,
            first,
            last,
            rows: rows as u64,
        })
    }

    /// A file on disk, if its name is that of an archive's.
    pub fn at(path: &std::path::Path) -> Option<Result<Self>> {
        let (path, name) = (std::path::absolute(path).ok()?, path.file_name()?.to_str()?);
        let size =
            path.metadata().ok().filter(|_| name.ends_with(".parquet") && name.find('_') == Some(13))?.len();
        let objects = Objects::open(SUBJECT, path.parent()?.to_str()?);
        objects.map(|objects| Self::named(&objects, "", name, size)).transpose()
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::Damaged {
            path: format!("{}/{}", self.objects.location(), self.path.trim_start_matches('/')),
            cause: cause.to_string(),
            remedy: "Nothing of it was used. Put a good copy back".into(),
        }
    }

    fn bytes(&self, range: std::ops::Range<u64>) -> Result<Bytes> {
        self.objects.get_range(&self.path, range)?.ok_or_else(|| self.damaged("it is missing"))
    }

    fn read_footer(&self) -> Result<(ArrowReaderMetadata, Arc<[u32]>)> {
        let mut length = TAIL_BYTES.min(self.size);
        loop {
            let tail = if length == 0 { Bytes::new() } else { self.bytes(self.size - length..self.size)? };
            match parse_footer(&tail, self.size).map_err(|cause| self.damaged(cause))? {
                Footer::Incomplete(needed) if needed as u64 > length => length = needed as u64,
                Footer::Incomplete(_) => return Err(self.damaged("it is truncated")),
                Footer::Verified(metadata, checksums) => {
                    let metadata =
                        ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new());
                    return Ok((metadata.map_err(|cause| self.damaged(cause))?, checksums.into()));
                }
            }
        }
    }

    /// Its groups of rows that may have some of `times`, yet to be fetched.
    pub fn row_groups(&self, times: &Stretches) -> Result<Vec<RowGroup>> {
        let (file, (metadata, checksums)) = (Arc::new(self.clone()), self.read_footer()?);
        let group = |index| RowGroup {
            file: Arc::clone(&file),
            metadata: metadata.clone(),
            checksums: Arc::clone(&checksums),
            index,
            bytes: Piece::default(),
        };
        Ok((0..metadata.metadata().num_row_groups()).map(group).filter(|group| group.meets(times)).collect())
    }

    /// Reads all of it, and fails if it is damaged.
    pub fn verify(&self) -> Result<()> {
        self.row_groups(&Stretches::all())?
            .into_iter()
            .try_for_each(|group| group.fetch(RowGroup::WHOLE).map(drop))
    }

    /// What tells some files from any others.
    pub fn hash(files: &[Self]) -> u64 {
        stable_hash(&Vec::from_iter(files.iter().map(|file| (file.batch, file.first, file.rows, file.size))))
    }

    /// The times at which some files may have rows.
    pub fn times(files: &[Self]) -> Stretches {
        files.iter().map(|file| file.first..file.last + Span::MILLISECOND).collect()
    }

    /// Those that may have rows at some of `times`.
    pub fn meeting(files: &[Self], times: &Stretches) -> Vec<Self> {
        files.iter().filter(|file| times.meet(file.first, file.last)).cloned().collect()
    }
}

/// Some consecutive rows of a [`File`].
pub struct RowGroup {
    file: Arc<File>,
    metadata: ArrowReaderMetadata,
    /// Of all column chunks of the file. A file of format 1 has none.
    checksums: Arc<[u32]>,
    index: usize,
    bytes: Piece,
}

impl RowGroup {
    /// Stands for all columns.
    pub const WHOLE: usize = usize::MAX;

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.metadata.metadata().row_group(self.index).num_rows() as usize
    }

    /// Whether it may have rows at some of `times`.
    pub fn meets(&self, times: &Stretches) -> bool {
        let first = self.metadata.metadata().row_group(self.index).columns().first();
        let Some(Statistics::Int64(range)) = first.and_then(|column| column.statistics()) else {
            return true;
        };
        let bound = |millis: Option<&i64>, or| millis.copied().map_or(or, EventTime::from_millis);
        times.meet(bound(range.min_opt(), EventTime::MIN), bound(range.max_opt(), EventTime::MAX))
    }

    /// Reads the bytes of its first `columns`, and verifies their checksums.
    pub fn fetch(mut self, columns: usize) -> Result<Self> {
        let (metadata, index) = (self.metadata.metadata(), self.index);
        let column_count = metadata.row_group(index).num_columns();
        let ranges = (0..columns.min(column_count)).map(|column| get_chunk_range(metadata, index, column));
        let (start, end) = ranges
            .clone()
            .fold((u64::MAX, 0), |(start, end), range| (start.min(range.start), end.max(range.end)));
        let bytes = self.file.bytes(start..end)?;
        for (range, checksum) in ranges.zip(self.checksums.iter().skip(index * column_count)) {
            let chunk = bytes.get((range.start - start) as usize..(range.end - start) as usize);
            if chunk.map(crc32fast::hash) != Some(*checksum) {
                return Err(self
                    .file
                    .damaged(format_args!("the column chunk at byte {} fails its checksum", range.start)));
            }
        }
        self.bytes = Piece(start, bytes);
        Ok(self)
    }

    /// Decodes its first `columns`, which have been fetched, and gives them to `read`. If that gives nothing, they are
    /// not what the file should have.
    pub fn read<R>(&self, columns: usize, read: impl FnOnce(&RecordBatch) -> Option<R>) -> Result<R> {
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone());
        let schema = builder.parquet_schema();
        let wanted = ProjectionMask::leaves(schema, 0..columns.min(schema.num_columns()));
        let reader = builder
            .with_row_groups(vec![self.index])
            .with_projection(wanted)
            .with_batch_size(self.rows())
            .build();
        let batch = reader
            .map_err(|it| self.file.damaged(it))?
            .next()
            .transpose()
            .map_err(|it| self.file.damaged(it))?;
        let batch = batch.filter(|batch| batch.num_rows() == self.rows());
        batch
            .as_ref()
            .and_then(read)
            .ok_or_else(|| self.file.damaged("its columns are not those of this archive"))
    }
}

/// Bytes of a file, beside where they start.
#[derive(Clone, Default)]
struct Piece(u64, Bytes);

impl Length for Piece {
    fn len(&self) -> u64 {
        self.0 + self.1.len() as u64
    }
}

impl ChunkReader for Piece {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.1.get_bytes(
            start.checked_sub(self.0).ok_or(ParquetError::EOF("a page is out of place".into()))?,
            length,
        )
    }
}
