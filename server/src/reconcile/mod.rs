//! Heals the boards from the archive, on a thread of process 0.
//!
//! A reconciliation first repairs the counts of closed panes, which open windows and the stores then have too. Next
//! it ranks the final boards that hold those panes again. Each step sends only the difference from what is
//! committed, and its work stays noted in checkpoints until it is done. So after a crash it is simply run again.

mod boards;
mod counts;
mod report;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use tidewheel_connectors::archive::Stretches;
use tidewheel_dataflow::{Deployment, Error, EventTime, Result, Span, Tick};
use tidewheel_leaderboard::Algorithm;
use tidewheel_leaderboard::archive::Recount;
use tokio::sync::{oneshot, watch};

pub use report::{Record, Report};

use crate::archives::Run;
use crate::watching::Published;
use crate::{ArchiveOptions, Service, backfill};

/// How often to look at what cannot be waited for.
const LOOK: Duration = Duration::from_millis(20);
const IDLE_LOOK: Duration = Duration::from_millis(250);
/// Work that a checkpoint has noted waits no longer after a start, so that restarts cannot put it off for good.
const AFTER_START: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const WAITING_REQUESTS: usize = 16;
/// For each worker, where memory is not to grow with the number of videos.
const SKETCH_MEMORY: u64 = 256 << 20;

/// The times to count again whatever has touched them, and who waits for the outcome.
pub type Request = (Option<Range<EventTime>>, oneshot::Sender<Result<Report>>);

/// The thread ends when this is dropped.
pub struct Reconciling {
    pub requests: SyncSender<Request>,
}

struct Reconciler {
    service: Arc<Service>,
    options: ArchiveOptions,
    published: watch::Receiver<Published>,
    recount: Recount,
    /// Estimated boards that closed before this have been compared with exact ones.
    measured_to: Option<EventTime>,
    created_at: EventTime,
}

/// Starts the thread, unless there is no archive.
pub fn start(service: &Arc<Service>) -> Option<Reconciling> {
    let published = service.published.subscribe();
    let (archives, all) = (service.archives.as_ref()?, &service.options);
    let (workers, mut memory, scratch) = (all.workers, all.memory / 2, all.scratch.clone());
    if all.algorithm != Algorithm::Exact {
        memory = memory.min(SKETCH_MEMORY * workers as u64);
    }
    let deployment = move || {
        let mut deployment = Deployment::new(workers);
        (deployment.memory, deployment.scratch) = (memory, scratch.clone());
        deployment
    };
    let recount = Recount {
        settings: all.settings.clone(),
        refresh: all.refresh,
        schema: service.schema(),
        scopes: service.scopes.clone(),
        views: archives.views.clone(),
        counts: archives.counts.clone(),
        deployment: Box::new(deployment),
    };
    let options = all.archive.clone()?;
    let reconciler = Reconciler {
        service: Arc::clone(service),
        options,
        published,
        recount,
        measured_to: None,
        created_at: EventTime::now(),
    };
    let (requests, asked) = mpsc::sync_channel(WAITING_REQUESTS);
    std::thread::spawn(move || reconciler.serve(&asked));
    Some(Reconciling { requests })
}

impl Reconciler {
    fn serve(mut self, requests: &Receiver<Request>) {
        let service = Arc::clone(&self.service);
        let record = &service.reconciliations;
        let every = Some(self.options.reconcile_every.duration()).filter(|every| !every.is_zero());
        let (mut last, mut sooner, mut has_run) = (Instant::now(), None, false);
        let mut was_filling = false;
        loop {
            let request = match requests.recv_timeout(IDLE_LOOK) {
                Err(RecvTimeoutError::Disconnected) => return,
                request => request.ok(),
            };
            let asked_at = Instant::now();
            while request.is_some() && self.current_run().is_none() && asked_at.elapsed() < AFTER_FAILURE {
                std::thread::sleep(LOOK);
            }
            let (run, is_filling) = (self.current_run(), self.is_ready_to_fill());
            if let Some(run) = run.as_ref().filter(|_| !std::mem::replace(&mut has_run, true)) {
                let has_work = !(run.views.touched().is_empty() && run.counts.touched().is_empty());
                sooner = (has_work && every.is_some()).then_some(AFTER_START);
            }
            if is_filling && !std::mem::replace(&mut was_filling, true) {
                backfill::report(&self.service.store);
                sooner = Some(Duration::ZERO);
            }
            let remaining =
                every.into_iter().chain(sooner).min().map(|wait| wait.saturating_sub(last.elapsed()));
            let is_due = remaining.is_some_and(|remaining| remaining.is_zero());
            record.lock().next_at =
                remaining.map(|it| EventTime::from_millis(EventTime::now().millis() + it.as_millis() as i64));
            let (range, answer) = match request {
                Some((_, answer)) if answer.is_closed() => continue,
                Some((range, answer)) => (range, Some(answer)),
                None if is_due && run.is_some() => (None, None),
                None => continue,
            };
            let run =
                run.ok_or(Error::connector("the pipeline is not running, or cannot write its archives"));
            record.lock().running_since = Some(EventTime::now());
            let outcome = run.and_then(|run| self.reconcile(&run, (range, answer.is_some()), is_filling));
            let outcome = outcome.map_err(|error| service.explain(error));
            record.lock().running_since = None;
            let was_early = sooner.take().is_some_and(|wait| wait > AFTER_FAILURE) && answer.is_none();
            last = Instant::now();
            match &outcome {
                Ok((report, has_open_copies)) => {
                    record.lock().note(report);
                    sooner = (*has_open_copies && !was_early && (every.is_some() || is_filling))
                        .then(|| self.until_closed());
                }
                Err(error) => {
                    tracing::warn!("cannot reconcile: {error}");
                    let mut record = record.lock();
                    (record.failed, record.problem) = (record.failed + 1, Some(error.to_string()));
                    sooner = is_filling.then_some(AFTER_FAILURE).or(every.and(Some(AFTER_START)));
                }
            }
            if outcome.is_ok() && self.is_ready_to_fill() {
                sooner = Some(self.service.options.refresh.duration().min(AFTER_FAILURE));
            }
            answer
                .into_iter()
                .zip([outcome])
                .for_each(|(answer, outcome)| _ = answer.send(outcome.map(|it| it.0)));
        }
    }

