//! `/healthz` and `/readyz`.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tidewheel_leaderboard::Scope;

use super::Shared;
use super::answers::{Question, Selection};
use super::description::Failures;
use super::problem::Problem;

pub const PLAIN: [(header::HeaderName, &str); 1] = [(header::CACHE_CONTROL, "no-store")];

/// Liveness
#[utoipa::path(get, path = "/healthz", tag = "operations",
    responses((status = OK, description = "The process answers", body = String, content_type = "text/plain"), Failures))]
pub async fn get_health() -> impl IntoResponse {
    (PLAIN, "ok\n")
}

/// Readiness
///
/// A process is ready once it has boards to serve, even stale ones. Otherwise one member that is down
/// would take all the others out of a load balancer. It is not ready while a newest board cannot be read.
#[utoipa::path(get, path = "/readyz", tag = "operations",
    responses((status = OK, description = "`ok`, `stale`, or `degraded` if an older board cannot be read", body = String, content_type = "text/plain"), Failures))]
pub async fn get_readiness(State(server): Shared) -> Result<impl IntoResponse, Problem> {
    if server.published.borrow().checkpoint == 0 {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "there is no checkpoint yet"));
    } else if server.service.is_filling.load(Relaxed) {
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the boards are being filled with their history",
        ));
    }
    let last_failed = server.failed_read.lock().clone().map(|(question, _)| question);
    let global_boards = (0..server.service.history.series.len()).map(|series| Question::Board {
        of: Selection { series, scope: Scope::default(), k: 1, has_titles: false },
        end: None,
        revision: None,
    });
    let mut is_degraded = false;
    for question in last_failed.clone().into_iter().chain(global_boards) {
        let is_newest =
            matches!(question, Question::Overview | Question::Board { end: None, revision: None, .. });
        match server.answer(question).await {
            Err(problem) if problem.is_server_error() && is_newest => return Err(problem),
            Err(problem) if problem.is_server_error() => is_degraded = true,
            _ => {}
        }
    }
    server
        .failed_read
        .lock()
        .take_if(|(question, _)| !is_degraded && Some(&*question) == last_failed.as_ref());
    let is_stale = server.published.borrow().is_stale;
    Ok((
        PLAIN,
        if is_degraded {
            "degraded\n"
        } else if is_stale {
            "stale\n"
        } else {
            "ok\n"
        },
    ))
}
