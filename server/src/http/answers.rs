//! Builds each answer about boards once, however many ask for it at the same time.

use std::fmt::Write;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderValue, StatusCode};
use quick_cache::sync::Cache;
use tidewheel_dataflow::{EventTime, Fingerprint, Result};
use tidewheel_leaderboard::{Algorithm, Revision, Scope, write_revision};
use tidewheel_operators::{Accuracy, Entries};

use super::Server;
use super::problem::Problem;
use crate::catalog::Catalog;
use crate::history::{Cursor, Missing};
use crate::watching::Published;

const CACHED_BYTES: u64 = 64 << 20;
/// How many revisions a stream is given at a time.
const STREAM_BATCH: usize = 16;

/// Which boards, and how much of each.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Selection {
    pub series: usize,
    pub scope: Scope,
    pub k: usize,
    pub has_titles: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Board {
        of: Selection,
        end: Option<EventTime>,
        revision: Option<u64>,
    },
    /// The events after a cursor, or without one, the newest board as an event.
    Events {
        of: Selection,
        after: Option<Cursor>,
        min_end: EventTime,
    },
    Overview,
}

#[derive(Clone)]
pub struct Answer {
    pub body: Bytes,
    pub etag: HeaderValue,
    /// For events: the place after them.
    pub next: Cursor,
}

/// All that an answer depends on: the checkpoint, whether it is stale, and the catalog's edition.
type Key = (Question, u64, bool, u64);

#[derive(Clone)]
pub struct ByBytes;

impl quick_cache::Weighter<Key, Result<Answer, Missing>> for ByBytes {
    fn weight(&self, _: &Key, answer: &Result<Answer, Missing>) -> u64 {
        512 + answer.as_ref().map_or(0, |answer| answer.body.len() as u64)
    }
}

pub type Answers = Cache<Key, Result<Answer, Missing>, ByBytes>;

pub fn cache() -> Answers {
    let mut options = quick_cache::OptionsBuilder::new();
    // With few shards, the largest board fits in one.
    let options = options.shards(4).estimated_items_capacity(10_000).weight_capacity(CACHED_BYTES).build();
    Cache::with_options(options.expect("both sizes are set"), ByBytes, Default::default(), Default::default())
}

impl Server {
    pub(super) async fn answer(self: &Arc<Self>, question: Question) -> Result<Answer, Problem> {
        let (published, catalog) = (self.published.borrow().clone(), self.catalog.load_full());
        let key = (question, published.checkpoint, published.is_stale, catalog.edition);
        let build = async {
            let (server, question) = (Arc::clone(self), key.0.clone());
            self.counts.answers_built.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            self.off_thread(&self.readers, move || server.build(question, &published, &catalog)).await
        };
        let answer = self.answers.get_or_insert_async(&key, build).await;
        let answer = answer.map_err(|cause| {
            let cause = self.service.explain(cause).to_string();
            let problem = Problem::unavailable("the stored boards cannot be read", &cause);
            *self.failed_read.lock() = Some((key.0, cause));
            problem
        });
        Ok(answer??)
    }

    fn build(
        &self,
        question: Question,
        published: &Published,
        catalog: &Catalog,
    ) -> Result<Result<Answer, Missing>> {
        let (shelf, mut next) = (&published.shelf, published.shelf.end());
        let render = |revision: Revision, of: &Selection, is_stale: Option<bool>| {
            // A board that has had no revision has no accuracy of its own.
            let is_estimate = self.service.options.algorithm != Algorithm::Exact;
            let accuracy = revision.entries.accuracy().or(is_estimate.then_some(Accuracy::EXACT));
            let entries = Entries::new(revision.entries.iter().take(of.k).cloned().collect(), accuracy);
            let revision = Revision { entries, ..revision };
            let title = |video: &_| of.has_titles.then(|| catalog.get(video).map(|video| &*video.title));
            write_revision(&revision, &self.service.history.series, title, is_stale)
        };
        let body = match question {
            Question::Overview => super::overview::describe(self, published)?,
            Question::Board { of, end, revision } => {
                if let Some(scopes) = self.service.scopes.as_ref().filter(|_| end.is_none())
                    && let Some(kind) =
                        scopes.get_table().check(&of.scope, scopes.by, &scopes.limits).0.get_first()
                {
                    return Ok(Err(Missing::ScopeRefused(scopes.limits.describe_refusal(kind))));
                }
                match shelf.find((of.series, &of.scope), end, revision)? {
                    Ok(revision) => render(revision, &of, Some(published.is_stale)),
                    Err(missing) => return Ok(Err(missing)),
                }
            }
            Question::Events { of, after, min_end } => {
                let (boards, mut events) = ((of.series, &of.scope), String::new());
                let revisions;
                (revisions, next) = match after {
                    Some(after) => shelf.after(boards, after, min_end, STREAM_BATCH)?,
                    None => (
                        Vec::from_iter(shelf.find(boards, None, None)?.ok().filter(|it| it.number > 0)),
                        next,
                    ),
                };
                for revision in revisions {
                    // Resuming after the first board must not bring what older windows had before it.
                    let id = if after.is_some() { Cursor::of(&revision) } else { next };
                    write!(events, "id: {id}\ndata: {}\n\n", render(revision, &of, None))
                        .expect("writing to memory");
                }
                events
            }
        };
        let etag = format!("\"{}\"", Fingerprint::of(body.as_bytes()));
        let body = body.into_bytes().into_boxed_slice().into();
        Ok(Ok(Answer { body, etag: etag.try_into().expect("hex digits"), next }))
    }
}

impl From<Missing> for Problem {
    fn from(missing: Missing) -> Self {
        let (status, detail) = match missing {
            Missing::NoSuchWindow(next) => {
                (StatusCode::NOT_FOUND, format!("no window of the series ends then; the next ends at {next}"))
            }
            Missing::WindowToCome(newest) => {
                (StatusCode::NOT_FOUND, format!("that window is still to come; the newest ends at {newest}"))
            }
            Missing::RevisionToCome(last) => {
                (StatusCode::NOT_FOUND, format!("that board has got only to revision {last}"))
            }
            Missing::ScopeRefused(reason) => (
                StatusCode::NOT_FOUND,
                format!("that scope has no board, since {reason}; its views count on the global board"),
            ),
            Missing::BoardGone => (StatusCode::GONE, "that board is no longer kept".into()),
            Missing::RevisionGone => {
                (StatusCode::GONE, "that revision was superseded, and is no longer kept".into())
            }
        };
        Self::new(status, detail)
    }
}
