//! Lets one record stand for all copies of an event.
//!
//! Copies are applied as they come. That gives the same net result as taking them in order of
//! (arrival tick, partition, position), because the record that stands is the least by a total
//! order, and whether an id is forgotten is the same for all records of one tick.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::ExpiringMap;
use tidewheel_dataflow::{Data, Fingerprint, Operator, Origin, Output, Result, Row, Stream, Tally, Tick};

use crate::lookahead::retain_by_key;

/// What [`Deduplicate::deduplicate_by`] found.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    /// Records for whose id none stood.
    pub accepted: Tally,
    /// Records for whose id one stood, whether or not they replaced it.
    pub repeated: Tally,
}

/// Adds [`deduplicate_by`](Deduplicate::deduplicate_by) to streams.
pub trait Deduplicate<T> {
    /// Keeps one record for each `id`, until that record's pane closes. It passes on at once.
    ///
    /// A copy replaces the standing record if its `precedence` is lower, or is equal and its time
    /// is earlier; the replaced record is retracted. A record without an id is never a copy.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::{Fingerprint, operators::{Copies, Deduplicate}};
    ///
    /// let (id, copies) = (|(id, _): &(u8, i32)| Some(Fingerprint::of(&[*id])), Copies::default());
    /// let newest = results([(0, (7, 1)), (0, (7, 2))], |orders| orders.deduplicate_by(id, |(_, version)| -version, &copies));
    /// assert_eq!((newest, copies.repeated.total()), (vec![(7, 2)], 1));
    /// ```
    fn deduplicate_by<P: Ord>(
        self,
        id: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
        precedence: impl Fn(&T) -> P + Send + Sync + 'static,
        copies: &Copies,
    ) -> Self;
}

impl<T: Data> Deduplicate<T> for Stream<T> {
    fn deduplicate_by<P: Ord>(
        self,
        id: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
        precedence: impl Fn(&T) -> P + Send + Sync + 'static,
        copies: &Copies,
    ) -> Self {
        let (id, copies) = (Arc::new(id), copies.clone());
        let operator = Deduplication { id: Arc::clone(&id), precedence, copies, values: PhantomData };
        self.require_event_time("deduplicate_by");
        self.require_appends(
            "`deduplicate_by`",
            "use `.key_by(id).deduplicate(span)`, which follows retractions",
        );
        self.operator("deduplicate_by", |rows| {
            rows.keeps_tally(&operator.copies.accepted);
            rows.keeps_tally(&operator.copies.repeated);
            rows.exchange(move |value| id(value).map(Fingerprint::key_group)).apply("copies", operator)
        })
    }
}

struct Deduplication<T, Id, Precedence> {
    id: Arc<Id>,
    precedence: Precedence,
    copies: Copies,
    values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Standing<T> {
    value: T,
    arrival: (Tick, Origin),
}

impl<T: Data, P: Ord, Id, Precedence> Operator for Deduplication<T, Id, Precedence>
where
    Id: Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
    Precedence: Fn(&T) -> P + Send + Sync + 'static,
{
    type In = T;
    type Out = T;
    type State = ExpiringMap<Standing<T>>;

    fn apply(&self, standing: &mut Self::State, mut rows: Vec<Row<T>>, output: &mut Output<T>) -> Result<()> {
        let (tick, mut records) = (output.tick(), rows.len() as i128);
        let (mut repeated, mut retractions) = (0, Vec::new());
        standing.forget_before(output.open_from());
        let id = |row: &Row<T>| (self.id)(&row.value);
        retain_by_key(standing, &mut rows, id, |standing, id, row| {
            // Equal records may have been added up into one row.
            if row.diff != 1 {
                std::hint::cold_path();
                let alike = i128::from(std::mem::replace(&mut row.diff, 1)) - 1;
                (records, repeated) = (records + alike, repeated + alike);
            }
            let new = || Standing { value: row.value.clone(), arrival: (tick, row.origin) };
            match standing.entry(id) {
                Err(vacancy) => vacancy.insert(row.time, new()),
                Ok(mut old) => {
                    repeated += 1;
                    let old_rank = ((self.precedence)(&old.value().value), old.time(), old.value().arrival);
                    if old_rank <= ((self.precedence)(&row.value), row.time, (tick, row.origin)) {
                        return false;
                    }
                    let (time, Standing { value, arrival: (_, origin) }) = old.replace(row.time, new());
                    retractions.push(Row { value, time, diff: -1, origin });
                }
            }
            true
        });
        output.extend(rows);
        output.extend(retractions);
        self.copies.accepted.add(records - repeated);
        self.copies.repeated.add(repeated);
        Ok(())
    }
}
