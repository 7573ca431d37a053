//! `POST /view-events`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use tokio::sync::oneshot;

use super::bodies::refuse;
use super::description::{Failures, Views};
use super::problem::Problem;
use super::{Server, Shared};
use crate::ingest::{MOST_RECORDS, Outcome, Receipt, Unusable};

/// A larger body is checked on another thread, so that it holds no reader up.
const SMALL_BODY: usize = 16 << 10;

/// Take views in
///
/// The answer comes once the accepted records are durable. Give each an `eventId`, and a request can be
/// sent again as often as need be.
#[utoipa::path(post, path = "/view-events", tag = "ingest", security(("token" = [])),
    request_body(content((Views = "application/json"), (String = "application/x-ndjson"))),
    responses((status = ACCEPTED, description = "At least one record is durable", body = Receipt), Failures))]
pub async fn post_views(
    State(server): Shared,
    request: Request,
) -> Result<(StatusCode, Json<Receipt>), Problem> {
    if let Err(problem) = server.check_takes_views() {
        return Err(refuse(request, problem).await);
    }
    let (body, room) = server.batches.read(request).await?;
    let outcome = if body.len() <= SMALL_BODY {
        server.take(&body, room)
    } else {
        let own = Arc::clone(&server);
        server.off_thread(&server.screeners, move || own.take(&body, room)).await
    };
    let receipt = Server::settled(outcome?).await?;
    server.counts.accepted.fetch_add(receipt.accepted as u64, Relaxed);
    server.counts.late.fetch_add(receipt.late as u64, Relaxed);
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}

impl Server {
    /// Fails unless a view that is taken now will be read.
    pub(super) fn check_takes_views(&self) -> Result<(), Problem> {
        if let Some(cause) = self.service.ingest.elsewhere() {
            Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, cause))
        } else if self.service.is_draining.load(Relaxed) {
            Err(Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the server is stopping; nothing of this request was taken",
            ))
        } else if self.service.options.input.may_start_later() && self.published.borrow().checkpoint == 0 {
            Err(Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the job has yet to settle where it starts in the topic",
            ))
        } else {
            Ok(())
        }
    }

    /// Checks the records of a body, and starts to make the valid ones durable.
    pub(super) fn take(
        &self,
        body: &[u8],
        held: impl Send + 'static,
    ) -> Result<oneshot::Receiver<Outcome>, Problem> {
        let screened =
            self.service.ingest.screen(body, &self.catalog.load()).map_err(|unusable| match unusable {
                Unusable::Malformed(cause) => Problem::bad_request(cause),
                Unusable::TooMany => Problem::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a request has at most {MOST_RECORDS} records"),
                ),
            })?;
        self.service.rejects.add_posted(&screened.rejected);
        if !screened.taken.is_empty() {
            return Ok(self.service.ingest.store(screened, held));
        }
        let mut problem = Problem::bad_request(match screened.rejected.first() {
            Some(first) => format!("no record is valid; of the first: {}", first.reason),
            None => "the body has no record".into(),
        });
        problem.rejected = Some(screened.rejected);
        Err(problem)
    }

    pub(super) async fn settled(outcome: oneshot::Receiver<Outcome>) -> Result<Receipt, Problem> {
        Ok(outcome.await.map_err(|cause| Problem::unavailable("the server is stopping", &cause))??)
    }
}