    fn current_run(&self) -> Option<Run> {
        self.service.run.lock().clone().filter(|run| run.views.is_open() && run.counts.is_open())
    }

    /// Whether the job's history has all been read, and is yet to be counted.
    fn is_ready_to_fill(&self) -> bool {
        let Service { is_filling, store, options, .. } = &*self.service;
        if is_filling.load(Relaxed)
            && options.seat.0 > 0
            && matches!(store.objects().get(backfill::DONE), Ok(Some(_)))
        {
            is_filling.store(false, Relaxed);
        }
        is_filling.load(Relaxed)
            && matches!(store.newest(), Ok(Some(newest)) if !backfill::is_unread(&newest))
    }

    /// How long it takes for all panes that are open now to close, and the slots that they share.
    fn until_closed(&self) -> Duration {
        let options = &self.service.options;
        let spans = [
            options.timing().lateness(),
            options.settings.watermarks.out_of_order,
            options.idle,
            options.refresh,
        ];
        spans.into_iter().chain([options.refresh, Span::seconds(30)]).map(Span::duration).sum()
    }

    /// Also says whether a record that it has counted may have a copy in a pane that was still open.
    fn reconcile(
        &mut self,
        run: &Run,
        (range, is_asked): (Option<Range<EventTime>>, bool),
        is_filling: bool,
    ) -> Result<(Report, bool)> {
        let (began, mut report, mut has_open_copies) = (Instant::now(), Report::default(), false);
        if is_asked {
            self.service.await_reading(EventTime::now(), Duration::from_secs(10));
        }
        if is_asked || is_filling || !run.views.touched().is_empty() {
            let repaired = self.repair_counts(run, range.clone(), &mut report)?;
            has_open_copies = (repaired.has_open_copies || is_filling) && report.drift.counts > 0;
            let arrival = self.service.options.timing().tick_after(self.service.started_at);
            // A backfill counts its open panes as it reads them, but a rebuild must wait for them to close.
            let is_complete = match self.service.is_rebuilt {
                false => repaired.closed >= self.service.history.lateness.open_from(arrival),
                true if repaired.has_open_panes => repaired.closed >= self.created_at,
                true => repaired.closed > EventTime::MIN,
            };
            if is_filling && is_complete {
                self.finish_filling(run, arrival)?;
            }
        }
        self.revise_boards(run, range, &mut report)?;
        self.forget_old(run)?;
        (report.at, report.seconds) = (Some(EventTime::now()), began.elapsed().as_secs_f64());
        Ok((report, has_open_copies))
    }

    fn finish_filling(&self, run: &Run, arrival: Tick) -> Result<()> {
        self.await_tick(run, run.repairs.counts.last_used().max(Some(arrival)))?;
        let store = &self.service.store;
        store.objects().put(backfill::DONE, b"The boards have all of this job's history.\n".into())?;
        self.service.is_filling.store(false, Relaxed);
        tracing::info!("the boards have their history");
        Ok(())
    }

    /// Waits until a tick is published, in this same run.
    fn await_tick(&self, run: &Run, tick: Option<Tick>) -> Result<()> {
        while self.published.borrow().shelf.tick < tick && run.repairs.counts.check().is_ok() {
            std::thread::sleep(LOOK);
        }
        run.repairs.counts.check()
    }

    /// Deletes what no reconciliation and no kept archive needs.
    fn forget_old(&self, run: &Run) -> Result<()> {
        let (options, Some(now)) = (&self.service.options, self.published.borrow().shelf.tick) else {
            return Ok(());
        };
        let unsettled =
            run.views.touched().union(&run.counts.touched()).hull().map_or(EventTime::MAX, |it| it.start);
        let needed = |kept: Span| {
            (self.service.history.lateness.open_from(now) - kept).min(unsettled) - kept.min(Span::days(1))
        };
        self.options.keep.map_or(Ok(()), |keep| self.recount.views.forget_before(needed(keep)))?;
        let (timing, oldest) = (options.timing(), needed(options.horizon));
        let series = options.settings.series.iter().map(|series| &series.windows);
        let starts = series.map(|windows| windows.window(windows.bucket_of(oldest, timing), timing).start);
        self.recount.counts.forget_before(starts.fold(oldest, Ord::min))
    }
}

fn before(time: EventTime) -> Stretches {
    (EventTime::MIN..time).into()
}
