//! The revisions that can still be read.
//!
//! They lie in *volumes*, which are attachments of the checkpoints. So a revision can be read just when
//! it is committed, from any process, and savepoints keep theirs. Each commit adds a volume, and in the
//! background neighbours are merged and rid of what is no longer kept.

mod shelf;
mod sink;
mod tidying;
mod volume;

use std::sync::Arc;

use quick_cache::sync::Cache;
use tidewheel_dataflow::{EventTime, LatenessSchedule, Tick, Timing};
use tidewheel_leaderboard::Series;
use tidewheel_operators::Window;

pub use shelf::{Cursor, Missing, Shelf};
pub use sink::HistorySink;
use volume::{Index, Item};

use crate::{BoardRetention, Options};

/// The name of the sink's operator.
pub const OPERATOR: &str = "boards";
/// How many items of indexes are kept decoded, at about 100 bytes each.
const CACHED_ITEMS: u64 = 600_000;

/// The rules of a history, and the indexes that have been read.
pub struct History {
    pub series: Vec<Series>,
    pub timing: Timing,
    pub lateness: LatenessSchedule,
    keeping: BoardRetention,
    indexes: Cache<String, Index, ByItems>,
}

#[derive(Clone)]
struct ByItems;

impl quick_cache::Weighter<String, Index> for ByItems {
    fn weight(&self, _: &String, index: &Index) -> u64 {
        index.len() as u64 + 100
    }
}

impl History {
    pub fn new(options: &Options, lateness: LatenessSchedule) -> Arc<Self> {
        Self::of(options.settings.series.clone(), options.timing(), lateness, options.keeping)
    }

    fn of(
        series: Vec<Series>,
        timing: Timing,
        lateness: LatenessSchedule,
        keeping: BoardRetention,
    ) -> Arc<Self> {
        // With one shard, the largest index fits too.
        let mut options = quick_cache::OptionsBuilder::new();
        let options = options.shards(1).estimated_items_capacity(500).weight_capacity(CACHED_ITEMS).build();
        let indexes = Cache::with_options(
            options.expect("both sizes are set"),
            ByItems,
            Default::default(),
            Default::default(),
        );
        Arc::new(Self { series, timing, lateness, keeping, indexes })
    }

    /// The window of a series that ends first after `time`.
    pub fn window_at(&self, series: usize, time: EventTime) -> Window {
        let windows = &self.series[series].windows;
        windows.window(windows.bucket_of(time, self.timing), self.timing)
    }

    /// The last tick at which a board can be read.
    fn board_kept_until(&self, series: usize, end: EventTime) -> EventTime {
        if self.series[series].is_long() {
            EventTime::MAX
        } else {
            self.lateness.closes(end).time() + self.keeping.boards
        }
    }

    /// The earliest end of a window whose boards can be read at a tick.
    pub fn first_kept_end(&self, series: usize, now: Tick) -> EventTime {
        if self.series[series].is_long() {
            EventTime::MIN
        } else {
            self.lateness.closed_before(now) - self.keeping.boards
        }
    }

    /// The last tick at which a revision can be read, given the tick of the next one, if there is one.
    fn kept_until(&self, item: &Item, next: Option<Tick>) -> EventTime {
        let superseded = next.map_or(EventTime::MAX, |next| next.time() + self.keeping.revisions);
        superseded.min(self.board_kept_until(item.series, item.window.end))
    }
}

#[cfg(test)]
mod tests;
