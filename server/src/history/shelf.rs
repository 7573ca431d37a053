//! The volumes of one checkpoint, and how revisions are found in them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::checkpoint::{Manifest, Store};
use tidewheel_dataflow::{Bookmark, Error, EventTime, Excerpt, Result, Span, Tick};
use tidewheel_leaderboard::{Revision, Scope};
use tidewheel_operators::{Board, Completeness, Window};

use super::History;
use super::volume::{Item, Label, Volume, items_of};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Shelf {
    pub(super) history: Arc<History>,
    /// The last tick that it has all of.
    pub tick: Option<Tick>,
    /// Oldest first.
    pub(super) volumes: Vec<Volume>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    tick: Option<Tick>,
    volumes: Vec<Label>,
}

/// Why there is no revision to give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    /// No window of the series ends then. This is the next that does.
    NoSuchWindow(EventTime),
    /// The window has not been looked at. This is the end of the newest that has.
    WindowToCome(EventTime),
    /// The board has got only to this revision.
    RevisionToCome(u64),
    BoardGone,
    RevisionGone,
    /// The scope has no boards, for this reason.
    ScopeRefused(String),
}

/// A place among the revisions of one series and scope, which are in order of tick and window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor(EventTime, EventTime);

impl Cursor {
    pub fn of(revision: &Revision) -> Self {
        Self(revision.as_of.time(), revision.board.window.end)
    }

    fn of_item(item: &Item) -> Self {
        Self(item.as_of.time(), item.window.end)
    }

    fn after(tick: EventTime) -> Self {
        Self(tick, EventTime::MAX)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.0.millis(), self.1.millis())
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let time = |millis: &str| millis.parse().map(EventTime::from_millis).map_err(drop);
        let (tick, end) = text.split_once('_').ok_or(())?;
        Ok(Self(time(tick)?, time(end)?))
    }
}

impl Shelf {
    pub fn new(history: &Arc<History>, bookmark: Option<&Bookmark>) -> Result<Self> {
        let mut shelf = Self { history: Arc::clone(history), tick: None, volumes: Vec::new() };
        if let Some(bookmark) = bookmark {
            #[derive(Deserialize)]
            struct Versioned {
                format: u32,
            }
            if bookmark.read::<Versioned>()?.format > FORMAT {
                return Err(Error::State("the stored boards are of a newer tidewheel; run that one".into()));
            }
            let Mark { tick, volumes, .. } = bookmark.read()?;
            let volume =
                |(label, attachment): (_, &_)| Volume { label, attachment: Clone::clone(attachment) };
            (shelf.tick, shelf.volumes) =
                (tick, volumes.into_iter().zip(bookmark.attachments()).map(volume).collect());
        }
        Ok(shelf)
    }

    /// That of a checkpoint.
    pub fn of(history: &Arc<History>, store: &Store, manifest: Option<&Manifest>) -> Result<Self> {
        Self::new(history, manifest.and_then(|manifest| store.bookmark(manifest, super::OPERATOR)).as_ref())
    }

    /// Frees the indexes of all volumes but its own.
    pub fn forget_others(&self) {
        let own: HashSet<_> =
            self.volumes.iter().filter_map(|volume| volume.attachment.name().ok()).collect();
        self.history.indexes.retain(|name, _| own.contains(&**name));
    }

    pub(super) fn bookmark(&self) -> Result<Bookmark> {
        let (attachments, volumes) =
            self.volumes.iter().map(|it| (it.attachment.clone(), it.label.clone())).unzip();
        Ok(Bookmark::new(&Mark { format: FORMAT, tick: self.tick, volumes })?.with(attachments))
    }

    /// Its tick, or before the first, the last one by the machine's clock.
    pub(super) fn now(&self) -> Tick {
        let timing = self.history.timing;
        self.tick.unwrap_or_else(|| timing.tick_after(EventTime::now() - timing.refresh()))
    }

    /// The newest window of a series that has been looked at.
    pub fn newest(&self, series: usize) -> Window {
        self.history.window_at(series, self.now().time() - self.history.timing.refresh())
    }

