//! Lets out of a piece of differential dataflow only what is complete, and only once.
//!
//! Nothing inside differential is saved. After a restart it is fed its input again, and the gate
//! drops the results that had passed before.

use std::collections::BTreeMap;

use super::{ChainContext, Port, Stage};
use crate::checkpoint::Share;
use crate::row::Segment;
use crate::stamp::successor;
use crate::{Data, Result, Row, Stamp};

pub(crate) struct Gate<T> {
    part: usize,
    /// All rows below this have passed, in this run or before it.
    passed: Stamp,
    /// The same, for this run.
    frontier: Stamp,
    waiting: BTreeMap<Stamp, Vec<Row<T>>>,
    context: ChainContext,
    next: Port<T>,
}

impl<T> Gate<T> {
    pub fn new(part: usize, context: ChainContext, next: Port<T>) -> Result<Self> {
        let passed = context.resumed_marks(part)?.into_iter().min().unwrap_or(Stamp::START);
        Ok(Self { part, passed, frontier: Stamp::START, waiting: BTreeMap::new(), context, next })
    }
}

impl<T: Data> Stage<T> for Gate<T> {
    fn push(&mut self, mut segment: Segment<T>) -> Result<()> {
        if segment.stamp >= self.passed {
            self.waiting.entry(segment.stamp).or_default().append(&mut segment.rows);
        }
        Ok(())
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        let allowed = match self.context.within_horizon(frontier.moment()) {
            horizon if horizon < frontier.moment() => Stamp::end_of(horizon),
            _ => frontier.min(Stamp::end_of(frontier.moment())),
        };
        self.frontier = self.frontier.max(allowed);
        self.passed = self.passed.max(self.frontier);
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < self.frontier) {
            let (stamp, rows) = first.remove_entry();
            self.context.has_reached(successor(stamp.moment()));
            self.next.push(Segment { stamp, rows })?;
        }
        self.next.advance(self.frontier)
    }

    fn settle(&mut self) -> Result<bool> {
        let is_settled = self.next.settle()?;
        if is_settled && self.context.is_checkpointed() {
            self.context.record(self.part, Share::of(&self.passed), None);
        }
        Ok(is_settled)
    }
}
