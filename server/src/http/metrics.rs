//! `/metrics`, with those that only the service has.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use tidewheel_connectors::Health;
use tidewheel_leaderboard::{ScopeAdmission, ScopeKind};
use tidewheel_operators::RankingError;

use super::Shared;
use super::description::Failures;
use super::health::PLAIN;
use crate::Service;
use crate::metrics::{CONTENT_TYPE, Families, seconds_since};
use crate::reconcile::Record;

#[derive(Default)]
pub struct Counts {
    pub accepted: AtomicU64,
    pub late: AtomicU64,
    pub answers_built: AtomicU64,
    /// By route and status.
    requests: Mutex<BTreeMap<String, BTreeMap<u16, u64>>>,
}

/// Counts each answer, and tells browsers to take it as the type that it says.
pub async fn count_request(State(server): Shared, request: Request, next: Next) -> Response {
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let (route, mut requests) =
        (matched.as_ref().map_or("other", MatchedPath::as_str), server.counts.requests.lock());
    if !requests.contains_key(route) {
        requests.insert(route.into(), BTreeMap::new());
    }
    *requests.get_mut(route).expect("just added").entry(response.status().as_u16()).or_default() += 1;
    response
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "operations", security(("token" = [])),
    responses((status = OK, description = "This process's metrics", body = String, content_type = "application/openmetrics-text"), Failures))]
pub async fn get_metrics(State(server): Shared) -> impl IntoResponse {
    let (service, counts, published) = (&server.service, &server.counts, server.published.borrow().clone());
    let (mut all, counters) = (Families::of_pipeline(&service.monitor), service.counters.lock().clone());
    let (records, number) = (counters.in_this_run(), |count: u64| Some(count as f64));
    let rejects = service.rejects.get_posted_counts();
    let posted = [
        ("accepted", counts.accepted.load(Relaxed)),
        ("rejected", rejects.iter().map(|(_, count)| count).sum()),
    ];
    let posted = posted.map(|(outcome, count)| (vec![("outcome", outcome.into())], count as f64));
    let rejects = rejects
        .map(|(reason, count)| (vec![("source", "http".into()), ("reason", reason.into())], count as f64));
    all.extend("records_rejected", rejects);
    let requests = counts.requests.lock().clone().into_iter().flat_map(|(route, statuses)| {
        let sample = move |(status, count): (u16, u64)| {
            (vec![("route", route.clone()), ("status", status.to_string())], count as f64)
        };
        statuses.into_iter().map(sample)
    });
    let streams = service.options.limits.streams() - server.streams.available_permits();

    all.add_one(
        (Counter, "views_accepted"),
        "Records that stood for their event when they came",
        number(records.accepted),
    );
    all.add_one(
        (Counter, "views_duplicate"),
        "Further copies of an event, corrections included",
        number(records.repeated),
    );
    all.add_one((Counter, "views_late"), "Records whose pane had closed", number(records.late));
    all.add_one((Counter, "views_short"), "Records watched for less than the minimum", number(records.short));
    all.add_one(
        (Counter, "corrections"),
        "Records with a version above 0 or a negative delta",
        number(counters.corrections()),
    );
    all.add_one((Gauge, "views_counted"), "The net number of views counted", Some(records.views as f64));
    all.add_one((Gauge, "boards_stale"), "Whether boards are marked stale", Some(published.is_stale.into()));
    let age = published.shelf.tick.map(|tick| seconds_since(tick.time()));
    all.add_one(
        (Gauge, "boards_lag_seconds"),
        "How far the last published tick is behind the wall clock",
        age,
    );
    let unread = service.ingest.log().and_then(|log| number(log.unread_bytes()));
    all.add_one(
        (Gauge, "log_unread_bytes"),
        "What no checkpoint is known to have read of the embedded log",
        unread,
    );
    all.add((Counter, "posted_records"), "Records that came over HTTP", posted);
    all.add_one(
        (Counter, "posted_late_records"),
        "Accepted ones that were reported as late",
        number(counts.late.load(Relaxed)),
    );
    all.add((Counter, "http_requests"), "Requests that were answered", requests);
    all.add_one(
        (Counter, "answers_built"),
        "Answers about boards that were not cached",
        number(counts.answers_built.load(Relaxed)),
    );
    all.add_one((Gauge, "http_streams"), "Open streams of revisions", Some(streams as f64));
    add_destinations(&mut all, service);
    service.scopes.iter().for_each(|scopes| add_scopes(&mut all, scopes));
    service.archives.iter().for_each(|_| add_reconciliations(&mut all, &service.reconciliations.lock()));
    page(all)
}

fn add_scopes(all: &mut Families, scopes: &ScopeAdmission) {
    let by_kind = |get_value: &dyn Fn(ScopeKind) -> f64| {
        ScopeKind::ALL.map(|kind| (vec![("kind", kind.to_string())], get_value(kind)))
    };
    all.add(
        (Gauge, "scopes"),
        "Scopes that have boards",
        by_kind(&|kind| scopes.get_table().get_count(kind) as f64),
    );
    all.add(
        (Counter, "scope_refused_views"),
        "Views whose new scope was refused at a limit",
        by_kind(&|kind| scopes.get_refused_view_count(kind) as f64),
    );
}

fn add_destinations(all: &mut Families, service: &Service) {
    let each = |value: fn(&Health) -> f64| {
        service
            .destinations()
            .into_iter()
            .map(move |(name, health)| (vec![("store", name.into())], value(health)))
    };
    all.add(
        (Gauge, "store_up"),
        "Whether the last attempt to reach a store worked",
        each(|it| it.describe_outage().is_none().into()),
    );
    all.add(
        (Gauge, "store_backlog_batches"),
        "What waits to be delivered to it",
        each(|it| it.backlog() as f64),
    );
}

fn add_reconciliations(all: &mut Families, record: &Record) {
    let by = |label, values: [(&str, u64); 2]| {
        values.map(|(name, count)| (vec![(label, name.into())], count as f64))
    };
    let outcomes = by("outcome", [("succeeded", record.succeeded), ("failed", record.failed)]);
    let drift = by("direction", [("added", record.added), ("removed", record.removed)]);
    let last = |value: fn(&RankingError) -> f64| {
        record.recent.iter().map(|report| &report.ranking_error).find(|error| error.boards > 0).map(value)
    };
    all.add((Counter, "reconciliations"), "Reconciliations that have ended", outcomes);
    all.add((Counter, "reconcile_drift_views"), "Views by which they have repaired counts", drift);
    all.add_one(
        (Counter, "reconcile_revisions"),
        "Final boards that they have revised",
        Some(record.revisions as f64),
    );
    all.add_one(
        (Gauge, "reconcile_age_seconds"),
        "The time since one succeeded",
        record.last_ended.map(seconds_since),
    );
    all.add_one(
        (Gauge, "reconcile_recall"),
        "The share of the true entries that the boards last compared had",
        last(|error| error.recall),
    );
    all.add_one(
        (Gauge, "reconcile_largest_count_error"),
        "The most by which a count on them was off",
        last(|error| error.largest_count_error as f64),
    );
}

pub fn page(metrics: Families) -> impl IntoResponse + use<> {
    (PLAIN, [(header::CONTENT_TYPE, CONTENT_TYPE)], metrics.into_text())
}
