//! Holds records back until nothing can take them back.

use std::marker::PhantomData;

use tidewheel_dataflow::state::Ledger;
use tidewheel_dataflow::{
    Data, Error, EventTime, KeyGroup, Operator, Output, Result, Row, Stream, Tick, Updates, consolidate,
};

/// Adds [`settled`](Settled::settled) to streams.
pub trait Settled {
    /// Only the records that are never taken back, each once its allowed lateness has passed.
    /// Records without event time wait for the end of the input. The result is not revised.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let counts = results([(0, 'a'), (5, 'a')], |letters| {
    ///     let minutes = letters.key_by(|letter| *letter).window(Windows::tumbling(Span::minutes(1)));
    ///     minutes.early_results().count().map(|count| count.value).settled().changes()
    /// });
    /// assert_eq!(counts, [Change { diff: 1, value: 2 }]);
    /// ```
    fn settled(self) -> Self;
}

impl<T: Data> Settled for Stream<T> {
    fn settled(self) -> Self {
        if !self.is_revised() {
            return self;
        }
        let settling = Settling { has_event_time: self.has_event_time(), values: PhantomData };
        let settled = self.operator("settled", |rows| {
            rows.exchange(|value| Some(KeyGroup::of(value))).apply("settled", settling)
        });
        settled.with_updates(Updates::Appends)
    }
}

struct Settling<T> {
    has_event_time: bool,
    values: PhantomData<T>,
}

impl<T> Settling<T> {
    fn get_due_tick(&self, time: EventTime, output: &Output<T>) -> Tick {
        if self.has_event_time {
            output.lateness().closes_pane_of(time).max(output.tick())
        } else {
            Tick::MAX
        }
    }
}

impl<T: Data> Operator for Settling<T> {
    type In = T;
    type Out = T;
    type State = Ledger<T>;

    fn apply(&self, held: &mut Ledger<T>, rows: Vec<Row<T>>, output: &mut Output<T>) -> Result<()> {
        rows.into_iter().try_for_each(|row| {
            let due = Some(self.get_due_tick(row.time, output));
            held.extend(due, [row]);
            held.cancel(due)
        })
    }

    fn close_tick(&self, held: &mut Ledger<T>, output: &mut Output<T>) -> Result<()> {
        let mut rows = held.take(output.tick());
        consolidate(&mut rows)?;
        if rows.iter().any(|row| row.diff < 0) {
            return Err(Error::UnmatchedRetraction);
        }
        output.extend(rows);
        Ok(())
    }

    fn reschedule(&self, held: &mut Ledger<T>, _: Tick, output: &Output<T>) {
        held.reschedule(|row| self.get_due_tick(row.time, output));
    }

    fn timer(&self, held: &Ledger<T>) -> Option<Tick> {
        held.timer()
    }
}
