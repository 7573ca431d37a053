//! Feeds an [`Operator`] its ticks in order, wherever its state is.
//!
//! Rows of the lowest incomplete tick are applied as they come; later ones wait here. A jump of the
//! frontier can release far more output than there was input, so the shell stops between ticks
//! while too much of its output is still on the way to the sinks.

mod keeping;
mod machine;
mod on_disk;
mod outbox;
mod rows;
mod sharding;
mod shelf;
mod sweep;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use keeping::Log;
use machine::{CLOSING, Machine};
use on_disk::OnDisk;

use super::{ChainContext, Port, PortId, Stage};
use crate::row::Segment;
use crate::stamp::{Moment, successor};
use crate::{Era, EventTime, KeyGroup, Operator, Result, Stamp};

/// How many items of closed ticks an operator may have under way.
const UNDRAINED_LIMIT: usize = 1 << 18;
/// About how much memory one takes on its way.
const ITEM_BYTES: usize = 64;

/// The key group that a record was exchanged by.
pub(crate) type Route<T> = Arc<dyn Fn(&T) -> Option<KeyGroup> + Send + Sync>;

pub(crate) struct Shell<O: Operator> {
    /// While the state is on disk, this only tells the tick.
    machine: Machine<O>,
    on_disk: Option<OnDisk<O>>,
    kept: Option<Kept<O>>,
    /// The port of its results in the plan.
    port: PortId,
    /// Input rows with an earlier time are dropped: they may retract rows from before an upgrade added it.
    input_lower_bound: Option<EventTime>,
    frontier: Stamp,
    throttle: Throttle,
    next: Port<O::Out>,
}

/// What it takes to save a state.
struct Kept<O: Operator> {
    part: usize,
    route: Route<O::In>,
    log: Option<Log>,
}

/// The size of each closed tick's output, until it has drained.
#[derive(Default)]
struct Throttle {
    undrained: VecDeque<(Stamp, usize)>,
    total: usize,
}

impl Throttle {
    fn add(&mut self, stamp: Stamp, size: usize) {
        if size > 0 {
            self.undrained.push_back((stamp, size));
            self.total += size;
        }
    }

    /// Whether to wait before emitting at `next`. Only what is before that can drain meanwhile.
    fn holds_back(&mut self, next: Stamp, context: &ChainContext) -> bool {
        let drained = context.drained();
        while let Some((_, size)) = self.undrained.pop_front_if(|(stamp, _)| *stamp < drained) {
            self.total -= size;
        }
        let can_drain = self.undrained.front().is_some_and(|(stamp, _)| *stamp < next) && context.can_drain();
        let is_full = can_drain && self.total > UNDRAINED_LIMIT.min(context.worker.limits.shard / ITEM_BYTES);
        if is_full {
            context.wake_when_drained();
        }
        is_full
    }
}

impl<O: Operator> Shell<O> {
    /// `kept` is its part of a checkpoint and its input's route, if its state is saved.
    pub fn new(
        (operator, era): (Arc<O>, Era),
        port: PortId,
        kept: Option<(usize, Route<O::In>)>,
        context: ChainContext,
        next: Port<O::Out>,
    ) -> Self {
        Self {
            port,
            input_lower_bound: context.get_input_lower_bound(port),
            machine: Machine::new(operator, era, port, context),
            on_disk: None,
            kept: kept.map(|(part, route)| Kept { part, route, log: None }),
            frontier: Stamp::START,
            throttle: Throttle::default(),
            next,
        }
    }

    /// The tick to go on to. One that keeps nothing between ticks need not stop for a cut.
    fn target(&self) -> Moment {
        let wanted = self.frontier.moment();
        if self.kept.is_some() { self.machine.context.within_horizon(wanted) } else { wanted }
    }

    /// Tells cuts of a move. One to the end counts only for the tick whose close emitted something.
    fn has_moved(&self, emitted_in: Option<Moment>) {
        let reached = Some(self.machine.now).filter(|now| *now < CLOSING).or(emitted_in.map(successor));
        reached.filter(|_| self.kept.is_some()).inspect(|reached| self.machine.context.has_reached(*reached));
    }

    fn work_in_memory(&mut self, target: Moment) -> Result<()> {
        while self.machine.now < target
            && !self.throttle.holds_back(Stamp::end_of(self.machine.now), &self.machine.context)
        {
            let closed = self.machine.now;
            let size = self.machine.step(target, &mut |segment| self.next.push(segment))?;
            self.throttle.add(Stamp::end_of(closed), size);
            self.has_moved((size > 0).then_some(closed));
            if closed == CLOSING {
                self.kept.iter_mut().for_each(|kept| kept.log = None);
            }
            self.next.advance(Stamp::start_of(self.machine.now))?;
            self.machine.release(&mut |segment| self.next.push(segment))?;
            if self.machine.context.has_had_its_turn() {
                break;
            }
        }
        Ok(())
    }

    /// Emits all that is gathered, and all that the waiting rows come to.
    fn flush(&mut self) -> Result<()> {
        let emit = &mut |segment| self.next.push(segment);
        for (moment, batches) in std::mem::take(&mut self.machine.waiting) {
            let mut early = self.machine.blank();
            early.now = moment;
            batches.into_iter().try_for_each(|rows| early.push(moment, rows, emit))?;
            early.close(emit)?;
        }
        self.machine.close(emit).map(drop)
    }
}

impl<O: Operator> Stage<O::In> for Rc<RefCell<Shell<O>>> {
    fn push(&mut self, Segment { stamp, mut rows }: Segment<O::In>) -> Result<()> {
        let shell = &mut *self.borrow_mut();
        if let Some(lower_bound) = shell.input_lower_bound {
            rows.retain(|row| row.time >= lower_bound);
        }
        match &mut shell.on_disk {
            Some(disk) => disk.shelf.put_rows(stamp.moment(), &rows),
            None => shell.machine.push(stamp.moment(), rows, &mut |segment| shell.next.push(segment)),
        }
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        let shell = &mut *self.borrow_mut();
        shell.frontier = frontier;
        shell.work_on_disk(shell.target())?;
        if shell.on_disk.is_none() {
            shell.work_in_memory(shell.target())?;
        }
        let unsent = shell.on_disk.as_ref().and_then(|disk| disk.outbox.first()).unwrap_or(Stamp::END);
        shell.next.advance(frontier.min(Stamp::end_of(shell.machine.now)).min(unsent))
    }

    fn settle(&mut self) -> Result<bool> {
        let shell = &mut *self.borrow_mut();
        if shell.machine.now < shell.target() || shell.on_disk.as_ref().is_some_and(|disk| !disk.is_at_rest())
        {
            return Ok(false);
        }
        if shell.kept.is_none() {
            shell.flush()?;
        }
        let is_settled = shell.next.settle()?;
        if is_settled {
            shell.save()?;
        }
        Ok(is_settled)
    }
}
