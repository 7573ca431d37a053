//! Joins the pieces of a batch into a file for each day. The same batch always gives the same files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::writer::SerializedFileWriter;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{Error, EventTime, Result};

use super::checksums::add_checksums;
use super::encoding::{GROUP_ROWS, PackingOf, Piece, to_parquet};
use super::file::{folder_of, name_of};
use super::preparation::Preparation;
use super::{Archive, DAY};
use crate::delivery::{Destination, Parts};

/// For how many of the latest days the rows are counted.
const COUNTED_DAYS: usize = 800;

pub(super) struct Publisher {
    pub archive: Archive,
    pub packing: PackingOf,
    /// What the job has said of the checkpoint that sealed its last batch.
    pub end: Arc<Mutex<Option<(u64, Value)>>>,
    pub preparation: Preparation,
    pub is_prepared: Arc<AtomicBool>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    /// How many rows each day has had, by its start in milliseconds.
    pub rows: BTreeMap<i64, u64>,
}

/// Appends a piece to a batch: its first and last time, its rows and its length, and then itself.
pub(super) fn pack(Piece { times: (first, last), rows, parquet }: &Piece, batch: &mut Vec<u8>) {
    [first.millis(), last.millis(), *rows as i64, parquet.len() as i64]
        .into_iter()
        .for_each(|it| batch.put_i64_le(it));
    batch.extend_from_slice(parquet);
}

fn unpack(parts: Vec<Bytes>) -> BTreeMap<EventTime, Vec<Piece>> {
    let mut days = BTreeMap::<_, Vec<_>>::new();
    for mut part in parts {
        while !part.is_empty() {
            let [first, last, rows, length] = std::array::from_fn(|_| part.get_i64_le());
            let times = (EventTime::from_millis(first), EventTime::from_millis(last));
            let piece = Piece { times, rows: rows as u64, parquet: part.split_to(length as usize) };
            days.entry(times.0.floor(DAY)).or_default().push(piece);
        }
    }
    days
}

impl Publisher {
    /// Small pieces are encoded again, together. The others are copied as they are.
    fn join(&self, pieces: &[Piece]) -> Result<Vec<u8>, ParquetError> {
        let (mut writer, is_small) = (None, |piece: &Piece| piece.rows < GROUP_ROWS as u64 / 4);
        let room = || Vec::with_capacity(pieces.iter().map(|piece| piece.parquet.len()).sum());
        for run in pieces.chunk_by(|a, b| is_small(a) && is_small(b)) {
            let file = if let [only] = run {
                only.parquet.clone()
            } else {
                let mut batches = Vec::new();
                for piece in run {
                    let reader = ParquetRecordBatchReaderBuilder::try_new(piece.parquet.clone())?;
                    batches
                        .extend(reader.with_batch_size(GROUP_ROWS).build()?.collect::<Result<Vec<_>, _>>()?);
                }
                to_parquet(&batches, &self.packing)?.into()
            };
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&file)?;
            let schema = metadata.file_metadata().schema_descr().root_schema_ptr();
            let writer = match &mut writer {
                Some(writer) => writer,
                None => writer.insert(SerializedFileWriter::new(room(), schema, Default::default())?),
            };
            for group in metadata.row_groups() {
                let mut copy = writer.next_row_group()?;
                for column in group.columns() {
                    let (bytes_written, rows_written) =
                        (column.compressed_size() as u64, group.num_rows() as u64);
                    let (metadata, (bloom_filter, column_index, offset_index)) =
                        (column.clone(), Default::default());
                    let column = ColumnCloseResult {
                        bytes_written,
                        rows_written,
                        metadata,
                        bloom_filter,
                        column_index,
                        offset_index,
                    };
                    copy.append_column(&file, column)?;
                }
                copy.close()?;
            }
        }
        writer.expect("a day has a piece").into_inner().and_then(add_checksums)
    }
}

impl Destination for Publisher {
    type Batch = Parts;
    type Notes = Notes;

    fn check(&mut self) -> Result<()> {
        if !self.is_prepared.load(Ordering::Acquire) {
            self.preparation.apply(&self.archive)?;
            self.is_prepared.store(true, Ordering::Release);
        }
        Ok(())
    }

    fn idle(&mut self) -> Result<()> {
        self.check()
    }

    fn deliver(&mut self, number: u64, batch: &Parts, notes: &mut Notes) -> Result<()> {
        self.check()?;
        let (days, objects) = (unpack(batch.read()?), &self.archive.objects);
        self.archive.change_marker(|marker| marker.last_batch = marker.last_batch.max(number))?;
        for (day, pieces) in days {
            let (folder, rows) = (folder_of(day), pieces.iter().map(|piece| piece.rows).sum());
            let times = pieces.iter().map(|piece| piece.times).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            let name = name_of(number, times.expect("a day has a piece"), rows);
            objects.put(&format!("{folder}/{name}"), self.join(&pieces).map_err(Error::connector)?)?;
            objects.let_cool(&format!("{folder}/{name}"));
            objects.delete_half_written(&folder, |half| half == name);
            *notes.rows.entry(day.millis()).or_default() += rows;
            crash_point("archived");
        }
        while notes.rows.len() > COUNTED_DAYS {
            notes.rows.pop_first();
        }
        let end = self.end.lock().clone().filter(|(batch, _)| *batch == number);
        self.archive.change_marker(|marker| {
            (marker.rows, marker.end) = (notes.rows.clone(), end.or(marker.end.take()))
        })
    }
}
