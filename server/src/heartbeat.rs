//! Turns a player's heartbeats into one view, by a signed token.
//!
//! The view's id and time follow from the token alone. A heartbeat that is sent again, to any process
//! and after any crash, so makes a copy of the same event: it is dropped while its pane is open, and
//! late after that.
//!
//! After a long pause, the first copy would be late too. It is dated now instead, if this process can
//! vouch that it is the first: no other takes heartbeats, and it remembers all views since the playback began.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;
use tidewheel_connectors::{Layout, Messages, Schema, Value, by_schema, is_placeholder_id};
use tidewheel_dataflow::{EventTime, Span};
use tidewheel_leaderboard::is_placeholder_label;
use utoipa::ToSchema;

/// How long a token is good for.
const LIFE: Span = Span::hours(12);
const FIELDS: [&str; 5] = ["sessionId", "videoId", "watchSeconds", "region", "token"];
const LONGEST_ID: usize = 128;
/// How many views are remembered, at least.
const REMEMBERED: usize = 900_000;
const VERSION: u8 = 1;
const TAG_BYTES: usize = 16;

/// What a player says every few seconds. As in a view record, numbers and text may stand for each other.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
pub struct Heartbeat {
    /// The viewer's session, of up to 128 characters.
    #[schema(value_type = Id)]
    pub session_id: String,
    #[schema(value_type = Id)]
    pub video_id: String,
    /// How much has been watched in this playback.
    #[schema(value_type = Seconds)]
    pub watch_seconds: f64,
    /// Two letters. A code outside ISO 3166-1 is absent.
    #[schema(pattern = "^([A-Za-z]{2})?$")]
    pub region: Option<String>,
    /// That of the previous answer, after the first call.
    pub token: Option<String>,
}

/// Their descriptions are filled in with the rest.
#[derive(ToSchema)]
struct Id;
#[derive(ToSchema)]
struct Seconds;

struct Heartbeats([Option<String>; 5]);

impl Schema for Heartbeats {
    type Record = Heartbeat;

    fn columns(&self) -> &[Option<String>] {
        &self.0
    }

    fn record(&self, values: &[Value<'_>]) -> Result<Heartbeat, String> {
        let wrong = |field: usize, rule: &str| format!("{} must be {rule}", FIELDS[field]);
        let text = |field: usize| {
            values[field]
                .normalized_text()
                .map(|text| text.map(String::from))
                .map_err(|rule| wrong(field, rule))
        };
        let id = |field| {
            let id = text(field)?.filter(|id| id.chars().count() <= LONGEST_ID);
            id.ok_or_else(|| wrong(field, &format!("given, with at most {LONGEST_ID} characters")))
        };
        let (watched, region) = (
            values[2].number().ok().flatten().filter(|seconds| *seconds >= 0.0),
            text(3)?.filter(|region| !is_placeholder_label(region)),
        );
        if !region
            .as_ref()
            .is_none_or(|region| region.len() == 2 && region.bytes().all(|it| it.is_ascii_alphabetic()))
        {
            return Err(wrong(3, "two letters, such as US"));
        }
        let watch_seconds = watched.ok_or_else(|| wrong(2, "a number, from 0"))?;
        Ok(Heartbeat { session_id: id(0)?, video_id: id(1)?, watch_seconds, region, token: text(4)? })
    }
}

impl Heartbeat {
    /// Whether `session_id` is more than a placeholder.
    pub fn has_session(&self) -> bool {
        !is_placeholder_id(&self.session_id)
    }

