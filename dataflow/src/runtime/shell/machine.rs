//! One state of an operator, taken through its ticks in order.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::key::KeyRange;
use crate::row::Segment;
use crate::runtime::{ChainContext, PortId};
use crate::stamp::Moment;
use crate::state::{BlockWriter, Facet, Loading, Saving, State, typical_size};
use crate::wire::{Decoder, FieldCheck};
use crate::{Era, EventTime, LatenessSchedule, Operator, Output, Result, Row, Span, Stamp, Tick};

pub(super) const CLOSING: Moment = (Era::Closing, Tick::MIN);

/// Takes what an operator emits.
pub(super) type Emit<'a, T> = &'a mut dyn FnMut(Segment<T>) -> Result<()>;

pub(super) struct Machine<O: Operator> {
    operator: Arc<O>,
    era: Era,
    lateness: LatenessSchedule,
    complete_from: EventTime,
    /// A time above those of all rows emitted so far. Kept only with checkpoints, and shared by all shards.
    pub emitted_before: Rc<Cell<EventTime>>,
    pub context: ChainContext,
    pub state: O::State,
    pub facet: Facet,
    /// The lowest tick that is not closed. Its rows are applied as they come.
    pub now: Moment,
    pub rows_arrived: bool,
    pub waiting: BTreeMap<Moment, Vec<Vec<Row<O::In>>>>,
}

impl<O: Operator> Machine<O> {
    pub fn new(operator: Arc<O>, era: Era, port: PortId, context: ChainContext) -> Self {
        let (state, waiting) = (O::State::default(), BTreeMap::new());
        Self {
            operator,
            era,
            lateness: context.get_lateness_schedule(port),
            complete_from: context.get_complete_from(port),
            emitted_before: Rc::new(Cell::new(EventTime::MIN)),
            context,
            state,
            facet: Facet::WHOLE,
            now: (era, Tick::MIN),
            rows_arrived: false,
            waiting,
        }
    }

    /// Another at the same tick, with no state and no rows.
    pub fn blank(&self) -> Self {
        Self {
            operator: Arc::clone(&self.operator),
            lateness: self.lateness.clone(),
            emitted_before: Rc::clone(&self.emitted_before),
            context: self.context.clone(),
            state: O::State::default(),
            facet: Facet::WHOLE,
            waiting: BTreeMap::new(),
            ..*self
        }
    }

    /// Whether it is still in the one tick in which all records come in hindsight.
    pub fn is_in_hindsight(&self) -> bool {
        self.now == (Era::Hindsight, Tick::MIN)
    }

    fn create_output(&self) -> Output<O::Out> {
        let (era, tick) = self.now;
        Output {
            era,
            tick,
            rows: Vec::new(),
            load: 0,
            is_checkpointed: self.context.is_checkpointed(),
            rollbacks: self.context.rollbacks(),
            facet: self.facet,
            lateness: self.lateness.clone(),
            complete_from: self.complete_from,
        }
    }

    /// Runs some of the operator's code, passes its output on, and returns the output's size.
    fn run(
        &mut self,
        emit: Emit<'_, O::Out>,
        code: impl FnOnce(&O, &mut O::State, &mut Output<O::Out>) -> Result<()>,
    ) -> Result<usize> {
        let mut output = self.create_output();
        self.context.run(|| code(&self.operator, &mut self.state, &mut output))?;
        if output.is_checkpointed
            && let Some(latest) = output.rows.iter().map(|row| row.time).max()
        {
            self.emitted_before.update(|before| before.max(latest + Span::MILLISECOND));
        }
        let size = output.load + output.rows.len();
        if !output.rows.is_empty() {
            // Which batch a result comes out with depends on scheduling, so all get the tick's last stamp.
            emit(Segment { stamp: Stamp::end_of(self.now), rows: output.rows })?;
        }
        Ok(size)
    }

