//! Follows the checkpoints, so that readers always have the newest committed boards.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tidewheel_dataflow::checkpoint::{Manifest, Store};
use tidewheel_dataflow::monitor::Status;
use tidewheel_dataflow::{EventTime, Result};
use tidewheel_leaderboard::{SCOPE_TABLE_OPERATOR, ScopeAdmission, Summary};

use crate::history::{self, History, Shelf};
use crate::ingest::SOURCE;
use crate::{Input, Service};

/// How often to check whether the boards have gone stale.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How often to ask the store, while the pipeline is not there to tell of commits.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How much later than planned a checkpoint may be.
const CHECKPOINT_GRACE: Duration = Duration::from_secs(5);
/// Six heartbeats. A peer that is silent for longer holds every tick back.
const MAX_PEER_SILENCE: Duration = Duration::from_millis(1500);

/// What readers get of a checkpoint.
#[derive(Clone)]
pub struct Published {
    /// The checkpoint's number, or 0.
    pub checkpoint: u64,
    pub taken_at: Option<EventTime>,
    pub rollbacks: u32,
    pub shelf: Arc<Shelf>,
    /// The totals of the whole cluster.
    pub records: Summary,
    pub is_stale: bool,
}

impl Published {
    /// Reads a checkpoint, whose boards are stale as long as nothing is known of the pipeline. It also loads `scopes`.
    pub fn load(
        store: &Store,
        manifest: Option<&Manifest>,
        history: &Arc<History>,
        scopes: Option<&ScopeAdmission>,
    ) -> Result<Self> {
        let manifest = manifest.filter(|manifest| store.bookmark(manifest, history::OPERATOR).is_some());
        let shelf = Arc::new(Shelf::of(history, store, manifest)?);
        shelf.forget_others();
        if let Some((scopes, manifest)) = scopes.zip(manifest) {
            match store.bookmark(manifest, SCOPE_TABLE_OPERATOR) {
                Some(bookmark) => scopes.load_table(&bookmark)?,
                None => scopes
                    .seed_table(shelf.scopes()?, shelf.tick.map_or(manifest.taken_at, |tick| tick.time())),
            }
        }
        Ok(Self {
            checkpoint: manifest.map_or(0, |manifest| manifest.number),
            taken_at: manifest.map(|manifest| manifest.taken_at),
            rollbacks: manifest.map_or(0, |manifest| manifest.rollbacks),
            shelf,
            records: manifest.map(|it| Summary::from_checkpoint(it, SOURCE)).transpose()?.unwrap_or_default(),
            is_stale: true,
        })
    }
}

impl Service {
    /// Why the boards of a running pipeline are stale, given when the last checkpoint was loaded.
    fn find_stale_cause(&self, status: &Status, last_loaded: Option<Instant>) -> Option<String> {
        let mut interval = self.options.checkpoint_every;
        // The log's clock follows the wall clock, and each tick has a checkpoint.
        if matches!(self.options.input, Input::Log(..)) {
            interval = interval.min(self.options.refresh.duration());
        }
        if let Some(peer) = status.find_silent_peer(MAX_PEER_SILENCE) {
            Some(format!("{peer} does not answer"))
        } else if self.is_filling.load(Ordering::Relaxed) {
            Some("the boards are being filled with their history".into())
        } else if last_loaded.is_none_or(|time| time.elapsed() > interval.saturating_add(CHECKPOINT_GRACE)) {
            Some("a checkpoint is overdue".into())
        } else {
            status
                .sources
                .iter()
                .any(|(_, source)| source.is_behind())
                .then(|| "a partition is behind".into())
        }
    }
}

/// Keeps [`Service::published`] up to date for as long as the service exists.
pub fn follow_checkpoints(service: &Weak<Service>) {
    let (mut announced, mut last_polled, mut last_loaded) = (0, Instant::now(), None::<Instant>);
    while let Some(service) = service.upgrade() {
        let Service { store, monitor, history, scopes, published, .. } = &*service;
        let (commit, status) = (monitor.next_commit(announced, CHECK_INTERVAL), monitor.status());
        let manifest = match &commit {
            Some(commit) => {
                announced = commit.number;
                store.checkpoint(commit.number)
            }
            None if !status.is_running && last_polled.elapsed() > POLL_INTERVAL => {
                last_polled = Instant::now();
                store.newest()
            }
            None => Ok(None),
        };
        let is_newer = |manifest: &Manifest| manifest.number > published.borrow().checkpoint;
        let load = |manifest| Published::load(store, Some(&manifest), history, scopes.as_deref());
        let newer = manifest.and_then(|manifest| manifest.filter(is_newer).map(load).transpose());
        let newer = newer
            .map_err(|error| tracing::warn!("cannot read the newest boards: {}", service.explain(error)));
        if commit.is_some() && newer.is_ok() {
            last_loaded = Some(Instant::now());
        }
        last_loaded = last_loaded.filter(|_| status.is_running);
        let stale_cause = service.find_stale_cause(&status, last_loaded);
        let is_stale = stale_cause.is_some();
        *service.stale_cause.lock() = stale_cause;
        published.send_if_modified(|published| {
            let newer = newer.ok().flatten().map(|newer| *published = Published { is_stale, ..newer });
            newer.is_some() || std::mem::replace(&mut published.is_stale, is_stale) != is_stale
        });
    }
}
