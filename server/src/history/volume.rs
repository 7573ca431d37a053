//! Revisions of some ticks in a row: the entries of each, and then an index of them all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Attachment, EventTime, Excerpt, Result, Tick, wire};
use tidewheel_leaderboard::{Revision, Scope};
use tidewheel_operators::{Board, Completeness, Window};

use super::History;

/// A revision, but for its entries.
#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub series: usize,
    pub scope: Scope,
    pub window: Window,
    pub number: u64,
    pub completeness: Completeness,
    pub as_of: Tick,
    pub entries: Excerpt,
}

/// Items in the order of [`Item::board`], and then of their numbers.
pub type Index = Arc<[Item]>;

impl Item {
    pub fn board(&self) -> (usize, &Scope, EventTime) {
        (self.series, &self.scope, self.window.end)
    }
}

#[derive(Clone)]
pub struct Volume {
    pub attachment: Attachment,
    pub label: Label,
}

/// What a checkpoint says of a volume, so that most need not be opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    index: Excerpt,
    /// For each series, the first and the last end of a window, in milliseconds.
    ends: Vec<Option<(i64, i64)>>,
    pub last: Tick,
    /// When much of it may no longer be kept.
    pub review: EventTime,
}

/// A volume that is being written.
#[derive(Default)]
pub struct Draft {
    items: Vec<Item>,
    bytes: Vec<u8>,
}

impl Draft {
    pub fn add(&mut self, revision: Revision) -> Result<()> {
        let Revision { board: Board { series, window, group: scope }, number, completeness, as_of, entries } =
            revision;
        let entries = self.append(&wire::to_bytes(&entries)?);
        self.items.push(Item { series, scope, window, number, completeness, as_of, entries });
        Ok(())
    }

    /// Adds an item of the volume whose bytes are `from`.
    pub fn copy(&mut self, item: &Item, from: &[u8]) {
        let entries = self.append(&from[item.entries.range()]);
        self.items.push(Item { entries, ..item.clone() });
    }

    fn append(&mut self, bytes: &[u8]) -> Excerpt {
        self.bytes.extend_from_slice(bytes);
        Excerpt::of(&self.bytes, self.bytes.len() - bytes.len()..self.bytes.len())
    }

    /// The volume, unless it would be empty.
    pub fn finish(mut self, history: &History, review: EventTime) -> Result<Option<Volume>> {
        let Some(last) = self.items.iter().map(|item| item.as_of).max() else { return Ok(None) };
        self.items.sort_unstable_by(|a, b| (a.board(), a.number).cmp(&(b.board(), b.number)));
        let mut ends = vec![None; history.series.len()];
        for item in &self.items {
            let end = item.window.end.millis();
            let (first, last) = ends[item.series].unwrap_or((end, end));
            ends[item.series] = Some((first.min(end), last.max(end)));
        }
        let index = self.append(&wire::to_bytes(&self.items)?);
        Ok(Some(Volume {
            attachment: Attachment::new(self.bytes),
            label: Label { index, ends, last, review },
        }))
    }
}

impl Volume {
    pub fn bytes(&self) -> usize {
        self.label.index.range().end
    }

    pub fn may_have(&self, series: usize, end: EventTime) -> bool {
        self.may_have_any(series, end..=end)
    }

    pub fn may_have_any(&self, series: usize, ends: std::ops::RangeInclusive<EventTime>) -> bool {
        self.label.ends[series]
            .is_some_and(|(first, last)| first <= ends.end().millis() && ends.start().millis() <= last)
    }

    pub fn index(&self, history: &History) -> Result<Index> {
        let read = || {
            wire::from_bytes::<Vec<Item>>(&self.attachment.read_excerpt(self.label.index)?).map(Index::from)
        };
        history.indexes.get_or_insert_with(self.attachment.name()?, read)
    }

    pub fn revision(&self, item: &Item) -> Result<Revision> {
        let Item { series, scope: group, window, number, completeness, as_of, entries } = item.clone();
        let entries = wire::from_bytes(&self.attachment.read_excerpt(entries)?)?;
        Ok(Revision { board: Board { series, window, group }, number, completeness, as_of, entries })
    }
}

/// The items of an index for which `compare` gives `Equal`.
pub fn items_of(index: &[Item], compare: impl Fn(&Item) -> std::cmp::Ordering) -> &[Item] {
    let from = &index[index.partition_point(|item| compare(item).is_lt())..];
    &from[..from.partition_point(|item| compare(item).is_eq())]
}
