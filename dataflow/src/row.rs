//! What travels between operators.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, EventTime, Result, Stamp, canonical};

/// A type that can be a record: any that derives `Clone`, `Serialize` and `Deserialize`.
///
/// Two records are the same if they serialize alike, so one that is revised should hold a `BTreeSet`
/// and not a `HashSet`, whose order varies. The order of a map does not matter.
pub trait Data: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Data for T {}

/// Where a record was read. Origins order by partition, then by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(pub(crate) u64);

impl Origin {
    const POSITION_BITS: u32 = 48;
    /// How many partitions a pipeline can read.
    pub const MAX_PARTITIONS: usize = 1 << (u64::BITS - Self::POSITION_BITS);

    #[inline]
    pub(crate) fn new(partition: usize, position: u64) -> Self {
        Self((partition as u64) << Self::POSITION_BITS | position)
    }

    /// The partition's number among those of all sources.
    pub fn partition(self) -> usize {
        (self.0 >> Self::POSITION_BITS) as usize
    }

    /// The place in it.
    pub fn position(self) -> u64 {
        self.0 & ((1 << Self::POSITION_BITS) - 1)
    }
}

/// A signed change to a stream: `diff` more copies of `value`, or fewer if it is negative.
///
/// A retraction has the same value, time and origin as the row that it takes back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row<T> {
    /// The record.
    pub value: T,
    /// When it happened.
    pub time: EventTime,
    /// How many copies come, or go.
    pub diff: i64,
    /// Where it was read; the default for a result, which comes from many places.
    pub origin: Origin,
}

impl<T> Row<T> {
    /// A change that an operator computed.
    #[inline]
    pub fn computed(value: T, time: EventTime, diff: i64) -> Self {
        Self { value, time, diff, origin: Origin::default() }
    }

    /// The same change to another value.
    #[inline]
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Row<U> {
        Row { value: change(self.value), time: self.time, diff: self.diff, origin: self.origin }
    }
}

/// A row as it is encoded: with no names, and its time as a number.
pub(crate) type BareRow<T> = (T, i64, i64, Origin);

impl<T> Row<T> {
    #[inline(always)]
    pub(crate) fn as_bare(&self) -> BareRow<&T> {
        (&self.value, self.time.millis(), self.diff, self.origin)
    }

    #[inline(always)]
    pub(crate) fn from_bare((value, millis, diff, origin): BareRow<T>) -> Self {
        Self { value, time: EventTime::from_millis(millis), diff, origin }
    }
}

/// Rows that share a stamp. A timely message holds many segments, so it can span many small ticks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment<T> {
    pub stamp: Stamp,
    pub rows: Vec<Row<T>>,
}

/// Sorts rows by `place`, and those in the same place by their values' canonical bytes.
pub(crate) fn sort_by_place<T: Data, P: Ord>(rows: &mut [Row<T>], place: impl Fn(&Row<T>) -> P) {
    rows.sort_by_key(&place);
    for tied in rows.chunk_by_mut(|a, b| place(a) == place(b)).filter(|tied| tied.len() > 1) {
        // One buffer for all, since a tick's computed rows are all tied.
        let (mut bytes, mut start) = (Vec::new(), 0);
        let ends: Vec<_> =
            tied.iter().map(|row| (canonical::write(&row.value, &mut bytes), bytes.len()).1).collect();
        let keys = ends.iter().map(|end| &bytes[std::mem::replace(&mut start, *end)..*end]);
        let mut order: Vec<_> = keys.zip(0..).collect();
        order.sort();
        for index in 0..order.len() {
            // A row that was wanted here may have been swapped away; follow it.
            let mut from = order[index].1;
            while from < index {
                from = order[from].1;
            }
            order[index].1 = from;
            tied.swap(index, from);
        }
    }
}

/// Adds up the rows with equal values in the same `place`, drops those that cancel, and sorts the rest.
pub(crate) fn consolidate_by<T: Data, P: Ord>(
    rows: &mut Vec<Row<T>>,
    place: impl Fn(&Row<T>) -> P,
) -> Result<()> {
    sort_by_place(rows, &place);
    let mut outcome = Ok(());
    rows.dedup_by(|row, kept| {
        let is_same = place(row) == place(kept) && canonical::compare(&row.value, &kept.value).is_eq();
        match kept.diff.checked_add(row.diff) {
            Some(sum) if is_same => kept.diff = sum,
            None if is_same => outcome = Err(Error::Overflow),
            _ => {}
        }
        is_same
    });
    rows.retain(|row| row.diff != 0);
    outcome
}

/// Cancels retractions against the rows that they take back, and sorts what is left by time, origin
/// and value. That order is the same on every run.
pub fn consolidate<T: Data>(rows: &mut Vec<Row<T>>) -> Result<()> {
    consolidate_by(rows, |row| (row.time, row.origin))
}
