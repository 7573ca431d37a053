//! Decides when a state that is on disk is swept.

use std::time::{Duration, Instant};

use super::Shell;
use super::machine::CLOSING;
use super::outbox::Outbox;
use super::shelf::Shelf;
use super::sweep::Sweep;
use crate::row::Segment;
use crate::stamp::Moment;
use crate::{Operator, Result, Stamp};

/// Ticks pile up for this many times as long as the last sweep spent on loading and saving.
const PATIENCE: u32 = 4;
/// Or until their rows are this many times the state.
const BACKLOG: usize = 4;

pub(super) struct OnDisk<O: Operator> {
    pub shelf: Shelf<O>,
    pub sweep: Option<Sweep<O>>,
    pub outbox: Outbox<O::Out>,
    patience: Duration,
    /// When the ticks that are waiting will be swept.
    due: Option<Instant>,
    /// What share of their own size rows have lately added to the state, with room to spare.
    growth: f64,
}

impl<O: Operator> OnDisk<O> {
    pub fn new(shelf: Shelf<O>, outbox: Outbox<O::Out>, took: Duration) -> Self {
        Self { shelf, sweep: None, outbox, patience: PATIENCE * took, due: None, growth: 1.0 }
    }

    pub fn bytes(&self) -> usize {
        self.shelf.state_bytes + (self.shelf.row_bytes as f64 * self.growth) as usize
    }

    pub fn is_at_rest(&self) -> bool {
        self.sweep.is_none() && self.outbox.first().is_none()
    }
}

impl<O: Operator> Shell<O> {
    /// Works towards `target`. It may bring the state back into memory.
    pub(super) fn work_on_disk(&mut self, target: Moment) -> Result<()> {
        let context = self.machine.context.clone();
        while let Some(disk) = &mut self.on_disk {
            if let Some(sweep) = &mut disk.sweep {
                if let Some(rest) = sweep.rest().filter(|_| sweep.leaves_no_trace && target < sweep.target) {
                    disk.shelf = disk.sweep.take().expect("it is there").shelf;
                    disk.shelf.narrow(rest);
                } else if sweep.is_done() {
                    self.end_sweep();
                } else if context.is_congested() {
                    context.wake_when_drained();
                    break;
                } else {
                    let sent = context.worker.unanswered_pings.get();
                    sweep.work(&self.machine, (&mut disk.shelf, &mut disk.outbox), &self.next)?;
                    // Rows go on while they are in the cache.
                    if context.worker.unanswered_pings.get() > sent {
                        context.activator.activate();
                        break;
                    }
                }
            } else if let Some(first) = disk.outbox.first() {
                self.next.advance(first.min(self.frontier))?;
                if self.throttle.holds_back(first, &context) {
                    break;
                }
                if let Some((segment, size)) = disk.outbox.take()? {
                    self.throttle.add(segment.stamp, size);
                    self.next.push(segment)?;
                }
            } else if self.machine.now >= target && self.machine.now <= CLOSING {
                break;
            } else if disk.shelf.state_bytes + disk.shelf.row_bytes <= context.worker.limits.trifle() {
                let shelf = self.on_disk.take().expect("it is there").shelf;
                return self.bring_back(shelf, Stamp::end_of(self.machine.now));
            } else if self.machine.now >= target {
                break;
            } else if target <= CLOSING && disk.shelf.first_work.is_none_or(|work| work >= target) {
                self.machine.now = target;
                self.has_moved(None);
            } else {
                let wait = *disk.due.get_or_insert_with(|| Instant::now() + disk.patience) - Instant::now();
                let backlog = BACKLOG * disk.shelf.state_bytes.max(context.worker.limits.shard);
                if !(wait.is_zero()
                    || context.is_paused()
                    || self.frontier == Stamp::END
                    || disk.shelf.row_bytes > backlog)
                {
                    context.lags();
                    context.wake_after(wait);
                    break;
                }
                self.start_sweep(target, Stamp::end_of(self.machine.now))?;
            }
            if context.has_had_its_turn() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn start_sweep(&mut self, target: Moment, restate_at: Stamp) -> Result<()> {
        let (new, context) = (self.new_shelf(), &self.machine.context);
        let disk = self.on_disk.as_mut().expect("it is on disk");
        let (sizes, old) = (
            (disk.bytes(), context.worker.limits.shard + context.worker.room.get() / 2),
            std::mem::replace(&mut disk.shelf, new),
        );
        let sweep = Sweep::new(old, target, sizes, restate_at)?;
        if !sweep.leaves_no_trace {
            context.has_reached(target);
        }
        (disk.sweep, disk.outbox, disk.due) = (Some(sweep), Outbox::new(context), None);
        Ok(())
    }

    pub(super) fn end_sweep(&mut self) {
        let disk = self.on_disk.as_mut().expect("it is on disk");
        let Sweep { shelf: old, target, overhead, .. } = disk.sweep.take().expect("there is a sweep");
        let grown = disk.shelf.state_bytes.saturating_sub(old.state_bytes);
        disk.growth = (1.5 * grown as f64 / old.row_bytes.max(1) as f64).clamp(0.1, 8.0);
        disk.patience = PATIENCE * overhead;
        (self.machine.now, self.machine.rows_arrived) = (target, disk.shelf.rows_arrived);
    }

    /// Loads all that is on a shelf.
    pub(super) fn bring_back(&mut self, mut shelf: Shelf<O>, restate_at: Stamp) -> Result<()> {
        shelf.flush()?;
        shelf.load(&mut self.machine, shelf.groups)?;
        let rows = std::mem::take(&mut shelf.withdrawn).into_iter().chain(self.machine.restate()?).collect();
        self.next.push(Segment { stamp: restate_at, rows })?;
        for block in &shelf.rows {
            for (moment, rows) in block.rows(shelf.groups, &self.machine.context)? {
                self.machine.push(moment, rows, &mut |segment| self.next.push(segment))?;
            }
        }
        Ok(())
    }
}
