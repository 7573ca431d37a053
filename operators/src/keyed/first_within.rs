//! Lets one record of each key through, then none for a while.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, Span, Stream, Tick, Timing, Updates};

use super::{Key, KeyLogic, KeyedStream, Next, Published, Timeline, per_key};

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Keeps each key's first record by event time, and drops the others until `span` after it.
    ///
    /// A record comes out once the watermark has passed it. With allowed lateness, an earlier one
    /// may still take its place.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let orders = [(0, ('a', 1)), (30, ('a', 2)), (60, ('a', 3))];
    /// let unique = results(orders, |orders| orders.key_by(|order| order.0).deduplicate(Span::minutes(1)));
    /// assert_eq!(unique, [('a', 1), ('a', 3)]);
    /// ```
    pub fn deduplicate(self, span: Span) -> Stream<T> {
        self.0.require_event_time("deduplicate");
        if span == Span::ZERO {
            self.0.refuse("`deduplicate` needs a span longer than 0s".into());
        }
        let timing = self.0.timing();
        let passed = self.0.operator("deduplicate", |rows| {
            rows.depends_on("the span", span);
            per_key(rows, FirstWithin { span, timing, values: PhantomData })
                .with_lookback(span - Span::MILLISECOND)
        });
        passed.with_late_updates(Updates::Changes)
    }
}

struct FirstWithin<T> {
    span: Span,
    timing: Timing,
    values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Seen<T> {
    /// Records that may yet be preceded or taken back.
    open: Timeline<T>,
    /// Until when the records before those drop others.
    blocked_until: EventTime,
    published: Published<T>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self { open: Timeline::default(), blocked_until: EventTime::MIN, published: Published::default() }
    }
}

impl<T> FirstWithin<T> {
    fn passes(&self, row: &Row<T>, blocked_until: &mut EventTime) -> bool {
        let passes = row.diff > 0 && row.time >= *blocked_until;
        if passes {
            *blocked_until = row.time + self.span;
        }
        passes
    }
}

impl<K, T: Data> KeyLogic<K> for FirstWithin<T> {
    type In = T;
    type Out = T;
    type State = Seen<T>;

    fn absorb(&self, seen: &mut Seen<T>, row: Row<T>, _: &Output<T>) -> Tick {
        let due = self.timing.tick_after(row.time);
        seen.open.push(row);
        due
    }

    fn fire(&self, _: &K, seen: &mut Seen<T>, output: &mut Output<T>) -> Result<Next> {
        let (now, closed_before) = (output.tick().time(), output.closed_before());
        seen.open.settle()?;
        let mut blocked_until = seen.blocked_until;
        let passing =
            seen.open.during(EventTime::MIN..now).filter(|row| self.passes(row, &mut blocked_until));
        seen.published.replace(
            EventTime::MIN..now,
            passing.map(|row| Row { diff: 1, ..row.clone() }),
            closed_before,
            output,
        )?;
        while let Some(row) = seen.open.pop_if(|time| time < closed_before) {
            self.passes(&row, &mut seen.blocked_until);
        }
        let needed_until = seen.open.last_time().map_or(seen.blocked_until, |last| last + self.span);
        Ok(match seen.open.next_time(now) {
            Some(waiting) => Next::At(self.timing.tick_after(waiting)),
            None if needed_until > closed_before => Next::At(output.lateness().closes(needed_until)),
            None => Next::Forget,
        })
    }
}
