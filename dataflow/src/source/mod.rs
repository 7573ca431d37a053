//! Where records enter a pipeline.
//!
//! A source is a list of [`Partition`]s, each read in its own order, a [`Chunk`] at a time. Any
//! worker decodes any chunk, so one big partition still uses every core. Only the partition's clock
//! sees the chunks strictly in order.

mod adapters;
mod admission;
mod clock;
mod driver;
mod live;
mod marks;
mod memory;
mod pace;
mod progress;
mod reading;
mod schedule;

use std::ops::Range;
use std::task::{Poll, Waker};

pub use adapters::{AllAtOnce, Either, Watermark};
pub use admission::{FUTURE_ALLOWANCE, Reason, Reject, too_far_ahead};
pub use clock::Watermarks;
pub use live::{Intake, Liveness};
pub use memory::{InMemory, Records, in_memory};
pub(crate) use pace::{Pace, Reach};
pub use progress::{Counts, PartitionStatus, Progress};
pub use reading::{Admitted, NeedsEventTime, NeedsRejectPolicy};

use crate::{Bookmark, EventTime, Result};

/// Something to read: a number of partitions, which are opened when the pipeline runs.
///
/// A `Vec` of open partitions is a source too.
pub trait Source: 'static {
    /// Its partitions.
    type Partition: Partition;

    /// Opens the partitions, in the same order on every run.
    fn open(self) -> Result<Vec<Self::Partition>>;
}

impl<P: Partition> Source for Vec<P> {
    type Partition = P;

    fn open(self) -> Result<Self> {
        Ok(self)
    }
}

/// A sequence of records with an order of its own, such as a file.
pub trait Partition: Send + 'static {
    /// What one call to `read` gives; [`Records`] is the simplest.
    type Chunk: Chunk;

    /// Whether its records' times move its clock. If not, only [`Decoded::watermark`] does.
    const IS_TIMED_BY_RECORDS: bool = true;

    /// What to call it in messages, such as a file's path.
    fn name(&self) -> Option<String> {
        None
    }

    /// What it holds, in a few words, such as a file's name and size. A checkpoint of a partition
    /// that said otherwise is refused.
    fn identity(&self) -> Option<String> {
        None
    }

    /// Whether only this process can open it, as with a pipe. A cluster refuses it then.
    fn is_local(&self) -> bool {
        false
    }

    /// For a partition that never ends: what becomes of its clock while it is quiet. All of a source's
    /// must say the same, and have [`Partition::intake`], bookmarks and [`Chunk::received`].
    fn liveness(&self) -> Option<Liveness> {
        None
    }

    /// For a live partition: how it stands to what feeds it. This is asked often, and must not block.
    fn intake(&self) -> Intake {
        Intake { read_up_to: EventTime::MIN, is_at_end: false }
    }

    /// For a live partition: those that its source has gained beyond the first `known`. It must not block.
    fn newcomers(&mut self, _known: usize) -> Result<Vec<Self>>
    where
        Self: Sized,
    {
        Ok(Vec::new())
    }

    /// Tells a live partition that it is newer than the job, and so must be read from its very start.
    fn start_as_newcomer(&mut self) {}

    /// Where the next [`Partition::read`] starts, for a checkpoint. Without a bookmark, a resumed run
    /// reads the partition from its start, and passes over the records that it has had.
    ///
    /// When this is called, the bookmark before has been committed.
    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Ok(None)
    }

    /// Called before the first read if the pipeline is checkpointed, with the last bookmark if there is one.
    fn resume(&mut self, _from: Option<Bookmark>) -> Result<()> {
        Ok(())
    }

    /// In a cluster, each partition is read by one process. At the end, process 0's copy of it gets the
    /// reader's last bookmark, for whatever is reported after the run.
    fn was_read_to(&mut self, _end: Bookmark) -> Result<()> {
        Ok(())
    }

    /// The next chunk, or `None` at the end. One worker at a time calls this, so leave all that can
    /// wait to [`Chunk::decode`]. Rather than block, return `Pending` and wake `waker` later.
    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Self::Chunk>>>;
}

/// Consecutive records of a partition, not yet decoded.
pub trait Chunk: Send + 'static {
    /// What a record decodes to.
    type Record: Send + 'static;

    /// Decodes every record.
    fn decode(&self) -> Decoded<Self::Record>;

    /// As [`Chunk::decode`], for a chunk that can turn out to be damaged as a whole, which ends the run.
    fn try_decode(&self) -> Result<Decoded<Self::Record>> {
        Ok(self.decode())
    }

    /// A record as it was written, for a [`Reject`].
    fn raw(&self, extent: Range<u32>) -> String;

    /// In a live partition: when the records were received. They move no clock past that.
    fn received(&self) -> Option<EventTime> {
        None
    }

    /// When the record at a position reached a broker, by another machine's clock. It moves no clock past
    /// that either, unless it is dated more than a day later, in which case that other clock is doubted.
    fn sent(&self, _position: u32) -> Option<EventTime> {
        None
    }

    /// What to add to each [`Parsed::position`], if not the positions of the chunks before, as with offsets.
    fn base_position(&self) -> Option<u64> {
        None
    }
}

/// The records of a chunk.
pub struct Decoded<R> {
    /// The records, in order.
    pub records: Vec<Parsed<R>>,
    /// How many positions, such as lines, the chunk takes up.
    pub positions: u32,
    /// A time that the partition's watermark has reached after these records, if the source knows one.
    pub watermark: Option<EventTime>,
}

/// One record of a chunk.
pub struct Parsed<R> {
    /// Its position within the chunk, from 1.
    pub position: u32,
    /// What to ask [`Chunk::raw`] for.
    pub extent: Range<u32>,
    /// The record, or why it is invalid.
    pub record: Result<R, String>,
}

/// What a source's records decode to.
pub type RecordOf<S> = PartitionRecord<<S as Source>::Partition>;

type PartitionRecord<P> = <<P as Partition>::Chunk as Chunk>::Record;
