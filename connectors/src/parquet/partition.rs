//! A Parquet file as a partition.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::source::{Chunk, Decoded, Partition};
use tidewheel_dataflow::{Bookmark, Error, Result, stable_hash};

use super::json::{as_lines, row_as_json};
use crate::files::identity_of;
use crate::formats::{Detected, fields_of, respelled};
use crate::{ByRecord, Layout};

/// A chunk and its records should fit in a core's own cache.
const CHUNK_ROWS: usize = 2048;

/// A layout that also reads batches of rows.
pub trait ReadsParquet: Layout {
    /// The paths of the columns that it reads, with dots between the names of nested ones.
    #[doc(hidden)]
    fn wanted(&self, fields: &Fields) -> Result<Vec<String>, String>;

    #[doc(hidden)]
    fn decode_batch(&self, batch: &RecordBatch) -> Result<Decoded<Self::Record>, ArrowError>;
}

fn names_for<T: DeserializeOwned>(fields: &Fields) -> Result<Vec<String>, String> {
    respelled(&Vec::from_iter(fields.iter().map(|field| field.name().clone())), fields_of::<T>())
}

impl<T: DeserializeOwned + Send + 'static> ReadsParquet for ByRecord<Detected<T>> {
    fn wanted(&self, fields: &Fields) -> Result<Vec<String>, String> {
        let (names, own) = (names_for::<T>(fields)?, fields_of::<T>());
        let read =
            fields.iter().zip(&names).filter(|(_, name)| own.is_empty() || own.contains(&name.as_str()));
        Ok(read.map(|(field, _)| field.name().clone()).collect())
    }

    fn decode_batch(&self, batch: &RecordBatch) -> Result<Decoded<T>, ArrowError> {
        let names = names_for::<T>(batch.schema_ref().fields()).map_err(ArrowError::SchemaError)?;
        let renamed = match names.is_empty() {
            true => batch.clone(),
            false => RecordBatch::try_from_iter(names.iter().zip(batch.columns().iter().cloned()))?,
        };
        decode_as_json(self, &renamed)
    }
}

pub(super) fn decode_as_json<L: Layout>(
    layout: &L,
    batch: &RecordBatch,
) -> Result<Decoded<L::Record>, ArrowError> {
    let mut decoded = layout.decode_chunk(&as_lines(batch)?);
    decoded.records.iter_mut().for_each(|parsed| parsed.extent = parsed.position - 1..parsed.position);
    Ok(decoded)
}

/// The indexes of the leaf columns at or below `paths`.
fn find_leaves(schema: &SchemaDescriptor, paths: &[String]) -> Vec<usize> {
    let paths = HashSet::<_>::from_iter(paths);
    let is_read = |index: &usize| {
        let names = schema.columns()[*index].path().parts();
        (1..=names.len()).any(|depth| paths.contains(&names[..depth].join(".")))
    };
    (0..schema.num_columns()).filter(is_read).collect()
}

/// Some writers leave the file's own row count at zero, and the library reads no more rows at a time than that.
fn with_row_count_of_groups(metadata: ParquetMetaData) -> ParquetMetaData {
    let (file, row_count) =
        (metadata.file_metadata(), metadata.row_groups().iter().map(|group| group.num_rows()).sum());
    if file.num_rows() == row_count {
        return metadata;
    }
    let file = FileMetaData::new(
        file.version(),
        row_count,
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, metadata.row_groups().to_vec())
}

/// One Parquet file. A record's position is its row's number, from 1.
pub struct ParquetPartition<L> {
    name: Arc<str>,
    file: File,
    size: u64,
    metadata: ArrowReaderMetadata,
    leaves: Vec<usize>,
    layout: Arc<L>,
    /// From the first read on.
    reader: Option<ParquetRecordBatchReader>,
    rows_read: u64,
    bytes_read: Arc<AtomicU64>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    rows: u64,
    /// Of the sizes and statistics in the footer.
    fingerprint: String,
    notes: serde_json::Value,
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "it is damaged, or Parquet of a kind that cannot be read: {:.300}",
        cause.to_string()
    ))
}

/// The library panics at some damage.
fn guarded<T, E: std::fmt::Display>(read: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .map_err(|_| damaged("its pages do not fit its footer"))?
        .map_err(damaged)
}

/// Text is left where it is in its page. Spark's older times are instants, though their type does not say so, and their years
/// do not fit in nanoseconds. Only the writer's own types tell a duration from a number.
fn with_own_types(metadata: ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    fn convert(fields: &Fields, special: &mut impl Iterator<Item = Option<DataType>>) -> Fields {
        let convert = |field: &Arc<Field>| {
            let mut one = |inner: &Arc<Field>| convert(&[inner.clone()].into(), special)[0].clone();
            let data_type = match field.data_type() {
                DataType::List(item) => DataType::List(one(item)),
                DataType::Map(entry, is_sorted) => DataType::Map(one(entry), *is_sorted),
                DataType::Struct(inner) => DataType::Struct(convert(inner, special)),
                _ if let Some(special) = special.next().flatten() => special,
                DataType::Utf8 => DataType::Utf8View,
                other => other.clone(),
            };
            Field::clone(field).with_data_type(data_type)
        };
        fields.iter().map(convert).collect()
    }
    let columns = metadata.parquet_schema().columns().iter();
    let instant = || DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let mut special = Vec::from_iter(columns.map(|it| (it.physical_type() == Type::INT96).then(instant)));
    if let Ok(writers) =
        ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), ArrowReaderOptions::new())
    {
        writers.schema().fields().filter_leaves(|at, field| {
            if let (Some(special), DataType::Duration(_)) = (special.get_mut(at), field.data_type()) {
                *special = Some(field.data_type().clone());
            }
            false
        });
    }
    let schema = Schema::new(convert(metadata.schema().fields(), &mut special.into_iter()));
    ArrowReaderMetadata::try_new(
        Arc::clone(metadata.metadata()),
        ArrowReaderOptions::new().with_schema(Arc::new(schema)),
    )
}

