//! `GET /trending/stream`.
//!
//! A stream holds only its place in the history, and reads on from there when its client has room.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tidewheel_dataflow::EventTime;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout_at};
use utoipa::IntoParams;

use super::answers::{Answer, Question, Selection};
use super::boards::{Choice, TRENDING_K, parse_time};
use super::description::Failures;
use super::problem::{Parameters, Problem};
use super::{Server, Shared};
use crate::history::Cursor;
use crate::watching::Published;

/// After this much silence a comment is sent, so that proxies keep the connection, and a dead one shows.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Manner {
    /// Whether entries have their titles.
    titles: Option<bool>,
    /// An event's id to go on after, for clients that cannot set `Last-Event-ID`.
    #[param(pattern = "^-?[0-9]{1,18}_-?[0-9]{1,18}$")]
    after: Option<String>,
    /// Leaves out the windows that end before this time.
    since: Option<String>,
}

struct Reader {
    server: Arc<Server>,
    of: Selection,
    min_end: EventTime,
    place: Option<Cursor>,
    published: watch::Receiver<Published>,
    _seat: OwnedSemaphorePermit,
}

impl Reader {
    /// The next bytes, or nothing if the history cannot be read; the client then comes back.
    async fn next(&mut self) -> Option<Bytes> {
        let deadline = Instant::now() + KEEP_ALIVE;
        loop {
            let end = self.published.borrow_and_update().shelf.end();
            if self.place.is_none_or(|place| place < end) {
                let Answer { body, next, .. } = self
                    .server
                    .answer(Question::Events {
                        of: self.of.clone(),
                        after: self.place,
                        min_end: self.min_end,
                    })
                    .await
                    .ok()?;
                self.place = Some(next);
                if !body.is_empty() {
                    return Some(body);
                }
            } else if let Ok(change) = timeout_at(deadline, self.published.changed()).await {
                change.ok()?;
            } else {
                return Some(Bytes::from_static(b":\n\n"));
            }
        }
    }
}

/// Revisions as they come
///
/// Server-sent events, one for each revision of each window of the series and scope. A new stream starts
/// with the newest board. With `Last-Event-ID` it goes on after that event, as far back as superseded
/// revisions are kept.
#[utoipa::path(get, path = "/trending/stream", tag = "boards", params(Choice, Manner),
    responses((status = OK, description = "Events whose data is a board", body = String, content_type = "text/event-stream"), Failures))]
pub async fn get_stream(
    State(server): Shared,
    Parameters(choice): Parameters<Choice>,
    Parameters(Manner { titles, after, since }): Parameters<Manner>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let of = choice.select(&server, titles == Some(true), TRENDING_K)?;
    let min_end = parse_time(&server, "since", &since)?.unwrap_or(EventTime::MIN);
    let last = headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?")).filter(|id| !id.is_empty());
    let place = last.or(after.as_deref()).map(str::parse::<Cursor>).transpose();
    let place = place.map_err(|()| Problem::bad_request("that is not the id of an event of this stream"))?;
    let seat = Arc::clone(&server.streams)
        .try_acquire_owned()
        .map_err(|_| Problem::overload("too many streams are open"))?;
    let published = server.published.clone();
    let place = place.map(|place| place.max(published.borrow().shelf.start()));
    let events =
        stream::unfold(Reader { server, of, min_end, place, published, _seat: seat }, async |mut reader| {
            Some((reader.next().await?, reader))
        });
    let opening = stream::iter([Bytes::from_static(b"retry: 1000\n\n")]);
    let body = opening.chain(events).map(Ok::<_, !>);
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        (header::CACHE_CONTROL.as_str(), "no-store"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}
