//! Admits the scopes of a service, in order of arrival tick, partition and position.
//!
//! One instance of [`Registry`] decides. So that it is no bottleneck, each worker passes on the counts of scopes that
//! the last committed table shows to be still admitted, and sends the registry only their latest time. That shortcut
//! never changes a result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::{Keeping, KeyedState, State};
use tidewheel_dataflow::{
    Attachment, Bookmark, Error, EventTime, KeyGroup, Operator, Origin, Output, Result, Resume, Row, Sink,
    Span, Stream, Tick, Timing, Updates, wire,
};
use tidewheel_operators::Windows;

use super::{Refusals, ScopeKind, ScopeLimits, ScopeTable};
use crate::view::View;
use crate::{Cell, Dimensions, Scope, Settings};

/// The name of the sink whose bookmark has the table.
pub const SCOPE_TABLE_OPERATOR: &str = "scope table";
const FORMAT: u32 = 1;
/// How many scopes a worker gathers before it sends them to the registry.
const MAX_GATHERED_SCOPES: usize = 1 << 14;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The rules of admission, and the last committed table. It outlives the runs of a pipeline.
pub struct ScopeAdmission {
    /// The limits.
    pub limits: ScopeLimits,
    /// The scopes that have boards.
    pub by: Dimensions,
    series: Vec<Windows>,
    timing: Timing,
    committed: RwLock<Committed>,
    /// Of this process, by [`ScopeKind`].
    refused_views: [AtomicU64; 3],
    last_logged: Mutex<[Option<Instant>; 3]>,
}

#[derive(Default)]
struct Committed {
    table: Arc<ScopeTable>,
    attachment_name: String,
}

impl ScopeAdmission {
    /// Starts with an empty table.
    pub fn new(settings: &Settings, limits: ScopeLimits, timing: Timing) -> Arc<Self> {
        let series = settings.series.iter().map(|series| series.windows.clone()).collect();
        let (committed, refused_views, last_logged) = Default::default();
        Arc::new(Self { limits, by: settings.by, series, timing, committed, refused_views, last_logged })
    }

    /// The table of the last checkpoint that was loaded.
    pub fn get_table(&self) -> Arc<ScopeTable> {
        Arc::clone(&self.committed.read().table)
    }

    /// Takes the table from the bookmark that a committed checkpoint has of [`SCOPE_TABLE_OPERATOR`].
    pub fn load_table(&self, bookmark: &Bookmark) -> Result<()> {
        let attachment = get_attachment(bookmark)?;
        if self.committed.read().attachment_name != attachment.name()? {
            let table = Arc::new(wire::from_bytes(&attachment.read()?)?);
            *self.committed.write() = Committed { table, attachment_name: attachment.name()?.into() };
        }
        Ok(())
    }

    /// For a checkpoint that has no table: admits the scopes that have boards at `time`, whatever the limits.
    pub fn seed_table(&self, scopes: impl IntoIterator<Item = Scope>, time: EventTime) {
        let (mut table, expiry) = (ScopeTable::default(), self.compute_expiry(time));
        scopes.into_iter().for_each(|scope| _ = table.admit(&scope, self.by, Refusals::default(), expiry));
        self.committed.write().table = Arc::new(table);
    }

    /// How many views this process has kept off the boards of `kind`.
    pub fn get_refused_view_count(&self, kind: ScopeKind) -> u64 {
        self.refused_views[kind as usize].load(Ordering::Relaxed)
    }

    /// The end of the last window that holds `time`.
    fn compute_expiry(&self, time: EventTime) -> EventTime {
        let get_end = |windows: &Windows| {
            windows.window(windows.bucket_of(time, self.timing) + windows.buckets() - 1, self.timing).end
        };
        self.series.iter().map(get_end).max().expect("there is a series")
    }

    fn report_refusal(&self, kind: ScopeKind, row: &Row<Cell>) {
        self.refused_views[kind as usize].fetch_add(row.diff.max(0).unsigned_abs(), Ordering::Relaxed);
        let last_logged = &mut self.last_logged.lock()[kind as usize];
        if last_logged.is_none_or(|time| time.elapsed() > LOG_INTERVAL) {
            *last_logged = Some(Instant::now());
            let Scope { region, category } = &row.value.1;
            tracing::warn!(
                region = region.to_string(),
                category = category.to_string(),
                "new scopes are refused, since {}. Their views still count on the global board, and in the scopes \
                 that exist",
                self.limits.describe_refusal(kind)
            );
        }
    }

    /// Strips recounted cells as the registry would, so that a refused scope does not show as drift.
    pub(crate) fn strip_refused(self: &Arc<Self>, counts: Stream<Cell>) -> Stream<Cell> {
        let (admission, table) = (Arc::clone(self), self.get_table());
        counts.map_rows("strip_refused", move |rows| {
            let mut stripped = Vec::with_capacity(rows.len());
            for row in rows {
                let (refusals, _) = table.check(&row.value.1, admission.by, &admission.limits);
                refusals.strip(row, admission.by, |row| stripped.push(row));
            }
            stripped
        })
    }