    pub fn push(&mut self, moment: Moment, rows: Vec<Row<O::In>>, emit: Emit<'_, O::Out>) -> Result<()> {
        if moment > self.now {
            self.waiting.entry(moment).or_default().push(rows);
            return Ok(());
        }
        self.rows_arrived = true;
        self.run(emit, |operator, state, output| operator.apply(state, rows, output)).map(drop)
    }

    pub fn timer(&self) -> Option<Moment> {
        self.operator.timer(&self.state).map(|tick| (self.era, tick))
    }

    /// Closes the tick without leaving it, and returns the size of the output.
    pub fn close(&mut self, emit: Emit<'_, O::Out>) -> Result<usize> {
        let is_due =
            std::mem::take(&mut self.rows_arrived) || self.timer().is_some_and(|timer| timer <= self.now);
        if is_due { self.run(emit, O::close_tick) } else { Ok(0) }
    }

    /// Closes the tick, and moves to the next that has rows or a timer, or to `target` if that is
    /// first. Returns the size of the output. [`Machine::release`] must follow.
    pub fn step(&mut self, target: Moment, emit: Emit<'_, O::Out>) -> Result<usize> {
        let mut size = self.close(emit)?;
        if self.now == CLOSING {
            size += self.run(emit, |operator, state, output| {
                // Taking the state frees it now, while operators downstream still have work to do.
                operator.finish(std::mem::take(state), output);
                Ok(())
            })?;
        }
        let stops = [self.waiting.keys().next().copied(), self.timer(), Some(CLOSING)];
        self.now = stops.into_iter().flatten().filter(|stop| *stop > self.now).fold(target, Ord::min);
        Ok(size)
    }

    /// Applies the rows that have waited for this tick.
    pub fn release(&mut self, emit: Emit<'_, O::Out>) -> Result<()> {
        self.waiting
            .remove(&self.now)
            .into_iter()
            .flatten()
            .try_for_each(|rows| self.push(self.now, rows, emit))
    }

    /// The rows that [`Operator::restate`] gives.
    pub fn restate(&mut self) -> Result<Vec<Row<O::Out>>> {
        let mut standing = Vec::new();
        if O::RESTATES {
            let mut keep = |segment: Segment<O::Out>| {
                standing = segment.rows;
                Ok(())
            };
            self.run(&mut keep, O::restate)?;
        }
        Ok(standing)
    }

    /// Has the state write its entries, and says how many of the earlier saves that makes obsolete, if not all.
    pub fn save(
        &mut self,
        (groups, is_whole): (KeyRange, bool),
        store: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<Option<usize>> {
        let (writer, block_bytes) = (BlockWriter::default(), self.context.worker.limits.block);
        let mut saving = Saving { writer, block_bytes, store, is_whole, obsolete: 0, groups, now: self.now };
        self.context.run(|| self.state.save(&mut saving))?;
        saving.flush().map(|()| (!saving.is_whole).then_some(saving.obsolete))
    }

    pub fn load(&mut self, decoder: Decoder<'_>, groups: KeyRange, check: Option<&FieldCheck>) -> Result<()> {
        let loaded = self.context.run(|| {
            self.state.load(&mut Loading { decoder, check, groups, facet: self.facet, now: self.now })
        });
        loaded.map_err(|cause| self.context.unusable(cause))
    }

    /// Updates the timers of a state that has just been loaded, if the lateness is yet to change.
    pub fn reschedule(&mut self) {
        let (era, now) = self.now;
        if let Some(tick) = self.lateness.find_next_change(now).filter(|_| era == self.era) {
            let output = self.create_output();
            self.context.run(|| self.operator.reschedule(&mut self.state, tick, &output));
        }
    }

    pub fn footprint(&self) -> usize {
        let batches = || self.waiting.values().flatten();
        let waiting = batches().map(Vec::capacity).sum::<usize>() * typical_size(batches().flatten());
        self.context.run(|| self.state.footprint()) + waiting
    }
}
