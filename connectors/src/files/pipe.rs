//! Reads from a pipe on a thread of its own, so that a silent writer blocks no worker.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{io, thread};

use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;

/// How many items may wait between the thread and the workers.
const BACKLOG: usize = 8;

pub(super) struct Pipe<T> {
    items: Receiver<io::Result<Option<T>>>,
    waiting: Arc<Mutex<Option<Waker>>>,
}

impl<T: Send + 'static> Pipe<T> {
    /// Calls `next` on a new thread until it ends or fails, or the pipe is dropped.
    pub fn spawn(mut next: impl FnMut() -> io::Result<Option<T>> + Send + 'static) -> io::Result<Self> {
        let (sender, items) = crossbeam_channel::bounded(BACKLOG);
        let waiting = Arc::new(Mutex::new(None::<Waker>));
        let to_wake = Arc::clone(&waiting);
        thread::Builder::new().name("pipe reader".into()).spawn(move || {
            let mut is_open = true;
            while is_open {
                let item = next();
                is_open = matches!(item, Ok(Some(_))) & sender.send(item).is_ok();
                to_wake.lock().take().into_iter().for_each(Waker::wake);
            }
        })?;
        Ok(Self { items, waiting })
    }

    pub fn poll(&self, waker: &Waker) -> Poll<io::Result<Option<T>>> {
        *self.waiting.lock() = Some(waker.clone());
        match self.items.try_recv() {
            Ok(item) => Poll::Ready(item),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(Err(io::Error::other("its reader stopped"))),
        }
    }
}
