//! `POST /views/heartbeat`, which is open to all, and so has limits of its own.

use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use serde::Serialize;
use serde_json::Value;
use tidewheel_dataflow::{EventTime, Fingerprint, Span, Text};
use tidewheel_leaderboard::Field;
use utoipa::ToSchema;

use super::bodies::{Bodies, refuse};
use super::description::Failures;
use super::guard::{check_forwarding, client_address};
use super::listener::{Peer, client_of};
use super::problem::Problem;
use super::{Server, Shared};
use crate::heartbeat::{Beat, Heartbeat, Playbacks};
use crate::{HeartbeatPolicy, Input, Limits, Options};

const BODY_BYTES: usize = 4 << 10;
/// How long a view may take to be received.
const ON_ITS_WAY: Span = Span::seconds(5);
/// A bucket holds this many seconds of its rate.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
/// How many buckets of each kind may be in use.
const MOST_BUCKETS: usize = 2_000_000;

pub struct Players {
    playbacks: Playbacks,
    pub bodies: Bodies,
    addresses: Buckets<IpAddr>,
    sessions: Buckets<Fingerprint>,
}

struct Buckets<K: Hash + Eq + Clone>(DefaultKeyedRateLimiter<K>, &'static str);

impl<K: Hash + Eq + Clone> Buckets<K> {
    fn new(rate: NonZeroU32, each: &'static str) -> Self {
        Self(
            RateLimiter::keyed(Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS))),
            each,
        )
    }

    fn draw(&self, key: &K) -> Result<(), Problem> {
        if self.0.len() >= MOST_BUCKETS {
            return Err(Problem::overload("too many players are calling"));
        }
        self.0.check_key(key).map_err(|empty| {
            let mut problem = Problem::overload(format!("too many heartbeats from this {}", self.1));
            problem.retry_after = empty.wait_time_from(self.0.clock().now()).as_secs() + 1;
            problem
        })
    }
}

impl Players {
    pub fn new(options: &Options, secret: &[u8]) -> Self {
        let is_alone = options.seat.1 == 1 || matches!(options.input, Input::Log(..));
        let Limits { connections, address_rate, session_rate, .. } = options.limits;
        Self {
            playbacks: Playbacks::new(secret, options.settings.min_watch, is_alone.then(EventTime::now)),
            bodies: Bodies::new(BODY_BYTES, BODY_BYTES * connections),
            addresses: Buckets::new(address_rate, "address"),
            sessions: Buckets::new(session_rate, "session"),
        }
    }

    /// Forgets the buckets that have filled up again.
    pub fn forget_quiet_ones(&self) {
        self.addresses.0.retain_recent();
        self.sessions.0.retain_recent();
    }
}

/// What a player is told.
#[derive(Serialize, ToSchema)]
pub struct Pulse {
    /// To send with the next heartbeat.
    token: String,
    /// Whether this playback has become a view, now or before.
    counted: bool,
}

/// Report a playback
///
/// A playback becomes one view once the minimum is both claimed and has really passed since its first
/// heartbeat, however often any is sent again. Pages of any origin may call this.
#[utoipa::path(post, path = "/views/heartbeat", tag = "ingest", request_body = Heartbeat,
    responses((status = OK, description = "Heard", body = Pulse), Failures))]
pub async fn post_heartbeat(
    State(server): Shared,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
) -> Result<Json<Pulse>, Problem> {
    let (players, trusted) = (&server.players, &server.service.options.limits.trusted_proxies);
    let address = client_of(client_address(peer, request.headers(), trusted));
    let checks = server.check_takes_views().and_then(|()| check_forwarding(peer, request.headers(), trusted));
    if let Err(problem) = checks.and_then(|()| players.addresses.draw(&address)) {
        return Err(refuse(request, problem).await);
    }
    let (body, room) = players.bodies.read(request).await?;
    let heartbeat = Heartbeat::read(&body)
        .map_err(|cause| Problem::bad_request(format!("this is not a heartbeat: {cause}")))?;
    check_video(&server, &heartbeat.video_id)?;
    let fields = &server.service.options.settings.fields;
    if fields.column(Field::EventId).or(fields.column(Field::SessionId)).is_none() {
        let cause =
            "with eventId and sessionId both switched off, a heartbeat that is sent again would count again";
        return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, cause));
    }
    // All players without a session would share one bucket.
    if heartbeat.has_session() {
        players.sessions.draw(&Fingerprint::of(heartbeat.session_id.as_bytes()))?;
    }
    let now = EventTime::now();
    let open_from = server.service.ingest.deadline.open_from(now + ON_ITS_WAY);
    let Beat { token, is_counted, view } = players
        .playbacks
        .hear(&heartbeat, now, open_from)
        .map_err(|cause| Problem::new(StatusCode::FORBIDDEN, cause))?;
    if let Some(view) = view {
        Server::settled(server.take(record_of(&server, heartbeat, view).as_bytes(), room)?).await?;
    }
    Ok(Json(Pulse { token, counted: is_counted }))
}

/// Anyone may send a heartbeat, so by default it cannot put text of its own on a board.
fn check_video(server: &Server, video_id: &str) -> Result<(), Problem> {
    let (options, catalog) = (&server.service.options, server.catalog.load());
    if options.heartbeats == HeartbeatPolicy::Any || catalog.get(&Text::new(video_id)).is_some() {
        return Ok(());
    }
    let (status, detail) = match options.catalog {
        Some(_) if catalog.is_unreadable => {
            (StatusCode::SERVICE_UNAVAILABLE, "the catalog cannot be read; the server's log says why")
        }
        Some(_) => {
            (StatusCode::NOT_FOUND, "the catalog has no such video; with --heartbeats any, it would count")
        }
        None => (
            StatusCode::NOT_FOUND,
            "heartbeats count only videos in the catalog; give --catalog FILE, or --heartbeats any",
        ),
    };
    Err(Problem::new(status, detail))
}

/// The category is filled in from the catalog, as for any posted record.
fn record_of(server: &Server, heartbeat: Heartbeat, (id, time): (String, EventTime)) -> String {
    let values = [
        (Field::EventId, Some(id)),
        (Field::EventTime, Some(time.to_string())),
        (Field::VideoId, Some(heartbeat.video_id)),
        (Field::SessionId, Some(heartbeat.session_id)),
        (
            Field::Region,
            heartbeat.region.filter(|code| iso3166::Country::from_alpha2_ignore_case(code).is_some()),
        ),
    ];
    let member = |(field, value): (Field, Option<String>)| {
        Some((server.service.options.settings.fields.column(field)?, value?))
    };
    Value::from_iter(values.into_iter().filter_map(member)).to_string()
}
