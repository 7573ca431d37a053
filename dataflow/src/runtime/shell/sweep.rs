//! Takes a state that is on disk through many ticks at once, a *shard* of its key groups at a time.
//!
//! Each shard is loaded, fed its rows, and written back. So the disk is only read and written in
//! long stretches, and the more ticks a sweep covers, the less each costs.

use std::time::{Duration, Instant};

use super::machine::{CLOSING, Machine};
use super::outbox::Outbox;
use super::sharding::Sharding;
use super::shelf::Shelf;
use crate::key::KeyRange;
use crate::row::Segment;
use crate::runtime::Port;
use crate::stamp::Moment;
use crate::{Operator, Result, Stamp};

/// How many rows go out between two pings.
const PING_ROWS: usize = 4096;

pub(super) struct Sweep<O: Operator> {
    /// What is being swept.
    pub shelf: Shelf<O>,
    pub target: Moment,
    /// For each block of rows, the earliest tick in it or any after it.
    earliest_from: Vec<Moment>,
    shards: Sharding,
    shard: Option<Shard<O>>,
    /// Whether every shard so far has run to the end, and closing its ticks emitted nothing.
    /// Its keys then simply are no more, so the sweep can be given up between two shards.
    pub leaves_no_trace: bool,
    restate_at: Stamp,
    unpinged: usize,
    /// How long loading and saving have taken.
    pub overhead: Duration,
}

struct Shard<O: Operator> {
    groups: KeyRange,
    machine: Machine<O>,
    blocks_read: usize,
    /// Its largest footprint so far, and when to look at that again.
    peak: (usize, Instant),
}

impl<O: Operator> Sweep<O> {
    /// `bytes` is how large the state may get on the way.
    pub fn new(
        mut shelf: Shelf<O>,
        target: Moment,
        (bytes, shard_bytes): (usize, usize),
        restate_at: Stamp,
    ) -> Result<Self> {
        shelf.flush()?;
        let has_facets = shelf.weights.is_some();
        let shards = Sharding::new(shelf.groups, shelf.weights.as_ref(), bytes, shard_bytes);
        let earlier = |earliest: &mut Moment, moment: Moment| {
            *earliest = moment.min(*earliest);
            Some(*earliest)
        };
        let mut earliest_from: Vec<_> =
            shelf.rows.iter().rev().map(|block| block.earliest).scan(target, earlier).collect();
        earliest_from.reverse();
        Ok(Self {
            shards,
            shelf,
            target,
            earliest_from,
            shard: None,
            leaves_no_trace: target > CLOSING && !O::RESTATES && !has_facets,
            restate_at,
            unpinged: 0,
            overhead: Duration::ZERO,
        })
    }

    /// The key groups that are left, if it is between two shards.
    pub fn rest(&self) -> Option<KeyRange> {
        self.shards.rest().filter(|_| self.shard.is_none())
    }

    pub fn is_done(&self) -> bool {
        self.shards.is_done() && self.shard.is_none()
    }

    /// Does a little. `start` is at the tick that the sweep starts from, whose results go straight to
    /// `next`. Those of later ticks go to `outbox`, and the state to `new`.
    pub fn work(
        &mut self,
        start: &Machine<O>,
        (new, outbox): (&mut Shelf<O>, &mut Outbox<O::Out>),
        next: &Port<O::Out>,
    ) -> Result<()> {
        let (context, began) = (&start.context, Instant::now());
        let Some(Shard { groups, machine, blocks_read, peak }) = &mut self.shard else {
            let ((groups, facet), mut machine) = (self.shards.next(), start.blank());
            machine.facet = facet;
            self.shelf.load(&mut machine, groups)?;
            let rows =
                std::mem::take(&mut self.shelf.withdrawn).into_iter().chain(machine.restate()?).collect();
            next.push(Segment { stamp: self.restate_at, rows })?;
            self.shard = Some(Shard { groups, machine, blocks_read: 0, peak: (0, began) });
            self.overhead += began.elapsed();
            context.worker.open_shards.update(|shards| shards + 1);
            return Ok(());
        };
        // It must be seen before the last tick frees it.
        if began >= peak.1 || machine.now == CLOSING {
            *peak = (peak.0.max(machine.footprint()), began + 20 * began.elapsed());
        }
        let mut emit = |segment: Segment<O::Out>| {
            if segment.stamp.moment() > start.now {
                return outbox.put(segment);
            }
            self.unpinged += segment.rows.len();
            next.push(segment)
        };
        let complete_before = self.earliest_from.get(*blocks_read).copied().unwrap_or(self.target);
        if machine.now < complete_before {
            if machine.step(complete_before, &mut emit)? > 0 {
                self.leaves_no_trace = false;
            }
            machine.release(&mut emit)?;
        } else if let Some(block) = self.shelf.rows.get(*blocks_read) {
            *blocks_read += 1;
            for (moment, rows) in block.rows(*groups, context)? {
                self.leaves_no_trace &= moment <= start.now;
                if moment <= self.target {
                    machine.push(moment, rows, &mut emit)?;
                } else if machine.facet.is_first() {
                    new.put_rows(moment, &rows)?;
                }
            }
        } else if let Some(Shard { groups, machine, peak, .. }) = self.shard.take() {
            self.shards.learn(peak.0.max(machine.footprint()));
            new.put(machine, groups)?;
            self.overhead += began.elapsed();
            context.worker.open_shards.update(|shards| shards - 1);
        }
        if !self.leaves_no_trace {
            context.has_reached(self.target);
        }
        if self.unpinged >= PING_ROWS {
            self.unpinged = 0;
            context.ping();
        }
        Ok(())
    }
}
