//! What became of the records.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use tidewheel_dataflow::checkpoint::Manifest;
use tidewheel_dataflow::source::{Counts, Progress};
use tidewheel_dataflow::{Result, Tally};
use tidewheel_operators::{Copies, RankingError, RankingErrors};

/// Running totals of a leaderboard, which can be watched from any thread.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// What the source has read.
    pub source: Progress,
    pub(crate) copies: Copies,
    pub(crate) views: Tally,
    pub(crate) corrections: Arc<AtomicU64>,
    pub(crate) errors: Option<RankingErrors>,
}

/// After a run, `read` is the sum of the six kinds of record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    /// All records.
    pub read: u64,
    /// Those that do not parse, lack a required field, or have one of an unusable type.
    pub invalid: u64,
    /// Those dated more than a day ahead of the machine's clock.
    pub future: u64,
    /// Those watched for less than the minimum.
    pub short: u64,
    /// Those whose pane had closed.
    pub late: u64,
    /// Copies of an event that stood, corrections included.
    pub repeated: u64,
    /// The rest.
    pub accepted: u64,
    /// The net number of views counted.
    pub views: i128,
}

impl Summary {
    /// The totals of a whole cluster over all its runs, as of a checkpoint. `source` names the operator that reads.
    pub fn from_checkpoint(manifest: &Manifest, source: &str) -> Result<Self> {
        let get_total =
            |operator, index: usize| manifest.get_tally_totals(operator).get(index).copied().unwrap_or(0);
        let [accepted, repeated] = [0, 1].map(|index| get_total("deduplicate_by", index));
        Ok(Self::new(&manifest.source_counts(source)?, [accepted, repeated, get_total("tally", 0)]))
    }

    fn new(source: &Counts, [accepted, repeated, views]: [i128; 3]) -> Self {
        let Counts { read, invalid, future, skipped: short, late, .. } = *source;
        Self {
            read,
            invalid,
            future,
            short,
            late,
            repeated: repeated as u64,
            accepted: accepted as u64,
            views,
        }
    }
}

impl Counters {
    /// The totals at this moment.
    pub fn summary(&self) -> Summary {
        self.sum_up(&self.source.counts(), Tally::total)
    }

    /// What this process has added to them in this run.
    pub fn in_this_run(&self) -> Summary {
        self.sum_up(&self.source.in_this_run(), Tally::in_this_run)
    }

    /// How many records with a version above 0, or a negative delta, this process has read in this run.
    pub fn corrections(&self) -> u64 {
        self.corrections.load(Ordering::Relaxed)
    }

    /// If boards are estimated and reconciled: how far the final ones were from the exact ones.
    pub fn ranking_error(&self) -> Option<RankingError> {
        self.errors.as_ref().map(RankingErrors::total)
    }

    fn sum_up(&self, source: &Counts, total: fn(&Tally) -> i128) -> Summary {
        Summary::new(source, [&self.copies.accepted, &self.copies.repeated, &self.views].map(total))
    }
}
