//! Deduplicates records that are all there at once, by a rule that looks only at nearby ones.
//!
//! Whether a record stands depends on nothing further away than the span. So any stretch of a history can
//! be counted again alone, given that much of its surroundings, and comes out the same.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::ExpiringMap;
use tidewheel_dataflow::{Data, EventTime, Fingerprint, Operator, Origin, Output, Result, Row, Span, Stream};

use crate::lookahead::retain_by_key;

/// Adds [`deduplicate_within`](DeduplicateWithin::deduplicate_within) to streams.
pub trait DeduplicateWithin<T> {
    /// Drops each record that has a better copy within `span` of it. The better one has the lower first part of
    /// `rank`, then the earlier time, then the lower second part. No id is ever forgotten.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::{Fingerprint, operators::DeduplicateWithin};
    ///
    /// let id = |_: &char| Some(Fingerprint::of(b"one event"));
    /// let kept = results([(0, 'a'), (9, 'b'), (30, 'c')], |all| all.deduplicate_within(Span::seconds(10), id, |_| ((), ())));
    /// assert_eq!(kept, ['a', 'c']);
    /// ```
    fn deduplicate_within<P: Ord, Tie: Ord>(
        self,
        span: Span,
        id: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
        rank: impl Fn(&T) -> (P, Tie) + Send + Sync + 'static,
    ) -> Self;
}

impl<T: Data> DeduplicateWithin<T> for Stream<T> {
    fn deduplicate_within<P: Ord, Tie: Ord>(
        self,
        span: Span,
        id: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
        rank: impl Fn(&T) -> (P, Tie) + Send + Sync + 'static,
    ) -> Self {
        let id = Arc::new(id);
        let operator = Within { span, id: Arc::clone(&id), rank, values: PhantomData };
        self.require_appends("`deduplicate_within`", "put it before that");
        self.operator("deduplicate_within", |rows| {
            rows.depends_on("the span", span);
            rows.exchange(move |value| id(value).map(Fingerprint::key_group))
                .apply("copies", operator)
                .with_lookback(span)
        })
    }
}

struct Within<T, Id, Rank> {
    span: Span,
    id: Arc<Id>,
    rank: Rank,
    values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Copies<T> {
    One(T, Origin),
    /// Each beside whether it stands, best first.
    Many(Vec<(Row<T>, bool)>),
}

impl<T: Data, P: Ord, Tie: Ord, Id, Rank: Fn(&T) -> (P, Tie)> Within<T, Id, Rank> {
    fn are_near(&self, a: EventTime, b: EventTime) -> bool {
        a.max(b) <= a.min(b) + self.span
    }

    /// Adds a copy, and says whether it stands.
    fn add(&self, all: &mut Vec<(Row<T>, bool)>, new: &Row<T>, retractions: &mut Vec<Row<T>>) -> bool {
        let order = |row: &Row<T>| {
            let (precedence, tie) = (self.rank)(&row.value);
            (precedence, row.time, tie, row.origin)
        };
        let place = all.partition_point(|(old, _)| order(old) <= order(new));
        let stands = !all[..place].iter().rev().any(|(old, _)| self.are_near(old.time, new.time));
        for (old, stood) in
            all[place..].iter_mut().filter(|(old, stood)| *stood && self.are_near(old.time, new.time))
        {
            *stood = false;
            retractions.push(Row { diff: -1, ..old.clone() });
        }
        all.insert(place, (new.clone(), stands));
        // A copy between two near ones of its precedence beats nothing that they do not.
        for middle in (place.saturating_sub(1).max(1)..=place + 1).rev() {
            if let Some([(first, _), _, (last, _)]) = all.get(middle - 1..=middle + 1)
                && order(first).0 == order(last).0
                && self.are_near(first.time, last.time)
            {
                all.remove(middle);
            }
        }
        stands
    }
}

impl<T: Data, P: Ord, Tie: Ord, Id, Rank> Operator for Within<T, Id, Rank>
where
    Id: Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
    Rank: Fn(&T) -> (P, Tie) + Send + Sync + 'static,
{
    type In = T;
    type Out = T;
    type State = ExpiringMap<Copies<T>>;

    fn apply(&self, known: &mut Self::State, mut rows: Vec<Row<T>>, output: &mut Output<T>) -> Result<()> {
        let (mut retractions, id) = (Vec::new(), |row: &Row<T>| (self.id)(&row.value));
        retain_by_key(known, &mut rows, id, |known, id, row| {
            // A row may stand for several copies that are alike.
            row.diff = 1;
            match known.entry(id) {
                Err(vacancy) => {
                    vacancy.insert(row.time, Copies::One(row.value.clone(), row.origin));
                    true
                }
                Ok(mut copies) => {
                    let (time, copies) = (copies.time(), copies.value());
                    let mut all = match std::mem::replace(copies, Copies::Many(Vec::new())) {
                        Copies::One(value, origin) => vec![(Row { value, time, diff: 1, origin }, true)],
                        Copies::Many(all) => all,
                    };
                    let stands = self.add(&mut all, row, &mut retractions);
                    *copies = Copies::Many(all);
                    stands
                }
            }
        });
        output.extend(rows);
        output.extend(retractions);
        Ok(())
    }
}
