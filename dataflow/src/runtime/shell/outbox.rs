//! Results that wait on disk until those of all earlier ticks are out.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use crate::row::{BareRow, Segment};
use crate::runtime::ChainContext;
use crate::runtime::scratch::{Scratch, Spilled};
use crate::{Data, Result, Row, Stamp, wire};

/// About how many bytes make one of the items that backpressure counts.
const ITEM_BYTES: usize = 16;

pub(super) struct Outbox<T> {
    scratch: Scratch,
    segments: BTreeMap<Stamp, Vec<Spilled>>,
    values: PhantomData<T>,
}

impl<T: Data> Outbox<T> {
    pub fn new(context: &ChainContext) -> Self {
        Self {
            scratch: Scratch::new(&context.worker.process.scratch),
            segments: BTreeMap::new(),
            values: PhantomData,
        }
    }

    pub fn put(&mut self, Segment { stamp, rows }: Segment<T>) -> Result<()> {
        if self.segments.is_empty() {
            wire::check_round_trip::<BareRow<T>>(&rows[0].as_bare())?;
        }
        let spilled =
            self.scratch.append(&wire::to_bytes(&rows.iter().map(Row::as_bare).collect::<Vec<_>>())?)?;
        self.segments.entry(stamp).or_default().push(spilled);
        Ok(())
    }

    pub fn first(&self) -> Option<Stamp> {
        self.segments.keys().next().copied()
    }

    /// One of the earliest segments, and its size.
    pub fn take(&mut self) -> Result<Option<(Segment<T>, usize)>> {
        let Some(mut first) = self.segments.first_entry() else { return Ok(None) };
        let (stamp, spilled) = (*first.key(), first.get_mut().pop().expect("no stamp is left without one"));
        if first.get().is_empty() {
            first.remove();
        }
        let rows =
            wire::from_bytes::<Vec<BareRow<T>>>(&spilled.whole()?)?.into_iter().map(Row::from_bare).collect();
        Ok(Some((Segment { stamp, rows }, spilled.len / ITEM_BYTES)))
    }
}