    /// Keeps `counts` off the boards of refused scopes. `views` are the records that they derive from.
    pub(crate) fn filter_counts(self: &Arc<Self>, counts: Stream<Cell>, views: Stream<View>) -> Stream<Cell> {
        let (counts, tables) = counts.operator("scopes", |counts| {
            let (admitted, undecided) = counts
                .apply("shortcut", Shortcut(Arc::clone(self)))
                .split(|it| matches!(it, Message::Admitted(_)));
            let (decided, tables) = undecided
                .union(views.apply("claims", Claims(Arc::clone(self))))
                .exchange(|_| Some(KeyGroup::of(&())))
                .apply("registry", Registry(Arc::clone(self)))
                .split(|it| matches!(it, Message::Admitted(_)));
            let get_cell = |message| if let Message::Admitted(cell) = message { Some(cell) } else { None };
            (admitted.union(decided).flat_map(get_cell), tables)
        });
        let sink = TableSink { admission: Arc::clone(self), attachment: None };
        tables.operator(SCOPE_TABLE_OPERATOR, |tables| tables.with_updates(Updates::Appends).write(sink));
        counts
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Message {
    Admitted(Cell),
    Undecided(Cell),
    /// An admitted scope has had a view at the row's time.
    Renewal(Scope),
    /// A scope that may be new has had a record at the row's origin.
    Claim(Scope),
    Table(Box<ScopeTable>),
}

/// For each scope of the current tick: the value to send to the registry, if any.
struct Gathered<T>(HashMap<Scope, Option<T>>);

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: 'static> State for Gathered<T> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Flushed;
}

impl<T> Gathered<T> {
    fn get_or_insert(&mut self, scope: &Scope, create: impl FnOnce() -> Option<T>) -> Option<&mut T> {
        self.0.entry(scope.clone()).or_insert_with(create).as_mut()
    }

    fn drain(&mut self) -> impl Iterator<Item = (Scope, T)> {
        self.0.drain().filter_map(|(scope, value)| Some((scope, value?)))
    }
}

struct Shortcut(Arc<ScopeAdmission>);

impl Operator for Shortcut {
    type In = Cell;
    type Out = Message;
    type State = Gathered<EventTime>;

    fn apply(
        &self,
        latest_times: &mut Self::State,
        rows: Vec<Row<Cell>>,
        output: &mut Output<Message>,
    ) -> Result<()> {
        let (table, now) = (self.0.get_table(), output.tick().time());
        for row in rows {
            let create = || table.is_admitted(&row.value.1, self.0.by, now).then_some(row.time);
            let latest = latest_times
                .get_or_insert(&row.value.1, create)
                .map(|latest| *latest = row.time.max(*latest));
            output.push(row.map(if latest.is_some() { Message::Admitted } else { Message::Undecided }));
        }
        if latest_times.0.len() > MAX_GATHERED_SCOPES {
            self.close_tick(latest_times, output)
        } else {
            Ok(())
        }
    }

    fn close_tick(&self, latest_times: &mut Self::State, output: &mut Output<Message>) -> Result<()> {
        latest_times
            .drain()
            .for_each(|(scope, time)| output.push(Row::computed(Message::Renewal(scope), time, 1)));
        Ok(())
    }
}

/// Counts have no origin, so the order of new scopes comes from the records.
struct Claims(Arc<ScopeAdmission>);

impl Operator for Claims {
    type In = View;
    type Out = Message;
    type State = Gathered<(Origin, EventTime)>;

    fn apply(
        &self,
        claims: &mut Self::State,
        rows: Vec<Row<View>>,
        output: &mut Output<Message>,
    ) -> Result<()> {
        let (table, now) = (self.0.get_table(), output.tick().time());
        for Row { value: View { cell: (_, scope), .. }, origin, time, .. } in rows {
            let create = || (!table.is_admitted(&scope, self.0.by, now)).then_some((origin, time));
            claims
                .get_or_insert(&scope, create)
                .into_iter()
                .for_each(|first| *first = (origin, time).min(*first));
        }
        if claims.0.len() > MAX_GATHERED_SCOPES { self.close_tick(claims, output) } else { Ok(()) }
    }

