//! The one way to write an operator that keeps state.

use std::sync::Arc;

use crate::lineage::OperatorInput;
use crate::runtime::Shell;
use crate::state::{Facet, Keeping, State};
use crate::{Data, Era, EventTime, LatenessSchedule, Result, Row, Stream, Tick, Updates};

/// Logic that sees a stream one tick at a time.
///
/// The operator itself is immutable and shared by all workers; whatever changes is in its
/// [`State`], timers included. Ticks come in order, and rows of later ticks wait until their turn.
/// Within a tick, batches come in any order, so the tick's net result must not depend on it.
pub trait Operator: Send + Sync + 'static {
    /// What it reads.
    type In: Data;
    /// What it emits.
    type Out: Data;
    /// What each worker keeps.
    type State: State;

    /// Whether [`Operator::restate`] is called. Such an operator must be followed directly by
    /// [`Stream::differential`], which then needs no copy of its input to be rebuilt from.
    const RESTATES: bool = false;

    /// Whether its state may be moved to disk when memory is short.
    const MAY_GO_TO_DISK: bool = true;

    /// Whether its results are right even if it has missed the earlier rows of a job. A checkpoint without its state
    /// is then resumed from, with no savepoint.
    const MAY_START_EMPTY: bool = false;

    /// Takes some of the current tick's rows.
    fn apply(
        &self,
        state: &mut Self::State,
        rows: Vec<Row<Self::In>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()>;

    /// Called once all rows of a tick are applied, if it had any or if [`Operator::timer`] is due.
    fn close_tick(&self, _state: &mut Self::State, _output: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// The next tick to close even if no row arrives in it. Ticks in between are skipped.
    fn timer(&self, _state: &Self::State) -> Option<Tick> {
        None
    }

    /// Emits again all rows of closed ticks that stand. It is called after the state has been loaded,
    /// and before it is put on disk. The rows may depend on which keys the state has.
    fn restate(&self, _state: &mut Self::State, _output: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Called after the state has been loaded, if the allowed lateness changes at `tick`. Timers that were
    /// derived from [`Output::lateness`] must be derived again, at the latest when `tick` closes.
    fn reschedule(&self, _state: &mut Self::State, _tick: Tick, _output: &Output<Self::Out>) {}

    /// Called once, after the last tick of the last era.
    fn finish(&self, _state: Self::State, _output: &mut Output<Self::Out>) {}
}

/// Where an operator puts the changes of the current tick.
pub struct Output<T> {
    pub(crate) era: Era,
    pub(crate) tick: Tick,
    pub(crate) rows: Vec<Row<T>>,
    pub(crate) load: usize,
    pub(crate) is_checkpointed: bool,
    pub(crate) rollbacks: u32,
    pub(crate) facet: Facet,
    pub(crate) lateness: LatenessSchedule,
    pub(crate) complete_from: EventTime,
}

/// How long an operator's state affects its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    WithinTick,
    AcrossTicks,
}

impl<T> Output<T> {
    /// The current tick.
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The current era.
    pub fn era(&self) -> Era {
        self.era
    }

    /// When the panes of the operator's input close.
    #[inline]
    pub fn lateness(&self) -> &LatenessSchedule {
        &self.lateness
    }

    /// The earliest time whose pane is open in the current tick.
    #[inline]
    pub fn open_from(&self) -> EventTime {
        self.lateness.open_from(self.tick)
    }

    /// Once the current tick has closed, no row with an earlier time can be added or retracted.
    #[inline]
    pub fn closed_before(&self) -> EventTime {
        self.lateness.closed_before(self.tick)
    }

    /// The time from which the operator has all records. It is [`EventTime::MIN`] unless an upgrade added the
    /// operator. A window that starts earlier is incomplete, and must not be emitted.
    #[inline]
    pub fn complete_from(&self) -> EventTime {
        self.complete_from
    }

    /// The facet that the state is of. See [`State::weights`].
    pub fn facet(&self) -> Facet {
        self.facet
    }

    /// How often the job has been set back to a savepoint that it had run past. What it emitted on
    /// the way is out, so numbers that must be unique can build on this.
    pub fn rollbacks(&self) -> u32 {
        self.rollbacks
    }

    /// Emits changes, such as the input's own, without copying them if they are the first.
    pub fn extend(&mut self, mut rows: Vec<Row<T>>) {
        if self.rows.is_empty() {
            self.rows = rows;
        } else {
            self.rows.append(&mut rows);
        }
    }

    /// Emits a change.
    #[inline]
    pub fn push(&mut self, row: Row<T>) {
        self.rows.push(row);
    }

    /// Emits a change that holds `items` items, so that backpressure counts it at its real size.
    pub fn push_large(&mut self, row: Row<T>, items: usize) {
        self.load += items;
        self.push(row);
    }
}

impl<T: Data> Stream<T> {
    /// Runs `operator` on each worker's share of the rows. `name` identifies its state, unless the
    /// user gives another. Call [`Stream::exchange`] first if rows with one key must meet.
    ///
    /// The result counts as revised unless [`Stream::with_updates`] says otherwise.
    pub fn apply<O: Operator<In = T>>(self, name: &str, operator: O) -> Stream<O::Out> {
        self.operator(name, |stream| {
            stream.plan.keeps_state();
            stream.apply_unnamed(name, Retention::AcrossTicks, operator)
        })
    }

    /// As [`Stream::apply`], for a step that needs no unique operator name.
    pub(crate) fn apply_unnamed<O: Operator<In = T>>(
        self,
        label: &str,
        retention: Retention,
        operator: O,
    ) -> Stream<O::Out> {
        let (operator, era, route) = (Arc::new(operator), self.shape.era, self.route.clone());
        let (is_revised, has_event_time) =
            (self.shape.updates != Updates::Appends, self.has_event_time() || self.has_late_rows());
        let mut stream = self.followed_by("apply", |plan, from, to| {
            let kept = match (O::State::KEEPING, route) {
                (Keeping::Saved, Some(route)) => Some((plan.add_part(label, O::State::VERSION), route)),
                (Keeping::Saved, None) => plan.cannot_be_saved("it does not directly follow an `exchange`"),
                (Keeping::Unsaved, _) => plan.cannot_be_saved("its `State` has no `save` and `load`"),
                (Keeping::Flushed, _) => None,
            };
            let input = OperatorInput { reader: to, is_revised, has_event_time };
            match &kept {
                Some((part, _)) if O::MAY_START_EMPTY => plan.set_optional(*part),
                Some((part, _)) if retention == Retention::AcrossTicks => plan.set_stateful(input, *part),
                None => plan.set_pre_aggregation(input),
                Some(_) => {}
            }
            plan.step(move |assembly| {
                assembly.shell((from, to), |context, next| {
                    Shell::new((Arc::clone(&operator), era), to, kept.clone(), context, next)
                });
                Ok(())
            });
        });
        stream.is_restated = O::RESTATES;
        stream.with_updates(Updates::Changes)
    }
}
