//! The escape hatch to timely and differential.

pub use {differential_dataflow, timely};

use std::marker::PhantomData;

use differential_dataflow::{AsCollection, VecCollection};
use serde::{Deserialize, Serialize};
use timely::dataflow::operators::vec::Map;

use crate::operator::Retention;
use crate::row::Segment;
use crate::runtime::{Assembly, Gate, Port, PortId};
use crate::state::{Anywhere, ByValue, Grouping, Ledger};
use crate::{Data, EventTime, Operator, Output, Result, Row, Stamp, Stream, Updates};

/// A stream as differential sees it: each record beside its event time. Its `inner` is a timely stream.
pub type Changes<'scope, T> = VecCollection<'scope, Stamp, (T, EventTime), i64>;

impl<T: Data> Stream<T> {
    /// Passes the stream through a piece of differential dataflow, which `build` makes on each worker.
    ///
    /// The result counts as revised, and has no event time, since differential may change a record
    /// of any age. If yours only changes records in open panes, use [`Stream::differential_in_time`].
    ///
    /// Checkpoints keep its input, and a restart computes it again from that, as of one moment. It stays
    /// in memory. In a cluster, wrap values with flattened or tagged fields in [`Packed`](crate::wire::Packed).
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let distinct = results([(0, 'a'), (1, 'a'), (2, 'b')], |letters| {
    ///     letters.differential(|rows| rows.map(|(letter, _)| (letter, EventTime::MIN)).distinct_core())
    /// });
    /// assert_eq!(distinct, ['a', 'b']);
    /// ```
    pub fn differential<U: Data>(
        self,
        build: impl for<'scope> Fn(Changes<'scope, T>) -> Changes<'scope, U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.differential_in_time(build).undated()
    }

    /// As [`Stream::differential`], but vouches that each change is dated in a pane that is still open.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let counts = results([(0, 'a'), (0, 'a'), (1, 'a')], |letters| {
    ///     let distinct = letters.differential_in_time(|rows| rows.distinct_core());
    ///     distinct.key_by(|letter| *letter).window(Windows::tumbling(Span::minutes(1))).count()
    /// });
    /// assert_eq!(counts[0].value, 2);
    /// ```
    pub fn differential_in_time<U: Data>(
        self,
        build: impl for<'scope> Fn(Changes<'scope, T>) -> Changes<'scope, U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.operator("differential", |stream| {
            let stream = match () {
                () if stream.is_restated => stream,
                // Only a retraction has to meet its record.
                () if stream.is_revised() => stream.journalled::<ByValue>(),
                () => stream.journalled::<Anywhere>(),
            };
            let results = stream.followed_by("differential", |plan, from, to| {
                let (part, ungated) = (plan.add_part("differential", 1), plan.new_port(None));
                plan.keeps_state();
                plan.step(move |assembly| {
                    let input = leave(assembly, from);
                    assembly.enter_from_differential(build(input).inner, ungated, unpack);
                    assembly.chain((ungated, to), |context, next: Port<U>| Gate::new(part, context, next))
                });
            });
            results.with_updates(Updates::Changes)
        })
    }

    /// Keeps a copy of the rows, if there are checkpoints, to build differential's state from again.
    fn journalled<By: Grouping<T>>(self) -> Self {
        let journal = Journal { is_revised: self.is_revised(), values: PhantomData::<(T, By)> };
        self.exchange(By::group).apply_unnamed("journal", Retention::AcrossTicks, journal)
    }

    /// As [`Stream::differential`], for two streams.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let without_a = results([(0, 'a'), (0, 'b')], |letters| {
    ///     letters.clone().differential_with(letters.filter(|letter| *letter == 'a'), |all, a| all.concat(a.negate()))
    /// });
    /// assert_eq!(without_a, ['b']);
    /// ```
    pub fn differential_with<U: Data, V: Data>(
        self,
        other: Stream<U>,
        build: impl for<'scope> Fn(Changes<'scope, T>, Changes<'scope, U>) -> Changes<'scope, V>
        + Send
        + Sync
        + 'static,
    ) -> Stream<V> {
        // As one stream, so that both are saved at the same tick.
        self.operator("differential", |first| {
            let both = first.map(Side::First).union(other.map(Side::Second));
            both.differential(move |both| {
                let first =
                    both.clone().flat_map(
                        |(side, time)| if let Side::First(it) = side { Some((it, time)) } else { None },
                    );
                build(
                    first,
                    both.flat_map(
                        |(side, time)| if let Side::Second(it) = side { Some((it, time)) } else { None },
                    ),
                )
            })
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Side<T, U> {
    First(T),
    Second(U),
}

/// Passes each tick's rows on when it closes.
struct Journal<T, By> {
    is_revised: bool,
    values: PhantomData<(T, By)>,
}

impl<T: Data, By: Grouping<T>> Operator for Journal<T, By> {
    type In = T;
    type Out = T;
    type State = Ledger<T, By>;
    const RESTATES: bool = true;
    // What differential has built from it stays in memory anyway.
    const MAY_GO_TO_DISK: bool = false;

    fn apply(&self, ledger: &mut Self::State, rows: Vec<Row<T>>, output: &mut Output<T>) -> Result<()> {
        if output.is_checkpointed {
            ledger.extend(Some(output.tick()), rows)
        } else {
            output.extend(rows)
        }
        Ok(())
    }

    fn close_tick(&self, ledger: &mut Self::State, output: &mut Output<T>) -> Result<()> {
        let rows = ledger.take(output.tick());
        ledger.extend(None, rows.iter().map(|row| Row::computed(row.value.clone(), row.time, row.diff)));
        output.extend(rows);
        if self.is_revised { ledger.cancel(None) } else { Ok(()) }
    }

    fn restate(&self, ledger: &mut Self::State, output: &mut Output<T>) -> Result<()> {
        output.extend(ledger.kept().to_vec());
        Ok(())
    }
}

fn leave<'scope, T: Data>(assembly: &mut Assembly<'scope>, from: PortId) -> Changes<'scope, T> {
    assembly.note_foreign_code();
    // At the end of the tick, all of its rows are simultaneous, however they were batched.
    let updates = |Segment { stamp, rows }: Segment<T>| {
        rows.into_iter().map(move |row| ((row.value, row.time), Stamp::end_of(stamp.moment()), row.diff))
    };
    assembly.leave::<T>(from).flat_map(updates).as_collection()
}

fn unpack<T: Data>(mut updates: Vec<((T, EventTime), Stamp, i64)>, port: &Port<T>) -> Result<()> {
    let mut segments: Vec<Segment<T>> = Vec::new();
    updates.sort_by_key(|(_, stamp, _)| *stamp);
    for ((value, time), stamp, diff) in updates {
        let row = Row::computed(value, time, diff);
        match segments.last_mut() {
            Some(last) if last.stamp == stamp => last.rows.push(row),
            _ => segments.push(Segment { stamp, rows: vec![row] }),
        }
    }
    segments.into_iter().try_for_each(|segment| port.push(segment))
}
