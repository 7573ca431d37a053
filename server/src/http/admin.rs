//! `/admin/*`: what the operators' page shows, and the demo's buttons.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use tidewheel_dataflow::EventTime;
use tidewheel_leaderboard::Summary;
use utoipa::ToSchema;

use super::boards::Choice;
use super::description::Failures;
use super::problem::{Parameters, Problem};
use super::{Server, Shared};
use crate::demo::Stunt;
use crate::metrics::seconds_since;
use crate::reconcile::Report;
use crate::rejects::MAX_LISTED_REJECTS;
use crate::status::Destination;

/// How the whole cluster is doing, as one process sees it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The process that answers.
    process: usize,
    processes: usize,
    running: bool,
    stale: bool,
    /// Why the boards are stale, if the pipeline is running.
    stale_cause: Option<String>,
    /// Why the pipeline has stopped, if it has.
    problem: Option<String>,
    /// Why some stored boards cannot be read, if so.
    boards_problem: Option<String>,
    /// Each process, as of its last report.
    members: Vec<Member>,
    /// What became of all records of the job, as of the last checkpoint.
    #[schema(value_type = Object)]
    records: Summary,
    /// When that was taken.
    #[schema(value_type = Option<String>, format = DateTime)]
    records_as_of: Option<EventTime>,
    /// Since the pipeline started.
    corrections: u64,
    /// Posted records that were rejected, since each process started.
    refused: u64,
    refused_by_reason: BTreeMap<String, u64>,
    /// The mean of the processes.
    backpressure_seconds: f64,
    /// What no checkpoint is known to have read of the embedded log.
    log_unread_bytes: Option<u64>,
    operators: Vec<Operator>,
    partitions: Vec<Partition>,
    /// Oldest first.
    checkpoints: Vec<Checkpoint>,
    /// The last few, newest first.
    rejects: Vec<RecentReject>,
    /// Whether the job has an archive.
    reconciles: bool,
    /// The last few that had something to do, newest first.
    #[schema(value_type = Vec<Report>)]
    reconciliations: Vec<serde_json::Value>,
    /// Why the last one failed, if it did.
    reconcile_problem: Option<String>,
    /// For how long one has been running, if one is.
    reconcile_running_seconds: Option<f64>,
    /// In how long the next is due, if one is.
    reconcile_due_seconds: Option<f64>,
    /// The archives and the stores.
    stores: Vec<Destination>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    process: usize,
    running: bool,
    problem: Option<String>,
    /// The age of its report, which is at most a few seconds while it is up.
    age_seconds: f64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    name: String,
    stateful: bool,
    /// Places in the list of operators.
    inputs: Vec<usize>,
    state_bytes: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    name: String,
    watermark_lag_seconds: Option<f64>,
    backlog_seconds: Option<f64>,
    idle: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    number: u64,
    age_seconds: f64,
    duration_seconds: f64,
    bytes: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecentReject {
    age_seconds: f64,
    reason: String,
    detail: String,
    /// Null for a posted record, whose position is its index in the request.
    partition: Option<usize>,
    position: u64,
}

/// How the cluster is doing
#[utoipa::path(get, path = "/admin/status", tag = "operations", security(("token" = [])),
    responses((status = OK, description = "What the operators' page shows", body = Status), Failures))]
