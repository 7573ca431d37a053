//! Saves an operator's state to a checkpoint, restores it, and moves it to disk.
//!
//! A checkpoint holds a *log* of each state: one whole save, and what changed at each save since.
//! When the log has grown well beyond the state, the next save is whole, and the log starts over.

use std::time::Instant;

use super::Shell;
use super::on_disk::OnDisk;
use super::outbox::Outbox;
use super::rows::RowWriter;
use super::shelf::Shelf;
use crate::checkpoint::{OperatorMark, Piece, Share};
use crate::runtime::budget::{Footprint, Resident};
use crate::state::{State, Weights};
use crate::{Operator, Result, Stamp};

/// A log may have this many pieces, and one more for each `BYTES_PER_PIECE` of state.
const PIECES: usize = 64;
const BYTES_PER_PIECE: usize = 1 << 20;
/// And this many saves, empty ones included.
const SAVES: usize = 4096;
/// How much more an operator loses on disk if it closes ticks meanwhile.
const LOSS_WHILE_LIVE: usize = 16;

#[derive(Default)]
pub(super) struct Log {
    /// The pieces of each save.
    saves: Vec<Vec<Piece>>,
    whole_bytes: usize,
}

impl Log {
    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.saves.iter().flatten()
    }

    fn bytes(&self) -> usize {
        self.pieces().map(|piece| piece.extent.length as usize).sum()
    }

    fn is_worth_keeping(&self, footprint: usize) -> bool {
        self.bytes() <= (footprint / 2 * 3).max(2 * self.whole_bytes)
            && self.pieces().count() < PIECES + footprint / BYTES_PER_PIECE
            && self.saves.len() < SAVES
    }
}

impl<O: Operator> Shell<O> {
    pub(super) fn new_shelf(&self) -> Shelf<O> {
        Shelf::new(&self.kept.as_ref().expect("only saved state goes to disk").route, &self.machine.context)
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let context = self.machine.context.clone();
        let Some(kept) = self.kept.as_mut().filter(|_| context.is_checkpointed()) else { return Ok(()) };
        let ([state, rows], footprint) = match &mut self.on_disk {
            Some(disk) => (disk.shelf.save()?, disk.bytes()),
            None => {
                let (footprint, mut new, mut rows) = (self.machine.footprint(), Vec::new(), Vec::new());
                let log = kept.log.take().filter(|log| log.is_worth_keeping(footprint));
                let obsolete = self.machine.save((context.groups(), log.is_none()), &mut |block| {
                    new.push(context.upload(block));
                    Ok(())
                })?;
                let log = kept.log.insert(log.filter(|_| obsolete.is_some()).unwrap_or_default());
                log.saves.drain(..obsolete.unwrap_or(0));
                log.saves.push(new);
                log.whole_bytes = if obsolete.is_none() { log.bytes() } else { log.whole_bytes };

                let mut writer = RowWriter::new(kept.route.clone(), context.groups().first());
                let batches = self
                    .machine
                    .waiting
                    .iter()
                    .flat_map(|(moment, all)| all.iter().map(|rows| (*moment, rows)));
                for (moment, batch) in batches {
                    context.run(|| writer.put(moment, batch))?;
                    if writer.len() >= context.worker.limits.block {
                        rows.extend(writer.seal().map(|(block, _)| context.upload(block)));
                    }
                }
                rows.extend(writer.seal().map(|(block, _)| context.upload(block)));
                ([log.pieces().cloned().collect(), rows], footprint)
            }
        };
        let weights = self
            .on_disk
            .as_ref()
            .map_or_else(|| self.machine.state.weights(), |disk| disk.shelf.weights.clone());
        let mark = OperatorMark {
            now: self.machine.now,
            rows_arrived: self.machine.rows_arrived,
            footprint,
            weights,
            emitted_before: Some(self.machine.emitted_before.get()),
        };
        context.record(kept.part, Share { state, rows, ..Share::of(&mark) }, None);
        Ok(())
    }
}

impl<O: Operator> Resident for Shell<O> {
    fn restore(&mut self, room: usize) -> Result<()> {
        let context = self.machine.context.clone();
        let Some(part) = self.kept.as_ref().map(|kept| kept.part) else { return Ok(()) };
        let (marks, began) = (context.resumed_marks::<OperatorMark>(part)?, Instant::now());
        // Those that are further have nothing left to do.
        let Some((now, share)) = marks.iter().map(|mark| mark.now).min().zip(context.resumed(part)) else {
            return Ok(());
        };
        if std::mem::replace(&mut self.machine.now, now) != now {
            self.has_moved(None);
        }
        self.machine.emitted_before.set(context.get_emitted_before(self.port)?);
        self.machine.rows_arrived = marks.iter().any(|mark| mark.rows_arrived);
        let bytes = marks.iter().map(|mark| mark.footprint).sum::<usize>() / context.worker.peers;
        let (mut shelf, stays) =
            (self.new_shelf(), O::MAY_GO_TO_DISK && bytes > room.max(context.worker.limits.trifle()));
        shelf.adopt(share, now, stays)?;
        if !stays {
            return self.bring_back(shelf, Stamp::START);
        }
        shelf.state_bytes = bytes;
        shelf.weights = marks.into_iter().filter_map(|mark| mark.weights).reduce(Weights::plus);
        self.on_disk = Some(OnDisk::new(shelf, Outbox::new(&context), began.elapsed()));
        if O::RESTATES {
            self.start_sweep(now, Stamp::START)?;
            let disk = self.on_disk.as_mut().expect("just set");
            while let Some(sweep) = disk.sweep.as_mut().filter(|sweep| !sweep.is_done()) {
                sweep.work(&self.machine, (&mut disk.shelf, &mut disk.outbox), &self.next)?;
            }
            self.end_sweep();
        }
        Ok(())
    }

    fn footprint(&self) -> Footprint {
        let loss = if self.machine.is_in_hindsight() { 1 } else { LOSS_WHILE_LIVE };
        let can_move = O::MAY_GO_TO_DISK && self.kept.is_some() && self.on_disk.is_none();
        Footprint { bytes: self.machine.footprint(), loss: can_move.then_some(loss) }
    }

    fn shelve(&mut self) -> Result<()> {
        let (mut shelf, blank, began) = (self.new_shelf(), self.machine.blank(), Instant::now());
        shelf.put(std::mem::replace(&mut self.machine, blank), shelf.groups)?;
        self.kept.iter_mut().for_each(|kept| kept.log = None);
        self.on_disk = Some(OnDisk::new(shelf, Outbox::new(&self.machine.context), began.elapsed()));
        Ok(())
    }
}
