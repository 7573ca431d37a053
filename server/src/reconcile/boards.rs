//! The second step: revising the final boards that hold repaired panes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tidewheel_connectors::archive::Stretches;
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{EventTime, Excerpt, Result, Row, Span, Text, Tick, wire};
use tidewheel_leaderboard::{Algorithm, Revision, Scope};
use tidewheel_operators::{Accuracy, Board, Completeness, Entries, RankingErrors, revision_after};
use tokio::sync::watch;

use super::{LOOK, Reconciler, Report};
use crate::archives::Run;
use crate::watching::Published;

/// How many entries go to the pipeline at a time, and in one tick, whose revisions it holds in memory.
const SENT_ENTRIES: usize = 1 << 16;
const TICK_ENTRIES: usize = 1 << 21;

/// Compares boards with their last revisions, and publishes those that differ.
struct Judge {
    run: Run,
    published: watch::Receiver<Published>,
    accuracy: Option<Accuracy>,
    rollbacks: u32,
    /// The stored entries of each board that is still to be compared.
    standing: HashMap<Board<Scope>, Excerpt>,
    errors: RankingErrors,
    revisions: u64,
    unsent: (Vec<Row<Revision>>, usize),
    sent: (Option<Tick>, usize),
}

impl Judge {
    fn compare(&mut self, board: Board<Scope>, truth: Entries<Text>) -> Result<()> {
        let stored = self.standing.remove(&board);
        if stored.is_some_and(|stored| wire::to_bytes(&truth).is_ok_and(|bytes| stored.is_of(&bytes))) {
            self.errors.compare(&truth, &truth);
            return Ok(());
        }
        let (mut number, mut entries) = (0, Entries::default());
        if stored.is_some() {
            let shelf = Arc::clone(&self.published.borrow().shelf);
            let Ok(last) = shelf.find((board.series, &board.group), Some(board.window.end), None)? else {
                return Ok(());
            };
            (number, entries) = (last.number, last.entries);
        }
        self.errors.compare(&entries, &truth);
        if *entries != *truth {
            let (time, number) =
                (board.window.end - Span::MILLISECOND, revision_after(number, self.rollbacks));
            let entries = Entries::new(truth.to_vec(), self.accuracy);
            let revision =
                Revision { board, number, completeness: Completeness::Reconciled, as_of: Tick::MIN, entries };
            self.unsent.0.push(Row::computed(revision, time, 1));
            (self.unsent.1, self.revisions) = (self.unsent.1 + truth.len() + 10, self.revisions + 1);
        }
        if self.unsent.1 >= SENT_ENTRIES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let ((rows, entries), inlet) = (std::mem::take(&mut self.unsent), &self.run.repairs.revisions);
        while self.sent.1 >= TICK_ENTRIES && self.published.borrow().shelf.tick < self.sent.0 {
            inlet.check().map(|()| std::thread::sleep(LOOK))?;
        }
        let tick = inlet.send(rows)?;
        self.sent = (tick, entries + if tick == self.sent.0 { self.sent.1 } else { 0 });
        Ok(())
    }
}

impl Reconciler {
    pub(super) fn revise_boards(
        &mut self,
        run: &Run,
        range: Option<Range<EventTime>>,
        report: &mut Report,
    ) -> Result<()> {
        let (options, repairs) = (&self.service.options, &run.repairs);
        let (timing, is_estimate) = (options.timing(), options.algorithm != Algorithm::Exact);
        if run.counts.touched().is_empty() && range.is_none() && !is_estimate {
            return Ok(());
        }
        // Windows that close from then on have the repairs, and no revision of an earlier run is still on its way.
        let before_repairs =
            repairs.counts.last_used().map(|tick| timing.tick_from(tick.time() - timing.refresh()));
        self.await_tick(run, before_repairs.max(repairs.revisions.last_used()))?;
        let closed = self.flush(run)?;
        if closed == EventTime::MIN {
            return Ok(());
        }
        let now = self.service.history.lateness.closes(closed);
        self.await_tick(run, Some(now))?;
        let at_start = match self.options.reconcile_every {
            Span::ZERO => EventTime::MIN,
            every => closed.min(self.service.started_at - timing.lateness()) - every,
        };
        let unmeasured = is_estimate.then(|| self.measured_to.unwrap_or(at_start)..closed);
        let changed = run.counts.claim().union(&Stretches::from_iter(range.into_iter().chain(unmeasured)));

        let judge = Arc::new(Mutex::new(Judge {
            run: run.clone(),
            published: self.published.clone(),
            accuracy: is_estimate.then_some(Accuracy::EXACT),
            rollbacks: self.service.store.newest()?.map_or(0, |newest| newest.rollbacks),
            standing: HashMap::new(),
            errors: RankingErrors::default(),
            revisions: 0,
            unsent: Default::default(),
            sent: (None, 0),
        }));
        for series in (0..options.settings.series.len()).rev() {
            let ends = self.service.history.first_kept_end(series, now)..=closed;
            for windows in self.recount.windows_holding(series, &changed, ends)? {
                self.recount
                    .counts
                    .check_whole(&windows.iter().map(|window| window.start..window.end).collect())?;
                let (shelf, own) = (Arc::clone(&self.published.borrow().shelf), Arc::clone(&judge));
                judge.lock().standing = shelf.last_entries(series, &windows)?;
                self.recount
                    .rank(series, &windows, move |ranked| own.lock().compare(ranked.board, ranked.entries))?;
                let mut judge = judge.lock();
                let emptied = Vec::from_iter(judge.standing.keys().cloned());
                emptied.into_iter().try_for_each(|board| judge.compare(board, Entries::default()))?;
            }
        }
        let mut judge = judge.lock();
        judge.send()?;
        (report.revisions, report.ranking_error) = (judge.revisions, judge.errors.total());
        self.await_tick(run, repairs.counts.last_used().max(repairs.revisions.last_used()))?;
        crash_point("revised");
        run.counts.settle(Stretches::default());
        self.measured_to = Some(closed);
        Ok(())
    }
}
