//! A sink's output on its way through checkpoints.
//!
//! What is put in belongs to the *open* batch until that is sealed. A sealed batch never changes, so a repeat
//! after a crash is the very same. With checkpoints, a backlog lies in the state. Without, the pipeline waits.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Attachment, Bookmark, Error, EventTime, Result, Resume};

use super::{Courier, Destination, Health, Route};

const FORMAT: u32 = 1;
/// A batch is sealed at this size, whatever else is waiting.
const BATCH_BYTES: usize = 64 << 20;
/// Parts below this size are joined once there are `SMALL_PARTS`, so that manifests stay short in an outage.
const SMALL_BYTES: usize = 1 << 20;
const SMALL_PARTS: usize = 16;

/// The bytes of a batch.
#[derive(Clone)]
pub(crate) enum Parts {
    Stored(Vec<Attachment>),
    InMemory(Bytes),
}

impl Parts {
    /// Nothing that was put in at once is split between two.
    pub fn read(&self) -> Result<Vec<Bytes>> {
        match self {
            Self::InMemory(bytes) => Ok(vec![bytes.clone()]),
            Self::Stored(parts) => parts.iter().map(|part| part.read().map(Bytes::from)).collect(),
        }
    }
}

/// The memory of bytes that are done with. Clearing fresh pages would cost more than filling them.
pub(crate) fn emptied(bytes: &mut Bytes) -> Vec<u8> {
    let mut memory = std::mem::take(bytes).try_into_mut().unwrap_or_default();
    memory.clear();
    memory.into()
}

#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    last_batch: u64,
    /// The batch of each attachment, but for those of the open one, which come last.
    undelivered: Vec<u64>,
    #[serde(default)]
    open_bytes: usize,
    /// The name of the destination.
    #[serde(default)]
    to: String,
}

/// The fields of two structs.
#[derive(Serialize)]
struct Both<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

pub(crate) struct Outbox<D: Destination<Batch = Parts>> {
    name: String,
    health: Health,
    resumed: Option<Bookmark>,
    is_checkpointed: bool,
    is_ending: bool,
    is_finished: bool,
    /// Since the last bookmark.
    pub gathered: Vec<u8>,
    /// The last batch that went without a checkpoint, for its memory.
    sent: Bytes,
    /// The rest of the open batch, and its size.
    open: (Vec<Attachment>, usize),
    /// How many parts at the end of that are small, and a copy of them.
    small: (usize, Vec<u8>),
    last_batch: u64,
    courier: Option<Courier<D>>,
}

impl<D: Destination<Batch = Parts>> Outbox<D> {
    pub fn new(name: String, health: Health) -> Self {
        let (resumed, gathered, open, small, courier) = Default::default();
        let (is_checkpointed, is_ending, is_finished, last_batch) = Default::default();
        Self {
            name,
            health,
            resumed,
            is_checkpointed,
            is_ending,
            is_finished,
            gathered,
            sent: Bytes::new(),
            open,
            small,
            last_batch,
            courier,
        }
    }

