//! An operator's state on disk, beside the rows that have come for it since.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Route;
use super::machine::Machine;
use super::rows::{RowWriter, read_rows};
use crate::checkpoint::{Extent, Piece, Share};
use crate::key::KeyRange;
use crate::runtime::ChainContext;
use crate::runtime::scratch::{Scratch, Spilled};
use crate::stamp::Moment;
use crate::state::{Facet, State, Weights, read_block};
use crate::wire::{Decoder, FieldCheck};
use crate::{Data, Operator, Result, Row};

/// A block that is in a scratch file, in the checkpoints, or in both.
pub(super) struct Block {
    groups: KeyRange,
    facet: Facet,
    spilled: Option<Spilled>,
    extent: Option<Extent>,
    /// For rows: none is of an earlier tick.
    pub earliest: Moment,
}

impl Block {
    fn read(
        &self,
        groups: KeyRange,
        context: &ChainContext,
        mut each: impl FnMut(Decoder<'_>, KeyRange, Option<&FieldCheck>) -> Result<()>,
    ) -> Result<()> {
        let Some(groups) = self.groups.overlap(groups) else { return Ok(()) };
        let check = self.extent.as_ref().and_then(|extent| context.create_field_check(extent));
        let each = |decoder: Decoder<'_>| each(decoder, groups, check.as_ref());
        match (&self.spilled, &self.extent) {
            (Some(spilled), _) => read_block(spilled.len, |part| spilled.read(part), groups, each),
            (None, extent) => {
                let bytes = context.fetch(extent.as_ref().expect("a block is somewhere"))?;
                read_block(bytes.len(), |part| Ok(Cow::Borrowed(&bytes[part])), groups, each)
            }
        }
    }

    /// The rows in some key groups, by tick.
    pub fn rows<T: Data>(
        &self,
        groups: KeyRange,
        context: &ChainContext,
    ) -> Result<BTreeMap<Moment, Vec<Row<T>>>> {
        let mut rows = BTreeMap::new();
        let read = |decoder: Decoder<'_>, _, check: Option<&FieldCheck>| {
            read_rows(decoder, check, &mut rows).map_err(|cause| context.unusable(cause))
        };
        self.read(groups, context, read).map(|()| rows)
    }
}

pub(super) struct Shelf<O: Operator> {
    /// The key groups that have anything here.
    pub groups: KeyRange,
    state: Vec<Block>,
    pub rows: Vec<Block>,
    writer: RowWriter<O::In>,
    scratch: Scratch,
    /// About how much memory the state would take, and the rows.
    pub state_bytes: usize,
    pub row_bytes: usize,
    pub weights: Option<Weights>,
    /// No tick before this has a timer or rows.
    pub first_work: Option<Moment>,
    /// Whether any of the state has had rows in the tick that it is in.
    pub rows_arrived: bool,
    /// Takes back what the state had restated. It goes out when the state restates it again.
    pub withdrawn: Vec<Row<O::Out>>,
    context: ChainContext,
}

impl<O: Operator> Shelf<O> {
    pub fn new(route: &Route<O::In>, context: &ChainContext) -> Self {
        Self {
            groups: context.groups(),
            state: Vec::new(),
            rows: Vec::new(),
            writer: RowWriter::new(route.clone(), context.groups().first()),
            scratch: Scratch::new(&context.worker.process.scratch),
            state_bytes: 0,
            row_bytes: 0,
            weights: None,
            first_work: None,
            rows_arrived: false,
            withdrawn: Vec::new(),
            context: context.clone(),
        }
    }

    /// Takes this worker's pieces of a checkpoint, and copies them to scratch if they are to stay here.
    pub fn adopt(&mut self, share: &Share, now: Moment, stays: bool) -> Result<()> {
        for (pieces, blocks) in [(&share.state, &mut self.state), (&share.rows, &mut self.rows)] {
            for Piece { groups, extent } in pieces {
                let Some(groups) = groups.overlap(self.groups) else { continue };
                let spilled = stays.then(|| self.scratch.append(&self.context.fetch(extent)?)).transpose()?;
                blocks.push(Block {
                    groups,
                    facet: Facet::WHOLE,
                    spilled,
                    extent: Some(extent.clone()),
                    earliest: now,
                });
            }
        }
        self.has_work_at(Some(now));
        Ok(())
    }

