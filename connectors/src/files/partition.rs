//! A file as a partition.

use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_dataflow::source::{Chunk, Decoded, Parsed, Partition};
use tidewheel_dataflow::{Bookmark, Error, Result};

use super::cutter::{Cut, Cutter, RECORD_LIMIT, Taken};
use super::opening::{Metered, OnDisk, Opened};
use super::pipe::Pipe;
use crate::formats::Layout;

/// What a checkpoint knows a file by. Its folder may differ between machines.
pub(crate) fn identity_of(name: &str, size: u64) -> String {
    format!("{} of {size} bytes", Path::new(name).file_name().unwrap_or_default().display())
}

/// Fails if a layout has found that the run cannot go on.
pub(crate) fn check(layout: &impl Layout, name: &str) -> Result<()> {
    layout.check().map_err(|problem| Error::Input(format!("cannot read {name}: {problem}")))
}

/// One input file. A record's position is its line number.
pub struct FilePartition<L> {
    name: Arc<str>,
    on_disk: Option<OnDisk>,
    /// A pipe's goes to a thread of its own at the first read.
    cutter: Option<Cutter>,
    pipe: Option<Pipe<(Cut, Taken)>>,
    taken: Taken,
    has_ended: bool,
    layout: Arc<L>,
    /// The header and blank lines before it, until the first chunk takes them.
    lines_before: u32,
}

#[derive(Serialize, Deserialize)]
struct Place {
    #[serde(flatten)]
    taken: Taken,
    has_ended: bool,
    modified: Option<SystemTime>,
    /// What the layout has learned of the records.
    notes: Value,
}

impl<L: Layout> FilePartition<L> {
    /// For a cutter off which `lines_before` have been taken.
    pub(super) fn new(file: Opened<'_>, mut cutter: Cutter, layout: L, lines_before: u32) -> Self {
        cutter.is_checking = false;
        let (name, layout, taken) = (file.name.into(), Arc::new(layout), cutter.taken);
        Self {
            name,
            on_disk: file.on_disk,
            cutter: Some(cutter),
            pipe: None,
            taken,
            has_ended: false,
            layout,
            lines_before,
        }
    }

    /// A file that has not been touched since is trusted. Any other is read up to there, and compared.
    fn go_to(&mut self, place: &Place) -> io::Result<bool> {
        let cutter = self.cutter.as_mut().expect("nothing has been read");
        let is_untouched = |file: &&OnDisk| file.modified.is_some() && file.modified == place.modified;
        match self.on_disk.as_ref().filter(is_untouched) {
            Some(OnDisk { file, size, bytes_read, .. }) if cutter.is_verbatim || place.has_ended => {
                let (mut reader, to) =
                    (Arc::clone(file), if place.has_ended { *size } else { place.taken.bytes });
                bytes_read.fetch_add(to.saturating_sub(reader.stream_position()?), Ordering::Relaxed);
                reader.seek(SeekFrom::Start(to))?;
                cutter.jump(Box::new(Metered { reader, bytes: Arc::clone(bytes_read) }), place.taken);
            }
            _ => cutter.skip_to(place.taken.bytes + u64::from(place.has_ended))?,
        }
        Ok(cutter.taken == place.taken)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        Error::Read { name: self.name.to_string(), cause }
    }
}

fn next_cut(cutter: &mut Cutter, layout: &impl Layout) -> io::Result<Option<(Cut, Taken)>> {
    Ok(cutter.next(layout)?.map(|cut| (cut, cutter.taken)))
}

impl<L: Layout> Partition for FilePartition<L> {
    type Chunk = FileChunk<L>;

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }

    fn identity(&self) -> Option<String> {
        Some(self.on_disk.as_ref().map_or("a pipe".into(), |file| identity_of(&self.name, file.size)))
    }

    fn is_local(&self) -> bool {
        self.on_disk.is_none()
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        let modified =
            self.on_disk.as_ref().and_then(|file| file.modified).filter(|at| *at >= SystemTime::UNIX_EPOCH);
        Bookmark::new(&Place {
            taken: self.taken,
            has_ended: self.has_ended,
            modified,
            notes: self.layout.notes(),
        })
        .map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.cutter.iter_mut().for_each(|cutter| cutter.is_checking = true);
        let Some(place) = from.map(|bookmark| bookmark.read::<Place>()).transpose()? else { return Ok(()) };
        if !self.go_to(&place).map_err(|cause| self.unreadable(cause))? {
            return Err(Error::State(format!(
                "{} has changed since the checkpoint: its first {} bytes of text are not all that was read, or not \
                 the same. Put it back as it was, or give this job a state of its own",
                self.name, place.taken.bytes
            )));
        }
        if std::mem::replace(&mut self.taken, place.taken) != place.taken {
            self.lines_before = 0;
        }
        self.has_ended = place.has_ended;
        self.layout.learn(&place.notes);
        Ok(())
    }

    fn was_read_to(&mut self, end: Bookmark) -> Result<()> {
        end.read::<Place>().map(|place| self.layout.learn(&place.notes))
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<FileChunk<L>>>> {
        let layout = Arc::clone(&self.layout);
        if let Some(mut cutter) = self.cutter.take_if(|_| self.on_disk.is_none()) {
            let layout = Arc::clone(&layout);
            self.pipe = Some(
                Pipe::spawn(move || next_cut(&mut cutter, &*layout))
                    .map_err(|cause| self.unreadable(cause))?,
            );
        }
        let next = match (&mut self.cutter, &self.pipe) {
            (Some(cutter), _) => next_cut(cutter, &*layout),
            (None, pipe) => std::task::ready!(pipe.as_ref().expect("it has the cutter").poll(waker)),
        };
        let Some((cut, taken)) = next.map_err(|cause| self.unreadable(cause))? else {
            // This frees its buffers, and those of its decompressor.
            (self.cutter, self.has_ended) = (Some(Cutter::new(Box::new(io::empty()), false, false)), true);
            return Poll::Ready(Ok(None));
        };
        self.taken = taken;
        let (name, lines_before) = (Arc::clone(&self.name), std::mem::take(&mut self.lines_before));
        Poll::Ready(Ok(Some(FileChunk { cut, name, layout, lines_before })))
    }
}

/// Consecutive lines of a [`FilePartition`].
pub struct FileChunk<L> {
    cut: Cut,
    name: Arc<str>,
    layout: Arc<L>,
    lines_before: u32,
}

impl<L: Layout> Chunk for FileChunk<L> {
    type Record = L::Record;

    fn decode(&self) -> Decoded<L::Record> {
        let mut decoded = match &self.cut {
            Cut::Records(bytes) => self.layout.decode_chunk(bytes),
            Cut::Oversized(start) => {
                let record = Err(format!("it is longer than the limit of {} MiB", RECORD_LIMIT >> 20));
                let records = vec![Parsed { position: 1, extent: 0..start.len() as u32, record }];
                Decoded { records, positions: 1, watermark: None }
            }
        };
        if self.lines_before > 0 {
            decoded.positions += self.lines_before;
            decoded.records.iter_mut().for_each(|parsed| parsed.position += self.lines_before);
        }
        decoded
    }

    fn try_decode(&self) -> Result<Decoded<L::Record>> {
        let decoded = self.decode();
        check(&*self.layout, &self.name).map(|()| decoded)
    }

    fn raw(&self, extent: Range<u32>) -> String {
        let (Cut::Records(bytes) | Cut::Oversized(bytes)) = &self.cut;
        crate::formats::raw_text(bytes, extent)
    }
}