    fn close_tick(&self, claims: &mut Self::State, output: &mut Output<Message>) -> Result<()> {
        for (scope, (origin, time)) in claims.drain() {
            output.push(Row { value: Message::Claim(scope), time, diff: 1, origin });
        }
        Ok(())
    }
}

struct Registry(Arc<ScopeAdmission>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct RegistryState {
    /// It starts as the committed one.
    table: Option<ScopeTable>,
    has_changed: bool,
    /// The current tick's scopes that compete for room.
    candidates: BTreeMap<Scope, Candidate>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Candidate {
    first_origin: Option<Origin>,
    rows: Vec<Row<Cell>>,
}

impl Registry {
    /// Returns whether the table has changed.
    fn decide(&self, table: &mut ScopeTable, row: Row<Cell>, output: &mut Output<Message>) -> bool {
        let ScopeAdmission { by, limits, .. } = &*self.0;
        let (refusals, _) = table.check(&row.value.1, *by, limits);
        let has_changed = table.admit(&row.value.1, *by, refusals, self.0.compute_expiry(row.time));
        refusals.get_first().into_iter().for_each(|kind| self.0.report_refusal(kind, &row));
        refusals.strip(row, *by, |row| output.push(row.map(Message::Admitted)));
        has_changed
    }

    /// Ends a tick. Returns when the next scope expires.
    fn decide_candidates(
        &self,
        state: &mut RegistryState,
        output: &mut Output<Message>,
    ) -> Option<EventTime> {
        let (table, mut has_changed) = (state.table.as_mut()?, std::mem::take(&mut state.has_changed));
        let mut candidates = Vec::from_iter(std::mem::take(&mut state.candidates).into_values());
        candidates.sort_by_key(|candidate| (candidate.first_origin.is_none(), candidate.first_origin));
        for row in candidates.into_iter().flat_map(|candidate| candidate.rows) {
            has_changed |= self.decide(table, row, output);
        }
        if table.free_scopes(output.closed_before(), &self.0.limits) || has_changed {
            let time = output.tick().time() - Span::MILLISECOND;
            output.push(Row::computed(Message::Table(Box::new(table.clone())), time, 1));
        }
        table.get_first_expiry()
    }
}

impl Operator for Registry {
    type In = Message;
    type Out = Message;
    type State = KeyedState<(), RegistryState>;

    const MAY_GO_TO_DISK: bool = false;
    const MAY_START_EMPTY: bool = true;

    fn apply(
        &self,
        states: &mut Self::State,
        rows: Vec<Row<Message>>,
        output: &mut Output<Message>,
    ) -> Result<()> {
        // Only the worker that gets rows has the state.
        if rows.is_empty() {
            return Ok(());
        }
        let (index, ScopeAdmission { by, limits, .. }) = (states.place((), states.hash(&())), &*self.0);
        states.fire_by(index, output.tick());
        let (_, RegistryState { table, has_changed, candidates }) = states.at(index);
        let table = table.get_or_insert_with(|| ScopeTable::clone(&self.0.get_table()));
        for Row { value, time, diff, origin } in rows {
            match value {
                Message::Renewal(scope) => {
                    *has_changed |=
                        table.admit(&scope, *by, Refusals::default(), self.0.compute_expiry(time));
                }
                Message::Claim(scope) if table.check(&scope, *by, limits).1 => {
                    let first = &mut candidates.entry(scope).or_default().first_origin;
                    *first = Some(first.map_or(origin, |first| first.min(origin)));
                }
                // The repairs of closed panes have no order, and may be too many to hold.
                Message::Undecided(cell)
                    if time >= output.open_from() && table.check(&cell.1, *by, limits).1 =>
                {
                    candidates.entry(cell.1.clone()).or_default().rows.push(Row::computed(cell, time, diff));
                }
                Message::Undecided(cell) => {
                    *has_changed |= self.decide(table, Row::computed(cell, time, diff), output)
                }
                Message::Claim(_) | Message::Admitted(_) | Message::Table(_) => {}
            }
        }
        Ok(())
    }

    fn close_tick(&self, states: &mut Self::State, output: &mut Output<Message>) -> Result<()> {
        states.fire(output.tick(), |states, index| {
            if let Some(expiry) = self.decide_candidates(states.at(index).1, output) {
                states.fire_by(index, output.lateness().closes(expiry));
            }
            Ok(())
        })
    }

    fn timer(&self, states: &Self::State) -> Option<Tick> {
        states.timer()
    }
}

#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
}

fn get_attachment(bookmark: &Bookmark) -> Result<&Attachment> {
    let is_known = bookmark.read::<Mark>()?.format <= FORMAT;
    let attachment = bookmark.attachments().first().filter(|_| is_known);
    attachment.ok_or_else(|| Error::State("the stored scopes are of a newer tidewheel; run that one".into()))
}

/// Puts the table into each checkpoint, where every process reads it.
struct TableSink {
    admission: Arc<ScopeAdmission>,
    attachment: Option<Attachment>,
}

impl Sink<Message> for TableSink {
    fn resume(&mut self, from: Resume) -> Result<()> {
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            self.attachment = Some(get_attachment(&bookmark)?.clone());
        }
        Ok(())
    }

    fn write(&mut self, message: Message) -> Result<()> {
        if let Message::Table(table) = message {
            self.attachment = Some(Attachment::new(wire::to_bytes(&*table)?));
        }
        Ok(())
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        if self.attachment.is_none() {
            self.attachment = Some(Attachment::new(wire::to_bytes(&*self.admission.get_table())?));
        }
        Ok(Bookmark::new(&Mark { format: FORMAT })?.with(Vec::from_iter(self.attachment.clone())))
    }
}