    pub fn read(body: &[u8]) -> Result<Self, String> {
        let mut messages = Messages::default();
        messages.push(body);
        let decoded = by_schema(Heartbeats(FIELDS.map(|name| Some(name.into())))).decode_messages(&messages);
        decoded.records.into_iter().next().ok_or("the body is empty")?.record
    }
}

pub struct Playbacks {
    key: Hmac<Sha256>,
    min_watch: Span,
    /// Absent if other processes take heartbeats too.
    memory: Option<Mutex<[Generation; 2]>>,
}

/// The time of each view that was made from a moment on, by its id.
struct Generation(EventTime, HashMap<[u8; TAG_BYTES], EventTime>);

/// What a token says.
#[derive(Clone, Copy)]
struct Playback {
    started: EventTime,
    /// Tells apart the playbacks without a session that start in the same millisecond.
    nonce: Option<[u8; 8]>,
    issued: EventTime,
    is_counted: bool,
}

impl Playback {
    /// What distinguishes it from the other playbacks of its session and video.
    fn get_identity(self) -> Vec<u8> {
        self.started.millis().to_le_bytes().into_iter().chain(self.nonce.into_iter().flatten()).collect()
    }
}

/// What a heartbeat comes to.
pub struct Beat {
    pub token: String,
    pub is_counted: bool,
    /// The id and the time of a view, which must be durable before the token is given out.
    pub view: Option<(String, EventTime)>,
}

impl Playbacks {
    /// `alone_since` is when this process became the only one to take heartbeats, if it is.
    pub fn new(secret: &[u8], min_watch: Span, alone_since: Option<EventTime>) -> Self {
        let memory = alone_since.map(|since| Mutex::new([(); 2].map(|()| Generation(since, HashMap::new()))));
        Self { key: Hmac::new_from_slice(secret).expect("any length will do"), min_watch, memory }
    }

    /// The time of a playback's view, which is `usual` unless it has had one, or is surely getting its first.
    fn date(
        &self,
        id: [u8; TAG_BYTES],
        started: EventTime,
        usual: EventTime,
        if_first: EventTime,
    ) -> EventTime {
        let Some(mut memory) = self.memory.as_ref().map(Mutex::lock) else { return usual };
        let [older, newer] = &mut *memory;
        if newer.1.len() >= REMEMBERED {
            *older = std::mem::replace(newer, Generation(EventTime::now(), HashMap::new()));
        }
        let time = older.1.get(&id).copied().unwrap_or(if started > older.0 { if_first } else { usual });
        *newer.1.entry(id).or_insert(time)
    }

    /// A view from before `open_from` may be late.
    pub fn hear(
        &self,
        heartbeat: &Heartbeat,
        now: EventTime,
        open_from: EventTime,
    ) -> Result<Beat, &'static str> {
        let Some(token) = heartbeat.token.as_deref() else {
            let nonce = (!heartbeat.has_session()).then(|| RandomState::new().hash_one(now).to_le_bytes());
            let playback = Playback { started: now, nonce, issued: now, is_counted: false };
            return Ok(Beat { token: self.sign(playback, heartbeat), is_counted: false, view: None });
        };
        let before =
            self.verify(token, heartbeat).ok_or("the token was not given out for this session and video")?;
        if before.issued + LIFE < now {
            return Err("the token has expired; start a new playback, without one");
        }
        let due = before.started + self.min_watch;
        let qualifies = !before.is_counted
            && now >= due
            && heartbeat.watch_seconds * 1000.0 >= self.min_watch.millis() as f64;
        let view = qualifies.then(|| {
            let id = self.tag(&before.get_identity(), heartbeat).finalize().into_bytes();
            let (id, usual) = (*id.first_chunk().expect("a digest is longer"), due.max(before.issued));
            (
                URL_SAFE_NO_PAD.encode(id),
                self.date(id, before.started, usual, if usual < open_from { now } else { usual }),
            )
        });
        let is_counted = before.is_counted || qualifies;
        Ok(Beat {
            token: self.sign(Playback { issued: now, is_counted, ..before }, heartbeat),
            is_counted,
            view,
        })
    }

    fn tag(&self, claims: &[u8], heartbeat: &Heartbeat) -> Hmac<Sha256> {
        let parts = [claims, heartbeat.session_id.as_bytes(), heartbeat.video_id.as_bytes()];
        parts.iter().fold(self.key.clone(), |mac, part| {
            mac.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
        })
    }

    fn sign(&self, playback: Playback, heartbeat: &Heartbeat) -> String {
        let claims = [
            &[VERSION, playback.is_counted.into()][..],
            &playback.get_identity(),
            &playback.issued.millis().to_le_bytes(),
        ]
        .concat();
        let tag = self.tag(&claims, heartbeat).finalize().into_bytes();
        URL_SAFE_NO_PAD.encode([&claims, &tag[..TAG_BYTES]].concat())
    }

