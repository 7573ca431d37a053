//! What a reconciliation found.

use serde::Serialize;
use tidewheel_dataflow::EventTime;
use tidewheel_operators::RankingError;
use utoipa::ToSchema;

/// What a reconciliation found, and has put right.
#[derive(Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// When it ended.
    #[schema(value_type = String, format = DateTime)]
    pub at: Option<EventTime>,
    pub seconds: f64,
    /// The start of the first pane that it counted again, if there was one.
    #[schema(value_type = Option<String>)]
    pub from: Option<EventTime>,
    /// The end of the last.
    #[schema(value_type = Option<String>)]
    pub to: Option<EventTime>,
    /// How many archived records it counted.
    pub records: u64,
    pub drift: Drift,
    /// How many final boards got a `reconciled` revision.
    pub revisions: u64,
    /// How far the final boards that it ranked again were from exact ones.
    #[schema(value_type = Object)]
    pub ranking_error: RankingError,
}

/// How the recount differed from what had been counted.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Drift {
    /// How many counts, each of a video in a scope and a pane, were wrong.
    pub counts: u64,
    /// The views that they lacked.
    pub added: u64,
    /// The views that they had too many.
    pub removed: u64,
}

impl Drift {
    pub fn note(&mut self, change: i64) {
        let side = if change > 0 { &mut self.added } else { &mut self.removed };
        (*side, self.counts) = (side.saturating_add(change.unsigned_abs()), self.counts + 1);
    }
}

/// The reconciliations since this process started.
#[derive(Clone, Default)]
pub struct Record {
    pub succeeded: u64,
    pub failed: u64,
    /// Over all of them.
    pub added: u64,
    pub removed: u64,
    pub revisions: u64,
    /// The last few that had something to do, newest first.
    pub recent: Vec<Report>,
    pub last_ended: Option<EventTime>,
    /// Why the last one failed, if it did.
    pub problem: Option<String>,
    pub running_since: Option<EventTime>,
    /// When the next one is due, if one is.
    pub next_at: Option<EventTime>,
}

const REPORTS_SHOWN: usize = 10;

impl Record {
    pub fn note(&mut self, report: &Report) {
        (self.succeeded, self.last_ended, self.problem) = (self.succeeded + 1, report.at, None);
        self.added = self.added.saturating_add(report.drift.added);
        self.removed = self.removed.saturating_add(report.drift.removed);
        self.revisions += report.revisions;
        if report.from.is_some() || report.ranking_error.boards > 0 {
            self.recent.truncate(REPORTS_SHOWN - 1);
            self.recent.insert(0, report.clone());
            let Report { records, drift: Drift { added, removed, .. }, revisions, seconds, .. } = report;
            tracing::info!(records, added, removed, revisions, seconds, "reconciled");
        }
    }
}