    /// A board's revision `number`, or its last. One that has none is empty, as revision 0.
    pub fn find(
        &self,
        (series, scope): (usize, &Scope),
        end: Option<EventTime>,
        number: Option<u64>,
    ) -> Result<Result<Revision, Missing>> {
        let (newest, now) = (self.newest(series), self.now());
        let window = end.map_or(newest, |end| self.history.window_at(series, end - Span::MILLISECOND));
        if end.is_some_and(|end| end != window.end) {
            return Ok(Err(Missing::NoSuchWindow(window.end)));
        } else if window.end > newest.end {
            return Ok(Err(Missing::WindowToCome(newest.end)));
        } else if window != newest && self.history.board_kept_until(series, window.end) < now.time() {
            return Ok(Err(Missing::BoardGone));
        }
        // The revision after the one that is looked at, going back.
        let mut next: Option<Item> = None;
        for volume in self.volumes.iter().rev().filter(|volume| volume.may_have(series, window.end)) {
            let index = volume.index(&self.history)?;
            for item in items_of(&index, |item| item.board().cmp(&(series, scope, window.end))).iter().rev() {
                let is_kept = next
                    .as_ref()
                    .is_none_or(|next| self.history.kept_until(item, Some(next.as_of)) >= now.time());
                match number.unwrap_or(item.number) {
                    wanted if wanted == item.number && is_kept => return volume.revision(item).map(Ok),
                    wanted if wanted > item.number && next.is_none() => {
                        return Ok(Err(Missing::RevisionToCome(item.number)));
                    }
                    wanted if wanted >= item.number => return Ok(Err(Missing::RevisionGone)),
                    _ => next = Some(item.clone()),
                }
            }
        }
        let is_closed = self.history.lateness.closes(window.end) <= now;
        Ok(match (number, next) {
            (_, Some(_)) => Err(Missing::RevisionGone),
            (Some(1..), None) => Err(Missing::RevisionToCome(0)),
            (None | Some(0), None) => Ok(Revision {
                board: Board { series, window, group: scope.clone() },
                number: 0,
                completeness: if is_closed { Completeness::Final } else { Completeness::Provisional },
                as_of: now.min(self.history.lateness.closes(window.end)),
                entries: Default::default(),
            }),
        })
    }

    /// The place after all that it has.
    pub fn end(&self) -> Cursor {
        Cursor::after(self.tick.unwrap_or(Tick::MIN).time())
    }

    /// Up to `limit` of the revisions after `cursor` whose windows end at `min_end` or later, and the cursor after them.
    pub fn after(
        &self,
        (series, scope): (usize, &Scope),
        cursor: Cursor,
        min_end: EventTime,
        limit: usize,
    ) -> Result<(Vec<Revision>, Cursor)> {
        for volume in self.volumes.iter().filter(|volume| Cursor::after(volume.label.last.time()) > cursor) {
            let index = volume.index(&self.history)?;
            let own = items_of(&index, |item| (item.series, &item.scope).cmp(&(series, scope)));
            let mut later: Vec<_> = own
                .iter()
                .filter(|item| item.window.end >= min_end && Cursor::of_item(item) > cursor)
                .collect();
            later.sort_unstable_by_key(|item| Cursor::of_item(item));
            later.truncate(limit);
            if let Some(last) = later.last() {
                let revisions = later.iter().map(|item| volume.revision(item)).collect::<Result<_>>()?;
                return Ok((revisions, Cursor::of_item(last)));
            }
        }
        Ok((Vec::new(), self.end().max(cursor)))
    }

    /// The earliest place that a reader may resume from: before it, revisions may be gone.
    pub fn start(&self) -> Cursor {
        Cursor(
            self.now().time() - self.history.keeping.revisions - self.history.timing.refresh(),
            EventTime::MIN,
        )
    }

    /// Where the entries of the last revision of each board are, in some windows that are in order.
    pub fn last_entries(&self, series: usize, windows: &[Window]) -> Result<HashMap<Board<Scope>, Excerpt>> {
        let mut last = HashMap::new();
        let Some(ends) = windows.first().zip(windows.last()).map(|(first, last)| first.end..=last.end) else {
            return Ok(last);
        };
        for volume in self.volumes.iter().filter(|volume| volume.may_have_any(series, ends.clone())) {
            let index = volume.index(&self.history)?;
            let own = items_of(&index, |item| item.series.cmp(&series)).iter();
            for item in own.filter(|item| windows.binary_search(&item.window).is_ok()) {
                last.insert(Board { series, window: item.window, group: item.scope.clone() }, item.entries);
            }
        }
        Ok(last)
    }

    /// The last revision of each board of the newest windows.
    #[cfg(feature = "stores")]
    pub fn newest_boards(&self) -> Result<Vec<Revision>> {
        let mut boards = Vec::new();
        for scope in self.scopes()? {
            for series in 0..self.history.series.len() {
                boards.extend(self.find((series, &scope), None, None)?.ok().filter(|board| board.number > 0));
            }
        }
        Ok(boards)
    }

    /// The scopes that have a board in the newest window of some series.
    pub fn scopes(&self) -> Result<BTreeSet<Scope>> {
        let ends: Vec<_> = (0..self.history.series.len()).map(|series| self.newest(series).end).collect();
        let mut scopes = BTreeSet::new();
        for volume in
            self.volumes.iter().filter(|it| (0..).zip(&ends).any(|(series, end)| it.may_have(series, *end)))
        {
            for item in
                volume.index(&self.history)?.iter().filter(|item| item.window.end == ends[item.series])
            {
                if !scopes.contains(&item.scope) {
                    scopes.insert(item.scope.clone());
                }
            }
        }
        Ok(scopes)
    }
}
