//! What lasts from one run of the pipeline to the next.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewheel_connectors::Health;
use tidewheel_dataflow::checkpoint::{Manifest, Store};
use tidewheel_dataflow::{Error, EventTime, Monitor, Result, Span};
use tidewheel_leaderboard::{Counters, Dimensions, ScopeAdmission};
use tokio::sync::watch;

use crate::archives::{Archives, Run};
use crate::backfill::{self, Backfill};
use crate::history::History;
use crate::ingest::Ingest;
use crate::reconcile::Record;
use crate::rejects::RecentRejects;
use crate::status::{ProcessReport, exchange_reports};
use crate::watching::{Published, follow_checkpoints};
use crate::{ArchiveOptions, Options, Serving, was_rebuilt};

/// How long a service that stops waits for its log to be read.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

/// What tells the job in a state from all others.
pub fn job_id(store: &Store) -> Result<String> {
    Ok(String::from_utf8_lossy(&store.secret("job")?).chars().take(32).collect())
}

/// The leaderboard as a service.
pub struct Service {
    pub(crate) options: Options,
    pub(crate) store: Store,
    pub(crate) monitor: Monitor,
    pub(crate) history: Arc<History>,
    pub(crate) published: watch::Sender<Published>,
    pub(crate) stale_cause: Mutex<Option<String>>,
    /// Absent if there is only the global scope.
    pub(crate) scopes: Option<Arc<ScopeAdmission>>,
    pub(crate) ingest: Ingest,
    is_resumed: bool,
    pub(crate) is_rebuilt: bool,
    /// Where the first run after a rebuild resumes each partition.
    pub(crate) rebuild_bookmarks: Option<BTreeMap<usize, serde_json::Value>>,
    pub(crate) archives: Option<Archives>,
    /// If some of the job's history was unread at the start.
    pub(crate) backfill: Option<Backfill>,
    /// The watermark that it arrives at, which no live record is before.
    pub(crate) started_at: EventTime,
    /// Whether the boards still lack it.
    pub(crate) is_filling: AtomicBool,
    pub(crate) is_draining: AtomicBool,
    /// These two are of the pipeline's current run.
    pub(crate) counters: Mutex<Counters>,
    pub(crate) run: Mutex<Option<Run>>,
    /// Of the last run before that which read anything.
    pub(crate) previous_counters: Mutex<Counters>,
    pub(crate) rejects: RecentRejects,
    pub(crate) reconciliations: Mutex<Record>,
    /// The last of each other process.
    pub(crate) peer_reports: Mutex<BTreeMap<usize, ProcessReport>>,
    /// Why the pipeline last stopped.
    pub(crate) problem: Mutex<Option<String>>,
}

impl Service {
    /// Opens the log or the producer. `newest` is the newest checkpoint in `store`, and `monitor` that of all runs.
    pub fn open(
        options: Options,
        store: Store,
        newest: Option<&Manifest>,
        monitor: Monitor,
    ) -> Result<Arc<Self>> {
        let timing = options.timing();
        let lateness = newest.map_or(Ok(timing.into()), |newest| newest.get_lateness_schedule(timing))?;
        let history = History::new(&options, lateness.clone());
        let scopes = (options.settings.by != Dimensions::NONE)
            .then(|| ScopeAdmission::new(&options.settings, options.scope_limits.clone(), timing));
        let ingest = Ingest::open(&options, newest, lateness, scopes.clone())?;
        let has_history = backfill::has_one(&options, newest);
        let backfill = (has_history && newest.is_none_or(backfill::is_unread))
            .then(|| Backfill::open(&options, &store, ingest.log()))
            .transpose()?;
        let is_rebuilt = was_rebuilt(&store)?;
        let is_rebuilding = is_rebuilt && newest.is_none_or(|newest| newest.parts.is_empty());
        if is_rebuilding && options.archive.is_none() {
            return Err(Error::Plan(
                "this job is being rebuilt from its archive, so it cannot do with --no-archive".into(),
            ));
        }
        let rebuild_bookmarks = is_rebuilding
            .then(|| options.locations.read_resume_bookmarks(&store, &options.input))
            .transpose()?;
        let open_archives = |it: &ArchiveOptions| Archives::open(&it.location, &store, newest, is_rebuilding);
        let archives = options.archive.as_ref().map(open_archives).transpose()?;
        let is_filling = (has_history || is_rebuilt)
            && archives.is_some()
            && store.objects().get(backfill::DONE)?.is_none();
        let (counters, previous_counters, run, rejects, problem, is_draining) = Default::default();
        let (stale_cause, reconciliations, peer_reports) = Default::default();
        let service = Arc::new(Self {
            started_at: EventTime::now() - options.idle - options.settings.watermarks.out_of_order,
            is_filling: is_filling.into(),
            published: watch::Sender::new(Published::load(&store, newest, &history, scopes.as_deref())?),
            is_resumed: newest.is_some(),
            options,
            store,
            monitor,
            history,
            scopes,
            ingest,
            archives,
            backfill,
            is_rebuilt,
            rebuild_bookmarks,
            is_draining,
            counters,
            previous_counters,
            run,
            rejects,
            problem,
            stale_cause,
            reconciliations,
            peer_reports,
        });
        let is_cluster = service.options.seat.1 > 1;
        for work in
            [Some(follow_checkpoints as fn(&_)), is_cluster.then_some(exchange_reports)].into_iter().flatten()
        {
            let service = Arc::downgrade(&service);
            std::thread::spawn(move || work(&service));
        }
        Ok(service)
    }

    /// Whether it had a checkpoint at the start. A failure is then more likely an outage than a wrong flag.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Answers on `listener`, from threads of its own, until the result is dropped. On `metrics_listener`, it answers
    /// metrics and probes without a token.
    pub fn serve(
        self: &Arc<Self>,
        listener: TcpListener,
        metrics_listener: Option<TcpListener>,
    ) -> Result<Serving> {
        crate::http::serve(Arc::clone(self), listener, metrics_listener)
    }

    /// Tells the operators' page why the pipeline has stopped.
    pub fn report(&self, problem: &Error) {
        *self.problem.lock() = Some(problem.to_string());
    }

    /// Adds what to do to an error.
    pub fn explain(&self, error: Error) -> Error {
        match &error {
            Error::Read { name, .. } if self.options.backfill.iter().any(|path| path == name) => {
                Error::Input(format!(
                    "{error}\nA history that has changed needs a new --state. To keep the views that were posted \
                 meanwhile, give that job this one's log, with --log"
                ))
            }
            _ => self.options.locations.add_remedy(error),
        }
    }

    /// Takes no more views, and waits a little for those in the log to be read, so that the archive ends up with all.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        if self.ingest.log().is_some() && self.archives.is_some() {
            self.await_reading(EventTime::now() + Span::milliseconds(50), DRAIN_PATIENCE);
        }
    }

    /// Waits until this process has read all that it had received by `time`.
    pub(crate) fn await_reading(&self, time: EventTime, patience: Duration) {
        let (began, source) = (Instant::now(), self.counters.lock().source.clone());
        let is_behind = || source.partitions().iter().any(|partition| partition.read_up_to <= Some(time));
        while self.monitor.status().is_running && is_behind() && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Each place that results are delivered to in the background, by a short name.
    pub(crate) fn destinations(&self) -> Vec<(&'static str, &Health)> {
        let archives =
            self.archives.iter().flat_map(|archives| ["archive", "counts"].into_iter().zip(&archives.health));
        #[cfg(feature = "stores")]
        let archives = archives.chain(self.options.stores.health());
        archives.filter(|_| self.options.seat.0 == 0).collect()
    }
}