    fn has_work_at(&mut self, moment: Option<Moment>) {
        self.first_work = self.first_work.into_iter().chain(moment).min();
    }

    pub fn put_rows(&mut self, moment: Moment, rows: &[Row<O::In>]) -> Result<()> {
        let before = self.writer.len();
        self.context.run(|| self.writer.put(moment, rows))?;
        self.row_bytes += size_of_val(rows) + self.writer.len() - before;
        self.has_work_at(Some(moment));
        if self.writer.len() >= self.context.worker.limits.block { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some((block, earliest)) = self.writer.seal() {
            let spilled = Some(self.scratch.append(&block)?);
            self.rows.push(Block {
                groups: self.context.groups(),
                facet: Facet::WHOLE,
                spilled,
                extent: None,
                earliest,
            });
        }
        Ok(())
    }

    /// Takes all that a machine holds, which is of `groups`.
    pub fn put(&mut self, mut machine: Machine<O>, groups: KeyRange) -> Result<()> {
        for (moment, batches) in std::mem::take(&mut machine.waiting) {
            batches.into_iter().try_for_each(|rows| self.put_rows(moment, &rows))?;
        }
        self.withdrawn.extend(machine.restate()?.into_iter().map(|row| Row { diff: -row.diff, ..row }));
        self.state_bytes += machine.footprint();
        self.weights = self.weights.take().into_iter().chain(machine.state.weights()).reduce(Weights::plus);
        self.has_work_at(
            machine.timer().into_iter().chain(machine.rows_arrived.then_some(machine.now)).min(),
        );
        self.rows_arrived |= machine.rows_arrived;
        let (earliest, facet) = (machine.now, machine.facet);
        let mut store = |block: Vec<u8>| {
            let spilled = Some(self.scratch.append(&block)?);
            self.state.push(Block { groups, facet, spilled, extent: None, earliest });
            Ok(())
        };
        machine.save((groups, true), &mut store).map(drop)
    }

    /// Loads the state of some key groups, but not their rows.
    pub fn load(&self, machine: &mut Machine<O>, groups: KeyRange) -> Result<()> {
        let facet = machine.facet;
        let mut load =
            |decoder: Decoder<'_>, groups, check: Option<&FieldCheck>| machine.load(decoder, groups, check);
        self.state
            .iter()
            .filter(|block| block.facet.overlaps(facet))
            .try_for_each(|block| block.read(groups, &self.context, &mut load))?;
        machine.reschedule();
        Ok(())
    }

    /// Forgets the key groups before `rest`.
    pub fn narrow(&mut self, rest: KeyRange) {
        let share = |bytes: usize| bytes / self.groups.len() * rest.len();
        (self.state_bytes, self.row_bytes, self.groups) =
            (share(self.state_bytes), share(self.row_bytes), rest);
        for blocks in [&mut self.state, &mut self.rows] {
            blocks.retain_mut(|block| block.groups.overlap(rest).map(|left| block.groups = left).is_some());
        }
    }

    /// The pieces of its state and its rows. Only blocks that no checkpoint has yet are written.
    pub fn save(&mut self) -> Result<[Vec<Piece>; 2]> {
        self.flush()?;
        let piece = |block: &mut Block| {
            let extent = match (block.extent.take(), &block.spilled) {
                (Some(extent), _) => extent,
                (None, spilled) => {
                    self.context.upload(spilled.as_ref().expect("a block is somewhere").whole()?).extent
                }
            };
            Ok(Piece { groups: block.groups, extent: block.extent.insert(extent).clone() })
        };
        Ok([
            self.state.iter_mut().map(piece).collect::<Result<_>>()?,
            self.rows.iter_mut().map(piece).collect::<Result<_>>()?,
        ])
    }
}
