//! Turns rows into pieces of Parquet, on the workers where they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::{Keeping, State};
use tidewheel_dataflow::{Error, EventTime, Operator, Output, Result, Row, Timing};

use super::{DAY, Fate, Packing, Stretches, Table};

/// A group of rows is a reader's chunk, so it must not be much larger than the processor's cache.
pub(super) const GROUP_ROWS: usize = 1 << 14;
/// How many rows a worker gathers over all days.
const GATHERED_ROWS: usize = 16 * GROUP_ROWS;

/// Rows of one day, as a Parquet file of their own.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece {
    pub times: (EventTime, EventTime),
    pub rows: u64,
    pub parquet: Bytes,
}

pub(super) type PackingOf = Arc<dyn Fn(&str) -> Packing + Send + Sync>;

/// The first and the last time of some rows.
pub(super) fn times_of<T>(rows: &[Row<T>]) -> (EventTime, EventTime) {
    rows.iter().fold((EventTime::MAX, EventTime::MIN), |(first, last), row| {
        (first.min(row.time), last.max(row.time))
    })
}

/// A Parquet file of some batches with the same columns.
pub(super) fn to_parquet(batches: &[RecordBatch], packing: &PackingOf) -> Result<Vec<u8>, ParquetError> {
    let schema = batches[0].schema();
    let mut properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_write_batch_size(GROUP_ROWS)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled(schema.field(0).name().as_str().into(), EnabledStatistics::Chunk);
    for name in schema.fields().iter().map(|field| field.name().as_str()) {
        properties = match packing(name) {
            Packing::Repeating => properties.set_column_dictionary_enabled(name.into(), true),
            Packing::Rising => properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED),
            Packing::Varied => properties.set_column_encoding(name.into(), Encoding::DELTA_BYTE_ARRAY),
            Packing::Random => properties,
        };
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let room = Vec::with_capacity(batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() / 2);
    let mut writer = ArrowWriter::try_new_with_options(room, schema, options)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.into_inner()
}

pub(super) struct Encoder<T> {
    pub table: Arc<T>,
    pub packing: PackingOf,
    pub timing: Timing,
}

/// Rows of the current tick, by their day.
pub(super) struct Gathered<T>(BTreeMap<EventTime, Vec<Row<T>>>);

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: 'static> State for Gathered<T> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Flushed;
}

impl<T: Table> Encoder<T> {
    fn emit(&self, rows: &[Row<T::Record>], output: &mut Output<(Piece, Stretches)>) -> Result<()> {
        let (tick, open_from) = (output.tick(), output.open_from());
        let touching = rows.iter().filter(|row| self.table.fate(row, open_from) == Fate::Touches);
        let touched = Stretches::around(touching.map(|row| row.time), self.timing.refresh());
        let parquet = to_parquet(&[self.table.columns(rows, tick, open_from)], &self.packing)
            .map_err(Error::connector)?;
        let piece = Piece { times: times_of(rows), rows: rows.len() as u64, parquet: parquet.into() };
        output.push(Row::computed((piece, touched), EventTime::MIN, 1));
        Ok(())
    }
}

impl<T: Table> Operator for Encoder<T> {
    type In = T::Record;
    type Out = (Piece, Stretches);
    type State = Gathered<T::Record>;

    fn apply(
        &self,
        gathered: &mut Self::State,
        rows: Vec<Row<T::Record>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()> {
        let open_from = output.open_from();
        let mut rows =
            rows.into_iter().filter(|row| self.table.fate(row, open_from) != Fate::Dropped).peekable();
        while let Some(start) = rows.peek().map(|row| row.time.floor(DAY)) {
            let (day, same_day) = (gathered.0.entry(start).or_default(), start..start + DAY);
            while let Some(row) = rows.next_if(|row| same_day.contains(&row.time)) {
                day.push(row);
                if day.len() == GROUP_ROWS {
                    self.emit(day, output)?;
                    day.clear();
                }
            }
        }
        let is_much = gathered.0.values().map(Vec::capacity).sum::<usize>() > GATHERED_ROWS;
        if is_much { self.close_tick(gathered, output) } else { Ok(()) }
    }

    fn close_tick(&self, gathered: &mut Self::State, output: &mut Output<Self::Out>) -> Result<()> {
        let days = std::mem::take(&mut gathered.0).into_values();
        days.filter(|rows| !rows.is_empty()).try_for_each(|rows| self.emit(&rows, output))
    }
}
