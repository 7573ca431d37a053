//! What is left of a stream once its retractions are taken off.

use std::marker::PhantomData;

use tidewheel_dataflow::state::{KeyedState, PREFETCH_DISTANCE};
use tidewheel_dataflow::{EventTime, KeyGroup, Operator, Output, Result, Row, Stream, Updates};

use crate::Key;
use crate::counts::add;

/// Adds [`net`](Net::net) to streams.
pub trait Net {
    /// One row for each record and time whose rows do not cancel out, with their sum, once the input has ended.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::operators::{Combine, Net};
    ///
    /// let stock = results([(0, ('a', 2)), (0, ('a', -1))], |moves| moves.combine(|it| it).net());
    /// assert_eq!(stock, ['a']);
    /// ```
    fn net(self) -> Self;
}

impl<T: Key> Net for Stream<T> {
    fn net(self) -> Self {
        self.operator("net", |rows| {
            let keyed = rows.with_time().exchange(|key| Some(KeyGroup::of(key)));
            keyed.apply("sums", Sums(PhantomData)).with_updates(Updates::NetChanges)
        })
    }
}

struct Sums<T>(PhantomData<T>);

impl<T: Key> Operator for Sums<T> {
    type In = (EventTime, T);
    type Out = T;
    type State = KeyedState<(EventTime, T), i64>;

    fn apply(&self, sums: &mut Self::State, rows: Vec<Row<Self::In>>, _: &mut Output<T>) -> Result<()> {
        let hashes: Vec<_> = rows.iter().map(|row| sums.hash(&row.value)).collect();
        for (at, row) in rows.into_iter().enumerate() {
            hashes.get(at + 2 * PREFETCH_DISTANCE).inspect(|hash| sums.prefetch_index(**hash));
            hashes.get(at + PREFETCH_DISTANCE).inspect(|hash| sums.prefetch_value(**hash));
            let place = sums.place(row.value, hashes[at]);
            let sum = sums.at(place).1;
            *sum = add(*sum, row.diff)?;
            if *sum == 0 {
                sums.remove(place);
            }
        }
        Ok(())
    }

    fn finish(&self, sums: Self::State, output: &mut Output<T>) {
        output.extend(
            sums.into_entries().map(|((time, value), sum)| Row::computed(value, time, sum)).collect(),
        );
    }
}
