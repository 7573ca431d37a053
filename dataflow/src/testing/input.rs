//! A source that a test feeds by hand.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::source::{Partition, Records, Source};
use crate::{Bookmark, Data, EventTime, Result};

/// Sends records into a [`Harness`](super::Harness). It is also the source that they come out of.
pub struct Input<T>(Arc<Mutex<Queue<T>>>);

struct Queue<T> {
    /// `None` ends the partition.
    chunks: VecDeque<Option<Records<T>>>,
    reader: Option<Waker>,
    when_read: Option<Sender<()>>,
}

pub(super) enum Signal {
    Watermark(EventTime),
    /// Drop this once all that was sent has been read.
    Tell(Sender<()>),
    End,
}

impl<T> Clone for Input<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Input<T> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Queue { chunks: VecDeque::new(), reader: None, when_read: None })))
    }

    /// Sends records. They arrive at the time that the test has advanced to, and do not move it.
    pub fn send(&self, records: impl IntoIterator<Item = T>) {
        self.push(Some(records.into_iter().collect()));
    }

    pub(super) fn signal(&self, signal: Signal) {
        match signal {
            Signal::Watermark(time) => self.push(Some(Records::default().then_watermark(time))),
            Signal::Tell(sender) => {
                let mut queue = self.0.lock();
                queue.when_read = (!queue.chunks.is_empty()).then_some(sender);
            }
            Signal::End => self.push(None),
        }
    }

    fn push(&self, chunk: Option<Records<T>>) {
        let mut queue = self.0.lock();
        queue.chunks.push_back(chunk);
        queue.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl<T: Data> Source for Input<T> {
    type Partition = Self;

    fn open(self) -> Result<Vec<Self>> {
        Ok(vec![self])
    }
}

impl<T: Data> Partition for Input<T> {
    type Chunk = Records<T>;
    const IS_TIMED_BY_RECORDS: bool = false;

    /// A resumed test sends only new records.
    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Ok(Some(Bookmark::default()))
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Records<T>>>> {
        let mut queue = self.0.lock();
        queue.reader = Some(waker.clone());
        if queue.chunks.len() <= 1 {
            queue.when_read = None;
        }
        queue.chunks.pop_front().map_or(Poll::Pending, |chunk| Poll::Ready(Ok(chunk)))
    }
}
