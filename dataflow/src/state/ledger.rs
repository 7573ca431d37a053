//! Rows that wait for a tick, or are kept for good.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use super::{Keeping, Loading, Saving, State, typical_size};
use crate::stamp::Moment;
use crate::{Data, KeyGroup, Result, Row, Tick, consolidate};

/// Below this many rows, cancelling early is not worth its while.
const CANCEL_FROM: usize = 1024;

/// Which key group the rows of a [`Ledger`] are in. It must be the one that they were exchanged by.
pub trait Grouping<T>: Send + Sync + 'static {
    /// The group of a record, unless it may be on any worker.
    fn group(value: &T) -> Option<KeyGroup>;
}

/// [`KeyGroup::of`] the whole record.
pub struct ByValue;

impl<T: Data> Grouping<T> for ByValue {
    fn group(value: &T) -> Option<KeyGroup> {
        Some(KeyGroup::of(value))
    }
}

/// [`KeyGroup::of`] the first of a pair.
pub struct ByKey;

impl<K: Data, T> Grouping<(K, T)> for ByKey {
    fn group((key, _): &(K, T)) -> Option<KeyGroup> {
        Some(KeyGroup::of(key))
    }
}

/// No group.
pub(crate) struct Anywhere;

impl<T> Grouping<T> for Anywhere {
    fn group(_: &T) -> Option<KeyGroup> {
        None
    }
}

/// Rows by the tick at which they are due. Those that are due at `None` are kept for good.
pub struct Ledger<T, By = ByValue> {
    piles: BTreeMap<Option<Tick>, Pile<T>>,
    /// Whether rows have moved since the last save.
    is_shuffled: bool,
    grouping: PhantomData<By>,
}

struct Pile<T> {
    rows: Vec<Row<T>>,
    saved: usize,
    left_when_cancelled: usize,
}

impl<T, By> Default for Ledger<T, By> {
    fn default() -> Self {
        Self { piles: BTreeMap::new(), is_shuffled: false, grouping: PhantomData }
    }
}

impl<T: Data, By> Ledger<T, By> {
    fn pile(&mut self, due: Option<Tick>) -> &mut Pile<T> {
        self.piles.entry(due).or_insert(Pile { rows: Vec::new(), saved: 0, left_when_cancelled: 0 })
    }

    /// Adds rows.
    pub fn extend(&mut self, due: Option<Tick>, rows: impl IntoIterator<Item = Row<T>>) {
        self.pile(due).rows.extend(rows);
    }

    /// Cancels the retractions that are due at a tick, if enough rows have come to pay for that.
    pub fn cancel(&mut self, due: Option<Tick>) -> Result<()> {
        let pile = self.pile(due);
        if pile.rows.len() > 2 * pile.left_when_cancelled + CANCEL_FROM {
            consolidate(&mut pile.rows)?;
            pile.left_when_cancelled = pile.rows.len();
            self.is_shuffled |= pile.saved > 0;
        }
        Ok(())
    }

    /// Replaces the tick at which each row is due.
    pub fn reschedule(&mut self, get_due_tick: impl Fn(&Row<T>) -> Tick) {
        for row in self.piles.split_off(&Some(Tick::MIN)).into_values().flat_map(|pile| pile.rows) {
            self.extend(Some(get_due_tick(&row)), [row]);
        }
        self.is_shuffled = true;
    }

    /// Takes the rows that are due at `tick`. This must be done when that tick closes.
    pub fn take(&mut self, tick: Tick) -> Vec<Row<T>> {
        self.piles.remove(&Some(tick)).map_or_else(Vec::new, |pile| pile.rows)
    }

    /// The rows that are kept for good.
    pub fn kept(&self) -> &[Row<T>] {
        self.piles.get(&None).map_or(&[], |pile| &pile.rows)
    }

    /// The first tick at which rows are due.
    pub fn timer(&self) -> Option<Tick> {
        self.piles.keys().copied().flatten().next()
    }
}

impl<T: Data, By: Grouping<T>> State for Ledger<T, By> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Saved;

    fn save(&mut self, saving: &mut Saving<'_>) -> Result<()> {
        if std::mem::take(&mut self.is_shuffled) {
            saving.start_over();
        }
        for (due, pile) in &mut self.piles {
            let (due, saved) =
                (due.map(|due| (saving.now().0, due)), std::mem::replace(&mut pile.saved, pile.rows.len()));
            for row in &pile.rows[if saving.is_whole() { 0 } else { saved }..] {
                let group = By::group(&row.value).unwrap_or(saving.groups.first());
                saving.put::<(Option<Moment>, Row<T>)>(Some(group), &(due, row))?;
            }
        }
        Ok(())
    }

    fn load(&mut self, loading: &mut Loading<'_>) -> Result<()> {
        while let Some((due, row)) = loading.take::<(Option<Moment>, Row<T>)>()? {
            if due.is_none_or(|due| due >= loading.now()) {
                self.extend(due.map(|(_, tick)| tick), [row]);
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        let rows = || self.piles.values().map(|pile| &pile.rows);
        rows().map(Vec::len).sum::<usize>() * typical_size(rows().flatten())
    }
}
