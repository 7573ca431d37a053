//! A log as a partition.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tidewheel_dataflow::source::{Chunk, Decoded, Intake, Liveness, Partition};
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result, Span};

use super::frame::{HEADER_BYTES, Header};
use super::segments::{TITLE_BYTES, create_damage_error, path_of};
use super::{Place, Shared};
use crate::Layout;
use crate::formats::raw_text;

const IDENTITY: &str = "the embedded log";

/// The one partition of a [`Log`](super::Log).
pub struct LogPartition<L> {
    log: Arc<Shared>,
    layout: Arc<L>,
    delay: Span,
    place: u64,
    /// The segment that holds the place, by its start, with its cursor there.
    segment: Option<(u64, File)>,
    last_received: EventTime,
    is_checkpointed: bool,
    bookmarked: Cell<u64>,
}

impl<L> LogPartition<L> {
    pub(super) fn new(log: Arc<Shared>, layout: L, delay: Span) -> Self {
        let place = *log.state.lock().segments.keys().next().expect("one is open");
        let (layout, last_received, bookmarked) = (Arc::new(layout), EventTime::MIN, Cell::new(0));
        Self { log, layout, delay, place, segment: None, last_received, is_checkpointed: false, bookmarked }
    }

    /// Reads the frame at the place, in the segment that starts at `start`. None is longer than `room`.
    fn read_frame(&mut self, start: u64, room: u64) -> io::Result<Option<(Header, Vec<u8>)>> {
        if self.segment.as_ref().is_none_or(|(open, _)| *open != start) {
            let mut file = File::open(path_of(&self.log.folder, start))?;
            file.seek(SeekFrom::Start(self.place - start))?;
            self.segment = Some((start, file));
        }
        let ((_, file), mut header) = (self.segment.as_mut().expect("just opened"), [0; HEADER_BYTES]);
        file.read_exact(&mut header)?;
        let Some(header) = Header::parse(&header).filter(|header| u64::from(header.length) < room) else {
            return Ok(None);
        };
        let mut lines = Vec::with_capacity(header.length as usize);
        file.take(header.length.into()).read_to_end(&mut lines)?;
        Ok(header.fits(&lines).then_some((header, lines)))
    }
}

impl<L: Layout> Partition for LogPartition<L> {
    type Chunk = LogChunk<L>;

    fn name(&self) -> Option<String> {
        Some("the log".into())
    }

    fn identity(&self) -> Option<String> {
        Some(IDENTITY.into())
    }

    fn liveness(&self) -> Option<Liveness> {
        Some(Liveness::TrailsReceipt(self.delay))
    }

    fn intake(&self) -> Intake {
        let mut state = self.log.state.lock();
        let is_at_end = self.place >= state.synced;
        let read_up_to =
            if is_at_end { state.writing.unwrap_or_else(|| state.now()) } else { self.last_received };
        Intake { read_up_to: read_up_to.min(state.now()), is_at_end }
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        let mut state = self.log.state.lock();
        state.released = state.released.max(self.bookmarked.replace(self.place));
        let place =
            Place { log: self.log.id.clone(), read: self.place, synced: state.synced, clock: state.now() };
        Bookmark::new(&place).map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.is_checkpointed = true;
        let Some(place) = from.map(|bookmark| bookmark.read::<Place>()).transpose()? else { return Ok(()) };
        let mut state = self.log.state.lock();
        let first = *state.segments.keys().next().expect("one is open");
        place.check(&self.log.folder, &self.log.id, (first, state.synced))?;
        (self.place, state.released) = (place.read, place.read);
        Ok(())
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<LogChunk<L>>>> {
        let mut state = self.log.state.lock();
        let start = *state.segments.range(..=self.place).next_back().expect("what is unread is kept").0;
        self.place = self.place.max(start + TITLE_BYTES);
        if !self.is_checkpointed {
            state.released = self.place;
        }
        let room = state.synced - self.place;
        if room == 0 {
            state.reader = Some(waker.clone());
            return Poll::Pending;
        }
        drop(state);
        let frame = self.read_frame(start, room);
        let path = || path_of(&self.log.folder, start).display().to_string();
        let frame = frame.map_err(|cause| Error::Read { name: path(), cause })?;
        let damaged = || create_damage_error(&self.log.folder, start, self.place - start);
        let (Header { received, .. }, lines) = frame.ok_or_else(damaged)?;
        (self.place, self.last_received) = (self.place + (HEADER_BYTES + lines.len()) as u64, received);
        Poll::Ready(Ok(Some(LogChunk { lines, received, layout: Arc::clone(&self.layout) })))
    }
}

/// Stands for a log in the processes of a cluster that do not have it. It belongs to process 0, and
/// must be the pipeline's first source.
pub struct Elsewhere<L>(pub(super) Span, pub(super) PhantomData<L>);

impl<L: Layout> Partition for Elsewhere<L> {
    type Chunk = LogChunk<L>;

    fn identity(&self) -> Option<String> {
        Some(IDENTITY.into())
    }

    fn liveness(&self) -> Option<Liveness> {
        Some(Liveness::TrailsReceipt(self.0))
    }

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<LogChunk<L>>>> {
        Poll::Ready(Err(Error::Plan(
            "a log must be the first source of its pipeline, and be open in process 0".into(),
        )))
    }
}

/// Lines of a [`LogPartition`] that were received at one time.
pub struct LogChunk<L> {
    lines: Vec<u8>,
    received: EventTime,
    layout: Arc<L>,
}

impl<L: Layout> Chunk for LogChunk<L> {
    type Record = L::Record;

    fn decode(&self) -> Decoded<L::Record> {
        self.layout.decode_chunk(&self.lines)
    }

    fn raw(&self, extent: Range<u32>) -> String {
        raw_text(&self.lines, extent)
    }

    fn received(&self) -> Option<EventTime> {
        Some(self.received)
    }
}