    fn verify(&self, token: &str, heartbeat: &Heartbeat) -> Option<Playback> {
        let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
        let (claims, tag) = bytes.split_last_chunk::<TAG_BYTES>()?;
        self.tag(claims, heartbeat).verify_truncated_left(tag).ok()?;
        let [VERSION, is_counted, times @ ..] = claims else { return None };
        let time = |bytes: &[u8; 8]| EventTime::from_millis(i64::from_le_bytes(*bytes));
        let ([started, nonce @ .., issued], []) = times.as_chunks() else { return None };
        Some(Playback {
            started: time(started),
            nonce: nonce.first().copied(),
            issued: time(issued),
            is_counted: *is_counted == 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(alone_since: Option<i64>) -> Playbacks {
        Playbacks::new(b"secret", Span::seconds(30), alone_since.map(EventTime::from_seconds))
    }

    fn beat(video: &str, watched: f64, token: Option<&Beat>, second: i64) -> Result<Beat, &'static str> {
        beat_at(&process(None), video, watched, token, second)
    }

    fn beat_at(
        process: &Playbacks,
        video: &str,
        watched: f64,
        token: Option<&Beat>,
        second: i64,
    ) -> Result<Beat, &'static str> {
        let (session_id, token) = ("s".into(), token.map(|beat| beat.token.clone()));
        let heartbeat =
            Heartbeat { session_id, video_id: video.into(), watch_seconds: watched, region: None, token };
        process.hear(&heartbeat, EventTime::from_seconds(second), EventTime::from_seconds(second - 120))
    }

    #[test]
    fn a_view_needs_the_minimum_both_claimed_and_elapsed() {
        let first = beat("a", 99.0, None, 0).unwrap();
        let counts = |watched, second| beat("a", watched, Some(&first), second).unwrap().is_counted;
        assert_eq!(
            [first.is_counted, counts(99.0, 29), counts(29.9, 99), counts(30.0, 30)],
            [false, false, false, true]
        );
    }

    #[test]
    fn a_resent_heartbeat_makes_the_same_event_and_a_later_one_makes_none() {
        let first = beat("a", 0.0, None, 0).unwrap();
        let [counted, resent] = [31, 9_000].map(|second| beat("a", 31.0, Some(&first), second).unwrap());
        assert_eq!(counted.view.as_ref().unwrap().1, EventTime::from_seconds(30));
        assert_eq!(counted.view, resent.view);
        let later = beat("a", 60.0, Some(&counted), 60).unwrap();
        assert!(later.is_counted && later.view.is_none());
    }

    #[test]
    fn simultaneous_playbacks_without_a_session_are_different_events() {
        let (playbacks, start) = (process(None), EventTime::from_seconds(0));
        let send = |token, now| {
            let heartbeat = Heartbeat {
                session_id: "null".into(),
                video_id: "a".into(),
                watch_seconds: 31.0,
                region: None,
                token,
            };
            playbacks.hear(&heartbeat, now, start).unwrap()
        };
        let [first, second] = [(); 2].map(|()| send(None, start).token);
        let get_view = |token: &String| send(Some(token.clone()), start + Span::seconds(31)).view.unwrap();
        assert_eq!(get_view(&first), get_view(&first));
        assert_ne!(get_view(&first), get_view(&second));
    }

    #[test]
    fn after_a_pause_a_view_is_dated_now_only_where_it_is_surely_the_first() {
        let (alone, restarted, first) =
            (process(Some(-1)), process(Some(700)), beat("a", 0.0, None, 0).unwrap());
        let dated =
            |process, second| beat_at(process, "a", 31.0, Some(&first), second).unwrap().view.unwrap().1;
        assert_eq!(
            [dated(&alone, 600), dated(&alone, 900), dated(&restarted, 900)],
            [600, 600, 30].map(EventTime::from_seconds)
        );
    }

    #[test]
    fn a_token_is_good_only_as_it_is_for_its_own_video_and_not_for_ever() {
        let mut first = beat("a", 0.0, None, 0).unwrap();
        assert!(beat("b", 31.0, Some(&first), 31).is_err());
        assert!(beat("a", 31.0, Some(&first), 50_000).is_err());
        first.token.replace_range(4..5, "B");
        assert!(beat("a", 31.0, Some(&first), 31).is_err());
    }
}
