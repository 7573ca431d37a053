//! Lets another thread add rows to a running pipeline.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Condvar, Mutex};

use crate::row::Segment;
use crate::runtime::{ChainContext, Port, Stage};
use crate::shape::Dating;
use crate::{Data, Era, Error, Result, Row, Span, Stamp, Stream, Tick, Timing};

/// Stands for an inlet among the sinks that await a commit.
const AS_PART: usize = usize::MAX;

/// Adds rows to a stream during one run, from any thread of process 0. Clones share it.
///
/// Unlike a source, it holds no tick back and has no bookmark: a crash loses all that was sent since the last
/// checkpoint. So it suits rows that can be worked out again from what is committed, such as repairs.
pub struct Inlet<T>(Arc<(Mutex<Shared<T>>, Condvar)>);

struct Shared<T> {
    rows: Vec<Row<T>>,
    wants_checkpoint: bool,
    /// The tick that rows go into now.
    tick: Option<Tick>,
    /// No rows have gone into a later tick, in this run or before it.
    last_used: Option<Tick>,
    waker: Option<Waker>,
    has_ended: bool,
}

impl<T> Default for Inlet<T> {
    fn default() -> Self {
        let (rows, tick, last_used, waker) = Default::default();
        let shared = Shared { rows, wants_checkpoint: false, tick, last_used, waker, has_ended: false };
        Self(Arc::new((Mutex::new(shared), Condvar::new())))
    }
}

impl<T> Clone for Inlet<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Inlet<T> {
    /// Waits until the stream has taken the rows, and gives the tick that they are in.
    pub fn send(&self, rows: Vec<Row<T>>) -> Result<Option<Tick>> {
        let mut shared = self.0.0.lock();
        shared.rows.extend(rows);
        shared.waker.iter().for_each(Waker::wake_by_ref);
        self.0.1.wait_while(&mut shared, |it| !it.rows.is_empty() && !it.has_ended);
        drop(shared);
        self.check().map(|()| self.last_used())
    }

    /// The tick that the stream is in.
    pub fn tick(&self) -> Option<Tick> {
        self.0.0.lock().tick
    }

    /// A tick that no rows have gone in after, in this run or an earlier one.
    pub fn last_used(&self) -> Option<Tick> {
        self.0.0.lock().last_used
    }

    /// Has a checkpoint taken as soon as may be.
    pub fn want_checkpoint(&self) {
        let mut shared = self.0.0.lock();
        shared.wants_checkpoint = true;
        shared.waker.iter().for_each(Waker::wake_by_ref);
    }

    /// Fails if the run has ended.
    pub fn check(&self) -> Result<()> {
        if self.0.0.lock().has_ended { Err(Error::connector("the pipeline has stopped")) } else { Ok(()) }
    }
}

impl<T: Data> Stream<T> {
    /// Adds the rows that are sent to `inlet`, each in the tick that the stream is in then. `stamp` is told that
    /// tick for each. The rows may be dated in closed panes.
    pub fn with_inlet(self, inlet: &Inlet<T>, stamp: fn(&mut T, Tick)) -> Self {
        let (inlet, timing) = (inlet.clone(), self.timing());
        let mut stream = self.followed_by("inlet", |plan, from, to| {
            plan.step(move |assembly| {
                let inlet = (assembly.worker() == 0).then(|| inlet.clone());
                assembly.chain((from, to), |context, next| Ok(Mouth { inlet, stamp, timing, context, next }))
            });
        });
        stream.shape.dating = stream.shape.dating.max(Dating::Late);
        stream
    }
}

struct Mouth<T> {
    /// Only the first worker has it.
    inlet: Option<Inlet<T>>,
    stamp: fn(&mut T, Tick),
    timing: Timing,
    context: ChainContext,
    next: Port<T>,
}

impl<T: Data> Mouth<T> {
    fn take_in(&self, Inlet(inlet): &Inlet<T>, frontier: Stamp) -> Result<()> {
        let mut shared = inlet.0.lock();
        shared.waker.get_or_insert_with(|| self.context.waker().clone());
        // After a cut, all chains are woken.
        if self.context.is_paused() {
            return Ok(());
        } else if std::mem::take(&mut shared.wants_checkpoint) {
            self.context.want_checkpoint_of(AS_PART);
        }
        let Some(complete) = frontier.last_complete_tick(self.timing) else { return Ok(()) };
        let tick = self.timing.tick_from(complete.time() + Span::MILLISECOND);
        shared.tick = Some(tick);
        let mut rows = std::mem::take(&mut shared.rows);
        if !rows.is_empty() {
            shared.last_used = Some(tick);
        }
        shared.last_used.get_or_insert(tick);
        drop(shared);
        inlet.1.notify_all();
        rows.iter_mut().for_each(|row| (self.stamp)(&mut row.value, tick));
        self.next.push(Segment { stamp: Stamp::end_of((Era::Live, tick)), rows })
    }
}

impl<T: Data> Stage<T> for Mouth<T> {
    fn push(&mut self, segment: Segment<T>) -> Result<()> {
        self.next.push(segment)
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        self.inlet.iter().try_for_each(|inlet| self.take_in(inlet, frontier))?;
        self.next.advance(frontier)
    }

    fn settle(&mut self) -> Result<bool> {
        self.context.has_checkpoint_of(AS_PART);
        self.next.settle()
    }
}

impl<T> Drop for Mouth<T> {
    fn drop(&mut self) {
        if let Some(Inlet(inlet)) = &self.inlet {
            inlet.0.lock().has_ended = true;
            inlet.1.notify_all();
        }
    }
}
