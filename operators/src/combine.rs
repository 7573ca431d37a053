//! Adds up the rows of frequent cells on the worker where they already are.
//!
//! Rows are gathered into batches small enough for the processor's cache, and a row whose cell is
//! already in the batch is added to that one. A hot cell so costs whoever is downstream one row a batch.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use foldhash::fast::RandomState;
use tidewheel_dataflow::state::{Keeping, State};
use tidewheel_dataflow::{Data, Error, Operator, Output, Result, Row, Stream, Timing, push_in_place};

/// How many distinct rows make a batch.
const BATCH: usize = 4096;
const SLOTS: usize = 2 * BATCH;

/// Adds [`combine`](Combine::combine) to streams.
pub trait Combine<T> {
    /// Turns each record into `weight` copies of a cell, dated at the start of its pane, where
    /// `weigh` gives `(cell, weight)`. Rows for the same cell and pane may be added up into one.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::operators::Combine;
    ///
    /// let items = results([(0, ('a', 2)), (0, ('a', 1))], |orders| orders.combine(|(product, quantity)| (product, quantity)));
    /// assert_eq!(items, ['a', 'a', 'a']);
    /// ```
    fn combine<C: Data + Hash + Eq>(self, weigh: impl Fn(T) -> (C, i64) + Send + Sync + 'static)
    -> Stream<C>;
}

impl<T: Data> Combine<T> for Stream<T> {
    fn combine<C: Data + Hash + Eq>(
        self,
        weigh: impl Fn(T) -> (C, i64) + Send + Sync + 'static,
    ) -> Stream<C> {
        let timing = self.timing();
        self.apply("combine", Combiner { weigh, timing, values: PhantomData })
    }
}

struct Combiner<T, Weigh> {
    weigh: Weigh,
    timing: Timing,
    values: PhantomData<T>,
}

/// Rows of the current tick that may yet be added to.
struct Recent<C> {
    hasher: RandomState,
    rows: Vec<Row<C>>,
    /// Some bits of a hash, and the place of the last row that had them. Stale slots are harmless.
    slots: Box<[(u16, u16); SLOTS]>,
}

impl<C> Default for Recent<C> {
    fn default() -> Self {
        Self { hasher: RandomState::default(), rows: Vec::new(), slots: Box::new([(0, 0); SLOTS]) }
    }
}

impl<C: 'static> State for Recent<C> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Flushed;
}

impl<T: Data, C: Data + Hash + Eq, Weigh> Operator for Combiner<T, Weigh>
where
    Weigh: Fn(T) -> (C, i64) + Send + Sync + 'static,
{
    type In = T;
    type Out = C;
    type State = Recent<C>;

    fn apply(&self, recent: &mut Recent<C>, rows: Vec<Row<T>>, output: &mut Output<C>) -> Result<()> {
        recent.rows.reserve(rows.len());
        for row in rows {
            let ((cell, weight), pane) = ((self.weigh)(row.value), row.time.floor(self.timing.refresh()));
            let Some(diff) = weight.checked_mul(row.diff) else { return Err(Error::Overflow) };
            let hash = recent.hasher.hash_one((&cell, pane));
            let (slot, tag) = (&mut recent.slots[hash as usize % SLOTS], (hash >> 48) as u16);
            if slot.0 == tag
                && let Some(held) = recent.rows.get_mut(usize::from(slot.1))
                && (&held.value, held.time) == (&cell, pane)
                && let Some(sum) = held.diff.checked_add(diff)
            {
                held.diff = sum;
            } else {
                *slot = (tag, recent.rows.len() as u16);
                push_in_place(&mut recent.rows, || Row::computed(cell, pane, diff));
            }
        }
        if recent.rows.len() >= BATCH {
            output.extend(std::mem::replace(&mut recent.rows, Vec::with_capacity(BATCH * 3 / 2)));
        }
        Ok(())
    }

    fn close_tick(&self, recent: &mut Recent<C>, output: &mut Output<C>) -> Result<()> {
        output.extend(std::mem::take(&mut recent.rows));
        Ok(())
    }
}
