//! Records that need no decoding.

use std::ops::Range;
use std::task::{Poll, Waker};

use super::{Chunk, Decoded, Parsed, Partition};
use crate::{Data, EventTime, Result};

const CHUNK_RECORDS: usize = 1024;

/// A chunk of records that a partition has made itself. Collect an iterator into it, or push them.
pub struct Records<T> {
    /// Each record, or its text and why it is invalid.
    records: Vec<Result<T, (String, String)>>,
    watermark: Option<EventTime>,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self { records: Vec::new(), watermark: None }
    }
}

impl<T> FromIterator<T> for Records<T> {
    fn from_iter<I: IntoIterator<Item = T>>(records: I) -> Self {
        Self { records: records.into_iter().map(Ok).collect(), watermark: None }
    }
}

impl<T> Records<T> {
    /// Adds a record.
    pub fn push(&mut self, record: T) {
        self.records.push(Ok(record));
    }

    /// Adds something that could not be made into a record. It goes to the rejects.
    pub fn push_invalid(&mut self, raw: impl Into<String>, problem: impl ToString) {
        self.records.push(Err((raw.into(), problem.to_string())));
    }

    /// Says that the partition's watermark reaches `watermark` after these records.
    pub fn then_watermark(self, watermark: EventTime) -> Self {
        Self { watermark: Some(watermark), ..self }
    }

    /// Whether there is neither a record nor a watermark.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.watermark.is_none()
    }
}

impl<T: Data> Chunk for Records<T> {
    type Record = T;

    fn decode(&self) -> Decoded<T> {
        let parsed = |(index, record): (u32, &Result<T, (String, String)>)| Parsed {
            position: index + 1,
            extent: index..index + 1,
            record: record.as_ref().cloned().map_err(|(_, problem)| problem.clone()),
        };
        let records = (0..).zip(&self.records).map(parsed).collect();
        Decoded { records, positions: self.records.len() as u32, watermark: self.watermark }
    }

    fn raw(&self, extent: Range<u32>) -> String {
        match &self.records[extent.start as usize] {
            Ok(record) => serde_json::to_string(record).unwrap_or_else(|error| error.to_string()),
            Err((raw, _)) => raw.clone(),
        }
    }
}

/// A source with one partition for each list of records. See [`Pipeline`](crate::Pipeline).
pub fn in_memory<T: Data>(partitions: impl IntoIterator<Item = Vec<T>>) -> Vec<InMemory<T>> {
    partitions.into_iter().map(|records| InMemory(records.into_iter())).collect()
}

/// A partition of [`in_memory`].
pub struct InMemory<T>(std::vec::IntoIter<T>);

impl<T: Data> Partition for InMemory<T> {
    type Chunk = Records<T>;

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Records<T>>>> {
        let records: Records<T> = self.0.by_ref().take(CHUNK_RECORDS).collect();
        Poll::Ready(Ok(Some(records).filter(|records| !records.is_empty())))
    }
}
