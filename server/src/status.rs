//! What each process reports of itself.
//!
//! The processes of a cluster exchange reports through the state, which works while their links are down too.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_dataflow::EventTime;
use utoipa::ToSchema;

use crate::Service;
use crate::rejects::ListedReject;

const EXCHANGE_INTERVAL: Duration = Duration::from_secs(2);

/// It is not versioned, since each is replaced within seconds, and one that does not parse is ignored.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessReport {
    pub process: usize,
    pub reported_at: EventTime,
    pub is_running: bool,
    pub problem: Option<String>,
    pub corrections: u64,
    pub posted_reject_counts: BTreeMap<String, u64>,
    pub backpressure_seconds: f64,
    pub log_unread_bytes: Option<u64>,
    pub partitions: Vec<PartitionReport>,
    pub rejects: Vec<ListedReject>,
    pub stores: Vec<Destination>,
    /// From process 0, if it has an archive.
    pub reconciler: Option<ReconcilerReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PartitionReport {
    pub name: String,
    pub watermark: Option<EventTime>,
    pub read_up_to: Option<EventTime>,
    pub is_idle: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Destination {
    pub name: String,
    /// Why delivery fails or hangs, if it does.
    pub problem: Option<String>,
    /// How many batches are waiting.
    pub backlog: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReconcilerReport {
    pub recent: Vec<Value>,
    pub problem: Option<String>,
    pub running_since: Option<EventTime>,
    pub next_at: Option<EventTime>,
}

impl Service {
    pub(crate) fn create_report(&self) -> ProcessReport {
        let (pipeline, process) = (self.monitor.status(), self.options.seat.0);
        // A run that waits for its peers has opened no partition, and the last run's backlog still stands.
        let counters = self.counters.lock().clone();
        let is_open = pipeline.is_running || !counters.source.partitions().is_empty();
        let counters = if is_open { counters } else { self.previous_counters.lock().clone() };
        let partitions = counters.source.partitions().into_iter().map(|partition| PartitionReport {
            name: partition.name.map_or_else(|| partition.number.to_string(), |name| name.to_string()),
            watermark: partition.watermark,
            read_up_to: partition.read_up_to,
            is_idle: partition.is_idle,
        });
        let stores = self.destinations().into_iter().map(|(name, health)| Destination {
            name: name.into(),
            problem: health.describe_outage(),
            backlog: health.backlog(),
        });
        let record = self.reconciliations.lock().clone();
        let reconciler = (process == 0 && self.archives.is_some()).then(|| ReconcilerReport {
            recent: record
                .recent
                .iter()
                .map(|it| serde_json::to_value(it).expect("numbers serialize"))
                .collect(),
            problem: record.problem,
            running_since: record.running_since,
            next_at: record.next_at,
        });
        ProcessReport {
            process,
            reported_at: EventTime::now(),
            is_running: pipeline.is_running,
            problem: pipeline.join_problem.or(self.problem.lock().clone()).filter(|_| !pipeline.is_running),
            corrections: counters.corrections(),
            posted_reject_counts: self
                .rejects
                .get_posted_counts()
                .map(|(reason, count)| (reason.into(), count))
                .into(),
            backpressure_seconds: counters.source.held_back().as_secs_f64(),
            log_unread_bytes: self.ingest.log().map(|log| log.unread_bytes()),
            partitions: partitions.collect(),
            rejects: self.rejects.list(),
            stores: stores.collect(),
            reconciler,
        }
    }
}

/// Writes this process's report and reads those of its peers, for as long as the service exists.
pub fn exchange_reports(service: &Weak<Service>) {
    let get_path = |process: usize| format!("status/{process}.json");
    while let Some(service) = service.upgrade() {
        let ((own, process_count), objects) = (service.options.seat, service.store.objects());
        let report = serde_json::to_vec(&service.create_report()).expect("text and numbers serialize");
        // The pipeline reports a failure of the store, and peers show how old a report is.
        objects.put(&get_path(own), report).ok();
        objects.delete_half_written("status", |name| name == format!("{own}.json"));
        for peer in (0..process_count).filter(|process| *process != own) {
            let bytes = objects.get(&get_path(peer)).ok().flatten();
            if let Some(report) = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
                service.peer_reports.lock().insert(peer, report);
            }
        }
        drop(service);
        std::thread::sleep(EXCHANGE_INTERVAL);
    }
}
