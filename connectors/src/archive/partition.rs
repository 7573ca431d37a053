//! Files of an archive as one partition.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use arrow_array::RecordBatch;
use tidewheel_dataflow::source::{Chunk, Decoded, Parsed, Partition};
use tidewheel_dataflow::{Bookmark, Result};

use super::{File, RowGroup, Stretches};
use crate::parquet::row_as_json;

/// Takes a row's place in its group, and its record.
type Push<'a, R> = &'a mut dyn FnMut(usize, Result<R, String>);
type Decode<R> = Arc<dyn Fn(&RowGroup, Push<'_, R>) -> Result<()> + Send + Sync>;

/// Files of an archive, one after the other. A record's position is its row's number among them.
pub struct ArchivePartition<R> {
    name: String,
    files: Vec<File>,
    times: Stretches,
    decode: Decode<R>,
    /// The file that is being read, and how many of its groups have been.
    place: (usize, usize),
    groups: Option<VecDeque<RowGroup>>,
}

impl<R> ArchivePartition<R> {
    /// Reads the groups of rows that may have some of `times`. `decode` gives the records that it wants of each.
    pub fn new(
        name: &str,
        (files, times): (Vec<File>, Stretches),
        decode: impl Fn(&RowGroup, Push<'_, R>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), files, times, decode: Arc::new(decode), place: (0, 0), groups: None }
    }
}

impl<R: Send + 'static> Partition for ArchivePartition<R> {
    type Chunk = ArchiveChunk<R>;

    fn name(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn identity(&self) -> Option<String> {
        let rows: u64 = self.files.iter().map(|file| file.rows).sum();
        Some(format!("an archive of {rows} rows ({:016x})", File::hash(&self.files)))
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Bookmark::new(&self.place).map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        from.map_or(Ok(()), |bookmark| bookmark.read().map(|place| self.place = place))
    }

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<ArchiveChunk<R>>>> {
        while let Some(file) = self.files.get(self.place.0) {
            let groups = match &mut self.groups {
                Some(groups) => groups,
                None => {
                    self.groups.insert(file.row_groups(&self.times)?.into_iter().skip(self.place.1).collect())
                }
            };
            if let Some(group) = groups.pop_front() {
                self.place.1 += 1;
                let (group, decode) = (group.fetch(RowGroup::WHOLE)?, Arc::clone(&self.decode));
                return Poll::Ready(Ok(Some(ArchiveChunk { group, decode, for_rejects: OnceLock::new() })));
            }
            (self.place, self.groups) = ((self.place.0 + 1, 0), None);
        }
        Poll::Ready(Ok(None))
    }
}

/// A group of rows of an [`ArchivePartition`].
pub struct ArchiveChunk<R> {
    group: RowGroup,
    decode: Decode<R>,
    for_rejects: OnceLock<Option<RecordBatch>>,
}

impl<R: Send + 'static> Chunk for ArchiveChunk<R> {
    type Record = R;

    fn decode(&self) -> Decoded<R> {
        self.try_decode().unwrap_or_else(|damage| panic!("{damage}"))
    }

    fn try_decode(&self) -> Result<Decoded<R>> {
        let mut records = Vec::with_capacity(self.group.rows());
        (self.decode)(&self.group, &mut |row, record| {
            records.push(Parsed { position: row as u32 + 1, extent: row as u32..row as u32 + 1, record });
        })?;
        Ok(Decoded { records, positions: self.group.rows() as u32, watermark: None })
    }

    fn raw(&self, extent: Range<u32>) -> String {
        let batch =
            self.for_rejects.get_or_init(|| self.group.read(RowGroup::WHOLE, |it| Some(it.clone())).ok());
        batch.as_ref().map_or_else(String::new, |batch| row_as_json(batch, extent.start as usize))
    }
}
