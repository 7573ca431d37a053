//! What workers tell each other, beside rows and progress.
//!
//! Notes take the same way as timely's own messages. So one that a worker sends before it moves a
//! frontier has arrived by the time that the frontier is seen to move.

use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::worker::Worker;

use crate::Stamp;
use crate::checkpoint::{Occasion, Share};
use crate::monitor::Commit;
use crate::source::{Counts, Reach};
use crate::stamp::Moment;
use crate::wire::Packed;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Note {
    /// For the source that is this part of a checkpoint.
    Read(usize, Box<Reading>),
    /// Asks for a [`Note::Pong`] to this worker, which shows that all sent before has been taken in.
    Ping(usize),
    Pong,
    /// This chain has an operator that is on disk, and closes its ticks in batches.
    Lags(usize),
    StopWanted,
    /// This and the next four are the steps of a [cut](super::cut).
    Begin(Occasion),
    Paused {
        reached: Moment,
        sources: Stamp,
    },
    Settled(Vec<Sent>),
    Frozen,
    Saved {
        worker: usize,
        shares: Vec<(usize, Share)>,
    },
    Committed(Box<Commit>),
    /// The run is over. It holds the checkpoint's number if it was stopped.
    End(Option<u64>),
}

/// How far one process has read a source.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub process: usize,
    /// Rises with each, since those of different workers may overtake each other.
    pub sequence: u64,
    pub counts: Counts,
    pub reach: Reach,
    pub is_behind: bool,
}

/// What an exit has sent to the worker that gets this.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sent {
    pub exit: usize,
    pub items: u64,
    pub frontier: Stamp,
}

type Envelope = Bincode<Packed<Note>>;

pub(super) struct Mail {
    workers: Vec<Box<dyn Push<Envelope>>>,
    incoming: Box<dyn Pull<Envelope>>,
    /// Notes that have come, for the worker's loop to act on.
    pub unread: VecDeque<Note>,
}

impl Mail {
    pub fn new(worker: &Worker) -> Self {
        // No operator has this address, but waking it keeps the worker from parking.
        let (workers, incoming) = worker.allocate(worker.new_identifier(), Rc::new([usize::MAX]));
        Self { workers, incoming, unread: VecDeque::new() }
    }

    pub fn send(&mut self, worker: usize, note: Note) {
        self.workers[worker].send(Packed(note).into());
        self.workers[worker].done();
    }

    pub fn broadcast(&mut self, note: &Note) {
        (0..self.workers.len()).for_each(|worker| self.send(worker, note.clone()));
    }

    pub fn receive(&mut self) -> Option<Note> {
        self.incoming.recv().map(|envelope| envelope.payload.0)
    }
}
