//! The rows that wait for a sink until their stamp is complete, and the order in which it gets them.
//!
//! If they are more than memory allows, they go to disk as sorted runs, and are merged from there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::ChainContext;
use super::scratch::{Scratch, Spilled};
use crate::checkpoint::Piece;
use crate::row::{Segment, sort_by_place};
use crate::state::{PREFETCH_DISTANCE, prefetch_strings, typical_size};
use crate::{Data, Result, Row, Stamp, canonical, wire};

/// How many runs can be merged in the memory that one takes.
const FAN_IN: usize = 256;

/// Rows by stamp. A block, on disk or in a checkpoint, is one of these.
type Rows<T> = BTreeMap<Stamp, Vec<Row<T>>>;
/// Blocks in order, each beside its place in the checkpoints once it has one.
type Run = Vec<(Spilled, Option<Piece>)>;

pub(crate) struct Backlog<T> {
    in_memory: Rows<T>,
    /// About how much memory the rows of each stamp take, and all of them.
    bytes: (BTreeMap<Stamp, usize>, usize),
    on_disk: BTreeMap<Stamp, Vec<Run>>,
    context: ChainContext,
}

impl<T: Data> Backlog<T> {
    pub fn new(pieces: &[Piece], context: ChainContext) -> Result<Self> {
        let mut backlog =
            Self { in_memory: Rows::new(), bytes: Default::default(), on_disk: BTreeMap::new(), context };
        for piece in pieces {
            let (bytes, check) =
                (backlog.context.fetch(&piece.extent)?, backlog.context.create_field_check(&piece.extent));
            let block = wire::Names::split_off(&bytes).and_then(|(values, names)| {
                wire::Decoder::new(values, &names).take_stored::<Rows<T>>(check.as_ref())
            });
            for (stamp, rows) in block.map_err(|cause| backlog.context.unusable(cause))? {
                backlog.push(Segment { stamp, rows })?;
            }
        }
        Ok(backlog)
    }

    pub fn push(&mut self, Segment { stamp, mut rows }: Segment<T>) -> Result<()> {
        let bytes = rows.len() * typical_size(rows.first());
        *self.bytes.0.entry(stamp).or_default() += bytes;
        self.bytes.1 += bytes;
        self.in_memory.entry(stamp).or_default().append(&mut rows);
        if self.bytes.1 > self.context.worker.limits.shard {
            let mut scratch = Scratch::new(&self.context.worker.process.scratch);
            while let Some(stamp) = self.in_memory.keys().next().copied() {
                self.spill(stamp, &mut scratch)?;
            }
        }
        Ok(())
    }

    /// The rows of a stamp that are in memory, in order, and their size.
    fn take_sorted(&mut self, stamp: Stamp) -> (Vec<Row<T>>, usize) {
        let (mut rows, bytes) =
            (self.in_memory.remove(&stamp).unwrap_or_default(), self.bytes.0.remove(&stamp).unwrap_or(0));
        self.bytes.1 -= bytes;
        sort_by_place(&mut rows, |row| row.origin);
        (rows, bytes)
    }

    fn spill(&mut self, stamp: Stamp, scratch: &mut Scratch) -> Result<()> {
        let (rows, bytes) = self.take_sorted(stamp);
        let Some(first) = rows.first() else { return Ok(()) };
        wire::check_round_trip::<T>(&first.value)?;
        let block_rows = self.context.worker.limits.shard / FAN_IN / bytes.div_ceil(rows.len()) + 1;
        let block = |rows| Ok((scratch.append(&wire::to_bytes(&BTreeMap::from([(stamp, rows)]))?)?, None));
        let run = rows.chunks(block_rows).map(block).collect::<Result<_>>()?;
        self.on_disk.entry(stamp).or_default().push(run);
        Ok(())
    }

    /// Gives out the rows below `frontier`, by stamp, origin and value. Says whether there were any.
    pub fn drain(&mut self, frontier: Stamp, mut write: impl FnMut(Row<T>) -> Result<()>) -> Result<bool> {
        let mut has_written = false;
        let first = |backlog: &Self| {
            backlog.in_memory.keys().take(1).chain(backlog.on_disk.keys().take(1)).min().copied()
        };
        while let Some(stamp) = first(self).filter(|stamp| *stamp < frontier) {
            let mut rows = self.take_sorted(stamp).0.into_iter();
            if let Some(runs) = self.on_disk.remove(&stamp) {
                let on_disk = runs.into_iter().map(|run| (Vec::new().into_iter(), run.into_iter()));
                merge(on_disk.chain([(rows, Vec::new().into_iter())]).collect(), &mut write)?;
            } else {
                while let Some(row) = rows.next() {
                    rows.as_slice().get(PREFETCH_DISTANCE / 4).inspect(|row| prefetch_strings(&row.value));
                    write(row)?;
                }
            }
            has_written = true;
        }
        Ok(has_written)
    }

    /// Adds all rows to the checkpoint that is being taken.
    pub fn save(&mut self) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for (spilled, piece) in self.on_disk.values_mut().flatten().flatten() {
            let saved =
                piece.take().map_or_else(|| spilled.whole().map(|block| self.context.upload(block)), Ok)?;
            pieces.push(piece.insert(saved).clone());
        }
        if let Some(first) = self.in_memory.values().flatten().next() {
            wire::check_round_trip::<T>(&first.value)?;
            pieces.push(self.context.upload(wire::to_bytes(&self.in_memory)?));
        }
        Ok(pieces)
    }
}

/// The rows of a run that have been read, and its other blocks.
type Reading<T> = (std::vec::IntoIter<Row<T>>, <Run as IntoIterator>::IntoIter);

fn merge<T: Data>(mut runs: Vec<Reading<T>>, write: &mut impl FnMut(Row<T>) -> Result<()>) -> Result<()> {
    let head = |number: usize, (rows, blocks): &mut Reading<T>| -> Result<_> {
        if rows.as_slice().is_empty()
            && let Some((block, _)) = blocks.next()
        {
            *rows = wire::from_bytes::<Rows<T>>(&block.whole()?)?
                .into_values()
                .next()
                .unwrap_or_default()
                .into_iter();
        }
        Ok(rows.as_slice().first().map(|row| Reverse((row.origin, canonical::bytes(&row.value), number))))
    };
    let heads = runs.iter_mut().enumerate().filter_map(|(number, run)| head(number, run).transpose());
    let mut heads: BinaryHeap<_> = heads.collect::<Result<_>>()?;
    while let Some(Reverse((.., number))) = heads.pop() {
        runs[number].0.next().into_iter().try_for_each(&mut *write)?;
        heads.extend(head(number, &mut runs[number])?);
    }
    Ok(())
}
