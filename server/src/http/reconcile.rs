//! `POST /admin/reconcile`.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tidewheel_connectors::Value;
use tidewheel_dataflow::EventTime;
use tokio::sync::oneshot;
use utoipa::IntoParams;

use super::Shared;
use super::description::Failures;
use super::problem::{Parameters, Problem};
use crate::reconcile::Report;

/// They may be in a JSON body instead.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Times {
    /// Also count all again from this time on, as RFC 3339 text or a Unix time.
    #[param(value_type = Option<String>)]
    #[serde(default)]
    from: serde_json::Value,
    /// And up to this time.
    #[param(value_type = Option<String>)]
    #[serde(default)]
    to: serde_json::Value,
}

/// Reconcile now
///
/// It counts again what late records have touched, and everything between `from` and `to` if either is given. The
/// answer comes once the repairs are published, which takes until the next tick.
#[utoipa::path(post, path = "/admin/reconcile", tag = "operations", security(("token" = [])), params(Times),
    responses((status = OK, description = "What was found, and put right", body = Report), Failures))]
pub async fn post_reconcile(
    State(server): Shared,
    Parameters(query): Parameters<Times>,
    request: Request,
) -> Result<Json<Report>, Problem> {
    let (body, _) = server.players.bodies.read(request).await?;
    let body: Times = match body.trim_ascii() {
        [] => Times::default(),
        body => serde_json::from_slice(body)
            .map_err(|cause| Problem::bad_request(format!("the body is unusable: {cause}")))?,
    };
    let time = |name: &str, in_query: serde_json::Value, in_body: serde_json::Value| {
        let text = match in_body {
            // In a query, the plus sign of an offset stands for a space.
            serde_json::Value::Null => in_query.as_str().unwrap_or_default().replace(' ', "+"),
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        let time = Value::of_text(&text).time(&server.service.options.settings.timezone);
        time.map_err(|expected| Problem::bad_request(format!("{name} must be {expected}")))
    };
    let range = match (time("from", query.from, body.from)?, time("to", query.to, body.to)?) {
        (None, None) => None,
        (Some(from), Some(to)) if from > to => return Err(Problem::bad_request("from must not be after to")),
        (from, to) => Some(from.unwrap_or(EventTime::MIN)..to.unwrap_or(EventTime::MAX)),
    };
    let no_archive = Problem::new(
        StatusCode::NOT_FOUND,
        "this service has no archive to reconcile with; see its --no-archive",
    );
    let reconciling = server.reconciling.as_ref().ok_or(no_archive)?;
    if server.service.options.seat.0 > 0 {
        return Err(Problem::new(
            StatusCode::MISDIRECTED_REQUEST,
            "process 0 of this cluster reconciles; ask there",
        ));
    }
    let (answer, outcome) = oneshot::channel();
    reconciling
        .requests
        .try_send((range, answer))
        .map_err(|_| Problem::overload("many reconciliations are waiting"))?;
    let outcome = outcome.await.map_err(|cause| Problem::unavailable("the server is stopping", &cause))?;
    // Only operators get here, so the cause may name files.
    outcome
        .map(Json)
        .map_err(|cause| Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot reconcile: {cause}")))
}