impl<L: ReadsParquet> ParquetPartition<L> {
    pub(crate) fn open(
        name: &str,
        mut file: File,
        layout: L,
        bytes_read: Arc<AtomicU64>,
    ) -> io::Result<Self> {
        use io::{Read, Seek};
        let (size, mut magic) = (file.metadata()?.len(), [0; 4]);
        file.seek(io::SeekFrom::End(-4)).and_then(|_| file.read_exact(&mut magic))?;
        if magic != *b"PAR1" {
            return Err(io::Error::other("it is cut off (a Parquet file ends with a footer)"));
        }
        // Without the writer's own types, each kind of value has one.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = guarded(|| {
            let footer = with_row_count_of_groups(ParquetMetaDataReader::new().parse_and_finish(&file)?);
            ArrowReaderMetadata::try_new(Arc::new(footer), options).and_then(with_own_types)
        })?;
        let paths = layout.wanted(metadata.schema().fields()).map_err(io::Error::other)?;
        let leaves = find_leaves(metadata.parquet_schema(), &paths);
        let (name, layout) = (name.into(), Arc::new(layout));
        Ok(Self { name, file, size, metadata, leaves, layout, reader: None, rows_read: 0, bytes_read })
    }

    fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    fn fingerprint(&self) -> String {
        let columns = self.metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
        let columns = columns.map(|it| {
            (it.compressed_size(), it.statistics().map(|it| (it.min_bytes_opt(), it.max_bytes_opt())))
        });
        format!("{:016x}", stable_hash(&Vec::from_iter(columns)))
    }

    fn advance_to(&mut self, rows: u64) {
        let share = |rows| (u128::from(self.size) * u128::from(rows) / u128::from(self.rows().max(1))) as u64;
        self.bytes_read.fetch_add(share(rows).saturating_sub(share(self.rows_read)), Ordering::Relaxed);
        self.rows_read = rows;
    }

    fn start(&self) -> Result<ParquetRecordBatchReader, ParquetError> {
        let (groups, mut first, mut offset) = (self.metadata.metadata().row_groups(), 0, self.rows_read);
        while let Some(rest) = groups.get(first).and_then(|group| offset.checked_sub(group.num_rows() as u64))
        {
            (first, offset) = (first + 1, rest);
        }
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, self.metadata.clone())
            .with_projection(ProjectionMask::leaves(
                self.metadata.parquet_schema(),
                self.leaves.iter().copied(),
            ))
            .with_row_groups((first..groups.len()).collect())
            .with_offset(offset as usize)
            .with_batch_size(CHUNK_ROWS)
            .build()
    }

    fn next_batch(&mut self) -> io::Result<Option<RecordBatch>> {
        let mut reader = self.reader.take().map_or_else(|| guarded(|| self.start()), Ok)?;
        let Some(batch) = guarded(|| reader.next().transpose())? else {
            return if self.rows_read == self.rows() {
                Ok(None)
            } else {
                Err(damaged("it has other rows than its footer says"))
            };
        };
        self.reader = Some(reader);
        self.advance_to(self.rows_read + batch.num_rows() as u64);
        Ok(Some(batch))
    }
}

impl<L: ReadsParquet> Partition for ParquetPartition<L> {
    type Chunk = ParquetChunk<L>;

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }

    fn identity(&self) -> Option<String> {
        Some(identity_of(&self.name, self.size))
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Bookmark::new(&Place {
            rows: self.rows_read,
            fingerprint: self.fingerprint(),
            notes: self.layout.notes(),
        })
        .map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        let Some(place) = from.map(|bookmark| bookmark.read::<Place>()).transpose()? else { return Ok(()) };
        if place.fingerprint != self.fingerprint() {
            return Err(Error::State(format!(
                "{} has changed since the checkpoint. Put it back as it was, or give this job a state of its own",
                self.name
            )));
        }
        self.advance_to(place.rows);
        self.layout.learn(&place.notes);
        Ok(())
    }

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<ParquetChunk<L>>>> {
        let batch = self.next_batch().map_err(|cause| Error::Read { name: self.name.to_string(), cause })?;
        Poll::Ready(Ok(batch.map(|batch| ParquetChunk {
            batch,
            name: Arc::clone(&self.name),
            layout: Arc::clone(&self.layout),
        })))
    }
}

/// Consecutive rows of a [`ParquetPartition`].
pub struct ParquetChunk<L> {
    batch: RecordBatch,
    name: Arc<str>,
    layout: Arc<L>,
}

impl<L: ReadsParquet> Chunk for ParquetChunk<L> {
    type Record = L::Record;

    fn decode(&self) -> Decoded<L::Record> {
        self.try_decode().unwrap_or_else(|damage| panic!("{damage}"))
    }

    fn try_decode(&self) -> Result<Decoded<L::Record>> {
        let decoded = self
            .layout
            .decode_batch(&self.batch)
            .map_err(|cause| Error::Read { name: self.name.to_string(), cause: damaged(cause) })?;
        crate::files::check(&*self.layout, &self.name).map(|()| decoded)
    }

    fn raw(&self, extent: Range<u32>) -> String {
        row_as_json(&self.batch, extent.start as usize)
    }
}
