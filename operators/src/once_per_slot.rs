//! Caps records that share a key at one per slot of time.
//!
//! A slot keeps the times of all its records, since the earliest may be retracted. It is forgotten
//! when the last pane that it overlaps closes, as nothing can then be added or retracted.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use tidewheel_dataflow::state::ExpiringMap;
use tidewheel_dataflow::{Data, EventTime, Fingerprint, Operator, Origin, Output, Result, Row, Span, Stream};

use crate::lookahead::retain_by_key;

/// Adds [`once_per_slot`](OncePerSlot::once_per_slot) to streams.
pub trait OncePerSlot<T> {
    /// Keeps one of the records that share a `key` and an epoch-aligned `slot` of time, dated at the
    /// earliest of them. Records without a key all pass.
    ///
    /// Any record with a key may stand in for any other, so the key must cover all that later
    /// operators read from a record.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::{Fingerprint, operators::OncePerSlot};
    ///
    /// let visitor = |visitor: &u8| Some(Fingerprint::of(&[*visitor]));
    /// let visits = results([(1, 7), (29, 7), (30, 7)], |visits| visits.once_per_slot(Span::seconds(30), visitor));
    /// assert_eq!(visits, [7, 7]);
    /// ```
    fn once_per_slot(
        self,
        slot: Span,
        key: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
    ) -> Self;
}

impl<T: Data> OncePerSlot<T> for Stream<T> {
    fn once_per_slot(
        self,
        slot: Span,
        key: impl Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static,
    ) -> Self {
        if slot == Span::ZERO {
            self.refuse("`once_per_slot` needs a slot longer than 0s".into());
        }
        let key = Arc::new(key);
        let operator = Cap { key: Arc::clone(&key), slot, values: PhantomData };
        self.require_event_time("once_per_slot");
        self.operator("once_per_slot", |rows| {
            rows.depends_on("the slot", slot);
            rows.exchange(move |value| key(value).map(Fingerprint::key_group))
                .apply("slots", operator)
                .with_lookback(slot - Span::MILLISECOND)
        })
    }
}

struct Cap<T, Key> {
    key: Arc<Key>,
    slot: Span,
    values: PhantomData<T>,
}

/// The times of a slot's records, each with how many there are. Nearly every slot has just one or two.
#[derive(Clone, Deserialize)]
enum Times {
    One(EventTime),
    #[expect(clippy::box_collection, reason = "keeps the usual entry small")]
    Other(Box<BTreeMap<EventTime, i64>>),
    /// The earlier one, and the milliseconds to the later. It is stored as `Other`.
    #[serde(skip)]
    Two(EventTime, u32),
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(time) => serializer.serialize_newtype_variant("Times", 0, "One", time),
            Self::Other(times) => serializer.serialize_newtype_variant("Times", 1, "Other", times),
            Self::Two(..) => Self::Other(Box::new(self.counts())).serialize(serializer),
        }
    }
}

impl Times {
    fn earliest(&self) -> Option<EventTime> {
        match self {
            Self::One(time) | Self::Two(time, _) => Some(*time),
            Self::Other(times) => times.iter().find(|(_, count)| **count > 0).map(|(time, _)| *time),
        }
    }

    fn counts(&self) -> BTreeMap<EventTime, i64> {
        match *self {
            Self::One(only) => [(only, 1)].into(),
            Self::Two(both, 0) => [(both, 2)].into(),
            Self::Two(first, gap) => {
                [(first, 1), (EventTime::from_millis(first.millis() + i64::from(gap)), 1)].into()
            }
            Self::Other(ref times) => BTreeMap::clone(times),
        }
    }

    fn change(&mut self, time: EventTime, diff: i64) {
        match *self {
            Self::One(only)
                if let (1, Ok(gap)) = (diff, only.millis().abs_diff(time.millis()).try_into()) =>
            {
                return *self = Self::Two(only.min(time), gap);
            }
            Self::Other(_) => {}
            _ => *self = Self::Other(Box::new(self.counts())),
        }
        if let Self::Other(times) = self
            && *times.entry(time).and_modify(|count| *count += diff).or_insert(diff) == 0
        {
            times.remove(&time);
        }
    }
}

impl<T: Data, Key: Fn(&T) -> Option<Fingerprint> + Send + Sync + 'static> Operator for Cap<T, Key> {
    type In = T;
    type Out = T;
    type State = ExpiringMap<Times>;

    fn apply(&self, slots: &mut Self::State, mut rows: Vec<Row<T>>, output: &mut Output<T>) -> Result<()> {
        slots.forget_before(output.open_from());
        let slot_ends = |row: &Row<T>| row.time.floor(self.slot) + self.slot - Span::MILLISECOND;
        let key = |row: &Row<T>| (self.key)(&row.value).map(|key| key.with(slot_ends(row).millis()));
        let mut moves = Vec::new();
        retain_by_key(slots, &mut rows, key, |slots, key, row| {
            // The row that takes this one back may have come from anywhere.
            row.origin = Origin::default();
            let (before, after) = match slots.entry(key) {
                Err(vacancy) if row.diff == 1 => {
                    vacancy.insert(slot_ends(row), Times::One(row.time));
                    return true;
                }
                Err(vacancy) => {
                    vacancy.insert(slot_ends(row), Times::Other(Box::new([(row.time, row.diff)].into())));
                    (None, (row.diff > 0).then_some(row.time))
                }
                Ok(mut slot) => {
                    let before = slot.value().earliest();
                    slot.value().change(row.time, row.diff);
                    (before, slot.value().earliest())
                }
            };
            if before != after {
                moves.extend(before.map(|time| Row { time, diff: -1, ..row.clone() }));
                moves.extend(after.map(|time| Row { time, diff: 1, ..row.clone() }));
            }
            false
        });
        output.extend(rows);
        output.extend(moves);
        Ok(())
    }
}