pub async fn get_status(State(server): Shared) -> impl IntoResponse {
    let (service, pipeline, published) =
        (&server.service, server.service.monitor.status(), server.published.borrow().clone());
    let (own, mut reports) = (service.create_report(), service.peer_reports.lock().clone());
    reports.insert(own.process, own.clone());
    let reports = Vec::from_iter(reports.into_values());
    let members = reports.iter().map(|report| Member {
        process: report.process,
        running: report.is_running,
        problem: report.problem.clone(),
        age_seconds: seconds_since(report.reported_at),
    });
    let operators = pipeline.operators.iter().map(|node| Operator {
        name: node.name.clone(),
        stateful: node.is_stateful,
        inputs: node.inputs.clone(),
        state_bytes: pipeline
            .checkpoints
            .back()
            .and_then(|last| last.bytes.get(&node.name).copied())
            .unwrap_or(0),
    });
    let partitions = reports.iter().flat_map(|report| {
        // A peer's report is up to a few seconds old, which is no lag while all are running.
        let now = if published.is_stale { EventTime::now() } else { report.reported_at };
        let get_age = move |time: EventTime| now.millis().saturating_sub(time.millis()) as f64 / 1000.0;
        report.partitions.iter().map(move |partition| Partition {
            name: partition.name.clone(),
            watermark_lag_seconds: partition.watermark.map(get_age),
            backlog_seconds: partition.read_up_to.map(get_age),
            idle: partition.is_idle,
        })
    });
    let checkpoints = pipeline.checkpoints.iter().map(|commit| Checkpoint {
        number: commit.number,
        age_seconds: seconds_since(commit.taken_at),
        duration_seconds: commit.took.as_secs_f64(),
        bytes: commit.bytes.values().sum(),
    });
    let mut rejects = Vec::from_iter(reports.iter().flat_map(|report| &report.rejects));
    rejects.sort_by_key(|reject| std::cmp::Reverse(reject.received));
    let rejects = rejects.into_iter().take(MAX_LISTED_REJECTS).map(|reject| RecentReject {
        age_seconds: seconds_since(reject.received),
        reason: reject.reason.clone(),
        detail: reject.detail.clone(),
        partition: reject.partition,
        position: reject.position,
    });
    let mut refused_by_reason = BTreeMap::<_, u64>::new();
    for (reason, count) in reports.iter().flat_map(|report| &report.posted_reject_counts) {
        *refused_by_reason.entry(reason.clone()).or_default() += count;
    }
    let reconciler = reports.iter().find_map(|report| report.reconciler.clone()).unwrap_or_default();
    let status = Status {
        process: own.process,
        processes: service.options.seat.1,
        running: own.is_running,
        stale: published.is_stale,
        stale_cause: service.stale_cause.lock().clone().filter(|_| own.is_running),
        problem: own.problem,
        boards_problem: server.failed_read.lock().as_ref().map(|(_, cause)| cause.clone()),
        members: members.collect(),
        records: published.records,
        records_as_of: published.taken_at,
        corrections: reports.iter().map(|report| report.corrections).sum(),
        refused: refused_by_reason.values().sum(),
        refused_by_reason,
        backpressure_seconds: reports.iter().map(|it| it.backpressure_seconds).sum::<f64>()
            / reports.len() as f64,
        log_unread_bytes: reports.iter().find_map(|report| report.log_unread_bytes),
        operators: operators.collect(),
        partitions: partitions.collect(),
        checkpoints: checkpoints.collect(),
        rejects: rejects.collect(),
        reconciles: service.archives.is_some(),
        reconciliations: reconciler.recent,
        reconcile_problem: reconciler.problem,
        reconcile_running_seconds: reconciler.running_since.map(seconds_since),
        reconcile_due_seconds: reconciler.next_at.map(|time| (-seconds_since(time)).max(0.0)),
        stores: reports.iter().flat_map(|report| report.stores.clone()).collect(),
    };
    ([(header::CACHE_CONTROL, "no-store")], Json(status))
}

/// What a stunt does.
#[derive(Serialize, ToSchema)]
pub struct Performed {
    message: String,
}

/// Stir the demo up
///
/// The effect is sized so that it shows on the board that the parameters select.
#[utoipa::path(post, path = "/admin/demo/{stunt}", tag = "operations", security(("token" = [])), params(("stunt" = inline(Stunt), Path), Choice),
    responses((status = OK, description = "It has begun", body = Performed), Failures))]
pub async fn post_stunt(
    State(server): Shared,
    stunt: Result<Path<Stunt>, PathRejection>,
    Parameters(choice): Parameters<Choice>,
) -> Result<Json<Performed>, Problem> {
    let missing = |detail| Problem::new(StatusCode::NOT_FOUND, detail);
    let demo = server.demo.as_ref().ok_or(missing("this is not a demo"))?;
    let Path(stunt) = stunt.map_err(|_| missing("the stunts are viral, late and purge"))?;
    let (selection, shelf) = (choice.select(&server, false, 1)?, server.published.borrow().shelf.clone());
    let board = server
        .off_thread(&server.readers, move || shelf.find((selection.series, &selection.scope), None, None));
    let board =
        board.await.map_err(|cause| Problem::unavailable("the stored boards cannot be read", &cause))??;
    let (lines, message) = demo.lock().perform(stunt, &board, EventTime::now());
    if !lines.is_empty() {
        Server::settled(server.take(lines.as_bytes(), ())?).await?;
    }
    Ok(Json(Performed { message }))
}