    pub fn resume(&mut self, from: Resume) -> Result<()> {
        self.is_checkpointed = true;
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            let mark: Mark = bookmark.read()?;
            if mark.format > FORMAT {
                return Err(Error::State(format!(
                    "the state of the sink to {} is of a newer tidewheel",
                    self.name
                )));
            }
            (self.last_batch, self.resumed) = (mark.last_batch, Some(bookmark));
        }
        Ok(())
    }

    /// The fields that the sink or its destination had in the bookmark that it resumes from.
    pub fn resumed<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>> {
        self.resumed.as_ref().map(Bookmark::read).transpose()
    }

    /// `amend` may change the notes, and is told whether there is a backlog.
    pub fn open(&mut self, destination: D, amend: impl FnOnce(&mut D::Notes, bool)) -> Result<()> {
        let (mut notes, mut batches, mut is_known) = (self.resumed()?.unwrap_or_default(), Vec::new(), false);
        if let Some(bookmark) = self.resumed.take() {
            let Mark { undelivered, open_bytes, to, .. } = bookmark.read()?;
            let mut parts = bookmark.attachments().iter().cloned();
            for same in undelivered.chunk_by(|a, b| a == b) {
                batches.push((same[0], Parts::Stored(parts.by_ref().take(same.len()).collect())));
            }
            (self.open, is_known) = ((parts.collect(), open_bytes), to == self.name);
        }
        amend(&mut notes, !batches.is_empty());
        let way = (self.name.clone(), self.health.clone(), is_known);
        Courier::start(destination, way, (batches.into(), notes)).map(|courier| self.courier = Some(courier))
    }

    pub fn route(&self) -> &Arc<Route<D>> {
        &self.courier.as_ref().expect("the sink is open").0
    }

    /// For a sink without a checkpoint, whose destination already has the batches up to `last_batch`.
    pub fn continue_after(&mut self, last_batch: u64) {
        self.last_batch = last_batch;
    }

    pub fn last_batch(&self) -> u64 {
        self.last_batch
    }

    #[cfg(feature = "kafka")]
    pub fn is_checkpointed(&self) -> bool {
        self.is_checkpointed
    }

    /// Whether all that is sealed has been delivered.
    #[cfg(feature = "stores")]
    pub fn is_idle(&self) -> bool {
        self.route().with_queue(|queue| queue.batches.is_empty())
    }

    /// Whether a checkpoint should take what is gathered out of memory.
    pub fn is_heavy(&self) -> bool {
        self.gathered.len() >= BATCH_BYTES / 2
    }

    fn seal(&mut self, parts: Parts) {
        // Going by the clock keeps the numbers rising after a job is set back to a savepoint.
        self.last_batch = (self.last_batch + 1).max(EventTime::now().millis() as u64);
        self.route().with_queue(|queue| queue.batches.push_back((self.last_batch, parts)));
    }

    /// Without checkpoints: sends what is gathered if it `is_due`, or is much.
    pub fn flush(&mut self, is_due: bool) -> Result<()> {
        if !self.is_checkpointed
            && !self.gathered.is_empty()
            && (is_due || self.gathered.len() >= BATCH_BYTES)
        {
            self.route().await_delivery(self.last_batch)?;
            let mut next = emptied(&mut self.sent);
            next.reserve(2 * BATCH_BYTES);
            self.sent = std::mem::replace(&mut self.gathered, next).into();
            self.seal(Parts::InMemory(self.sent.clone()));
            self.route().commit(self.last_batch, false)?;
        }
        Ok(())
    }

    /// Seals the open batch if it `is_due`, or is large. `own` is a struct of the sink's, and `then` gets the number
    /// of the last batch once that is committed.
    pub fn bookmark(
        &mut self,
        is_due: bool,
        own: impl Serialize,
        then: impl FnOnce(u64) -> Result<()> + Send + 'static,
    ) -> Result<Bookmark> {
        self.store_gathered();
        if !self.open.0.is_empty() && (is_due || self.is_ending || self.open.1 >= BATCH_BYTES) {
            let (parts, _) = std::mem::take(&mut self.open);
            self.small = Default::default();
            self.seal(Parts::Stored(parts));
        }
        let (route, last_batch, is_last) = (Arc::clone(self.route()), self.last_batch, self.is_finished);
        let (mut undelivered, mut attachments) = (Vec::new(), Vec::new());
        let notes = route.with_queue(|queue| {
            for (number, parts) in &queue.batches {
                if let Parts::Stored(parts) = parts {
                    undelivered.extend(parts.iter().map(|_| *number));
                    attachments.extend_from_slice(parts);
                }
            }
            queue.notes.clone()
        });
        attachments.extend_from_slice(&self.open.0);
        let mark =
            Mark { format: FORMAT, last_batch, undelivered, open_bytes: self.open.1, to: self.name.clone() };
        let bookmark = Bookmark::new(&Both { first: mark, second: Both { first: notes, second: own } })?;
        Ok(bookmark
            .with(attachments)
            .then(move || then(last_batch).and_then(|()| route.commit(last_batch, is_last))))
    }

    fn store_gathered(&mut self) {
        let (mut bytes, (parts, size), (small, copy)) =
            (std::mem::take(&mut self.gathered), &mut self.open, &mut self.small);
        *size += bytes.len();
        self.gathered.reserve(bytes.len() + bytes.len() / 4);
        if bytes.is_empty() {
            return;
        } else if *small == SMALL_PARTS {
            parts.truncate(parts.len() - std::mem::take(small));
            bytes = [std::mem::take(copy), bytes].concat();
        }
        if bytes.len() < SMALL_BYTES {
            *small += 1;
            copy.extend_from_slice(&bytes);
        } else {
            self.small = Default::default();
        }
        parts.push(Attachment::new(bytes));
    }

    pub fn end_run(&mut self, is_finished: bool) {
        (self.is_ending, self.is_finished) = (true, is_finished);
    }

    pub fn close(&mut self) -> Result<()> {
        self.flush(true)?;
        if self.is_checkpointed { Ok(()) } else { self.route().await_delivery(self.last_batch) }
    }
}
