//! The first step: repairing the counts of closed panes.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tidewheel_connectors::archive::Stretches;
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{EventTime, Result, Row};
use tidewheel_leaderboard::archive::Recount;

use super::report::Drift;
use super::{Reconciler, Report, before};
use crate::archives::Run;

pub(super) struct Repaired {
    /// The panes before this were closed.
    pub closed: EventTime,
    pub has_open_copies: bool,
    /// Whether some touched panes are left until they close.
    pub has_open_panes: bool,
}

impl Reconciler {
    /// Has both archives put all that they have had into files, and gives the time before which those are complete.
    pub(super) fn flush(&self, run: &Run) -> Result<EventTime> {
        let (views, counts) = (run.views.flush(), run.counts.flush());
        run.repairs.counts.want_checkpoint();
        let tick = views.wait()?.min(counts.wait()?);
        Ok(tick.map_or(EventTime::MIN, |tick| self.service.history.lateness.closed_before(tick)))
    }

    pub(super) fn repair_counts(
        &self,
        run: &Run,
        range: Option<Range<EventTime>>,
        report: &mut Report,
    ) -> Result<Repaired> {
        // Rows touch their panes only as a checkpoint takes them, and what is claimed must be in files.
        self.flush(run)?;
        let (claimed, closed) = (run.views.claim(), self.flush(run)?);
        let Recount { views, counts, refresh, .. } = &self.recount;
        let unknown =
            Recount::whole_slots(&before(views.complete_from().max(counts.complete_from())), *refresh);
        let expired = before(self.options.keep.map_or(EventTime::MIN, |keep| closed - keep));
        let asked =
            Stretches::from_iter(range).intersection(&before(closed)).without(&expired).rounded_out(*refresh);
        let affected = self.recount.affected(&claimed.without(&unknown))?;
        let panes = affected.union(&asked).intersection(&before(closed)).without(&unknown);
        views.check_whole(&Recount::reach(&panes))?;
        counts.check_whole(&panes)?;

        let (drift, inlet) = (Arc::<Mutex<Drift>>::default(), run.repairs.counts.clone());
        let found = Arc::clone(&drift);
        let (recounted, records) = self.recount.drift(&panes, move |rows: Vec<Row<_>>| {
            let mut found = found.lock();
            rows.iter().for_each(|row| found.note(row.diff));
            inlet.send(rows).map(|_| crash_point("repaired"))
        })?;
        (report.from, report.to) = recounted.hull().map(|hull| (hull.start, hull.end)).unzip();
        (report.records, report.drift) = (records, *drift.lock());
        if report.drift.counts > 0 {
            self.flush(run)?;
        }
        let open = affected.without(&before(closed));
        let has_open_copies = !open.without(&claimed).is_empty();
        let has_open_panes = !open.is_empty();
        run.views.settle(open);
        Ok(Repaired { closed, has_open_copies, has_open_panes })
    }
}
