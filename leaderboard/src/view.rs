//! A view, and how it is read from a record's fields.

use std::sync::{Arc, Once, OnceLock};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tidewheel_connectors::{AMBIGUOUS_NUMBER, Schema, TimeFormat, Value};
use tidewheel_dataflow::{EventTime, Fingerprint, Text};

use crate::archive::{Archived, Archiver, Sessions, mask_of};
use crate::limits::{LONGEST_LABEL, check_lengths};
use crate::scope_limits::ScopeCounter;
use crate::{Dimensions, Field, FieldMap, Scope, ScopeKind, ScopeLimits, Settings};

/// A valid record. It holds its session id only as a fingerprint.
pub struct ViewRecord {
    pub(crate) time: EventTime,
    watch: Watch,
    pub(crate) view: View,
    pub(crate) archived: Option<Box<Archived>>,
}

/// A whole word, since the padding beside a `bool` makes each move of a record stall.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
enum Watch {
    Enough,
    Short,
}

impl ViewRecord {
    /// When it happened.
    pub fn time(&self) -> EventTime {
        self.time
    }

    /// Its video.
    pub fn video(&self) -> &Text {
        &self.view.cell.0
    }

    /// Its region and category, as far as its schema keeps them.
    pub fn scope(&self) -> &Scope {
        &self.view.cell.1
    }

    /// Whether it was watched for too little to count.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.watch == Watch::Short
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub id: Option<Fingerprint>,
    pub precedence: Precedence,
    pub worth: Worth,
    pub cell: Cell,
}

/// Of two copies, the lower stands: the higher version, then the ineligible one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Precedence(pub i64);

impl Precedence {
    fn new(version: i64, is_eligible: bool) -> Option<Self> {
        Some(Self(version.checked_mul(-2)? | i64::from(is_eligible)))
    }
}

/// What an eligible view adds to its video's count if it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Worth {
    Views(i64),
    /// One view for all in a slot that share this (session, video, region, category).
    OncePer(Fingerprint),
}

/// What is counted: a video in a scope.
pub type Cell = (Text, Scope);

impl View {
    #[inline]
    pub fn is_eligible(&self) -> bool {
        self.precedence.0 & 1 == 1
    }

    /// Whether it is a later version of an event, or takes views back.
    #[inline]
    pub fn is_correction(&self) -> bool {
        self.precedence.0 < 0 || matches!(self.worth, Worth::Views(..0))
    }

    #[inline]
    pub fn viewing(&self) -> Option<Fingerprint> {
        if let Worth::OncePer(viewing) = self.worth { Some(viewing) } else { None }
    }

    #[inline]
    pub fn into_weighted_cell(self) -> (Cell, i64) {
        let views = match self.worth {
            Worth::Views(views) => views,
            Worth::OncePer(_) => 1,
        };
        (self.cell, views)
    }
}

/// The largest `delta` of a live record, either way.
const LIVE_DELTA: u64 = 1_000_000_000;

/// A record's fields, each of a usable type.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub time: EventTime,
    pub video: &'a str,
    pub id: Option<&'a str>,
    pub session: Option<Session<'a>>,
    pub region: &'a str,
    pub category: &'a str,
    pub watch_millis: Option<f64>,
    pub bot: Option<bool>,
    pub eligible: Option<bool>,
    pub version: i64,
    pub delta: Option<i64>,
}

#[derive(Clone, Copy)]
pub(crate) enum Session<'a> {
    Written(&'a str),
    Archived(i64),
}

/// A field that is unusable, and what it should be.
pub(crate) type Unusable = (Field, &'static str);

/// Reads view records.
#[derive(Clone)]
pub struct ViewSchema {
    fields: FieldMap,
    timezone: TimeZone,
    min_watch_millis: f64,
    by: Dimensions,
    largest_delta: u64,
    archiver: Option<Archiver>,
    /// A service has none, since its pipeline admits scopes.
    scope_counter: Option<Arc<ScopeCounter>>,
    /// Set if there is a list of allowed labels.
    label_lists: Option<Arc<ScopeLimits>>,
    /// Why a replay cannot go on.
    failure: Arc<OnceLock<String>>,
}

impl ViewSchema {
    /// The schema that `settings` ask for.
    pub fn new(settings: &Settings) -> Self {
        let Settings { fields, timezone, min_watch, by, .. } = settings;
        Self {
            fields: fields.clone(),
            timezone: timezone.clone(),
            min_watch_millis: min_watch.millis() as f64,
            by: *by,
            largest_delta: u64::MAX,
            archiver: None,
            scope_counter: (*by != Dimensions::NONE)
                .then(|| Arc::new(ScopeCounter::new(*by, ScopeLimits::REPLAY))),
            label_lists: None,
            failure: Arc::default(),
        }
    }

    /// As [`ViewSchema::new`], but a huge `delta` is invalid. An overflow would stop a service at the same
    /// record on every start. The number of scopes is left to [`Views::with_scope_admission`](crate::Views::with_scope_admission).
    pub fn live(settings: &Settings) -> Self {
        Self { largest_delta: LIVE_DELTA, ..Self::new(settings).without_scope_limit() }
    }

    /// Reads any number of scopes.
    pub fn without_scope_limit(self) -> Self {
        Self { scope_counter: None, ..self }
    }

    /// Replaces the default limits. A label that a list leaves out is absent.
    pub fn with_scope_limits(self, limits: &ScopeLimits) -> Self {
        Self {
            scope_counter: self.scope_counter.map(|_| Arc::new(ScopeCounter::new(self.by, limits.clone()))),
            label_lists: limits.has_lists().then(|| Arc::new(limits.clone())),
            ..self
        }
    }

    /// Keeps each view's region and category even if no board needs them.
    pub fn with_all_scopes(self) -> Self {
        Self { by: Dimensions::ALL, ..self }
    }

    /// Also keeps all that the archive needs. Session ids are fingerprinted with `secret`. Records of `is_history`
    /// are archived however old they are.
    pub fn archiving(self, secret: &[u8], sessions: Sessions, is_history: bool) -> Self {
        let key = SipHasher13::new_with_key(&Fingerprint::of(secret).to_array());
        Self { archiver: Some(Archiver { key, sessions, is_history }), ..self }
    }

    pub(crate) fn scopes(&self) -> Dimensions {
        self.by
    }

    #[inline(always)]
    fn read(&self, values: &[Value<'_>; Field::ALL.len()]) -> Result<ViewRecord, Unusable> {
        macro_rules! read {
            ($field:ident as $kind:ident $(, $argument:expr)*) => {
                values[Field::$field as usize].$kind($($argument),*).map_err(|expected| (Field::$field, expected))?
            };
        }
        let length = |field: Field| values[field as usize].len();
        if length(Field::VideoId)
            | length(Field::EventId)
            | length(Field::SessionId)
            | length(Field::Region)
            | length(Field::Category)
            > LONGEST_LABEL
        {
            check_lengths(values)?;
        }
        self.record_of(&Fields {
            video: read!(VideoId as id).ok_or((Field::VideoId, ""))?,
            time: read!(EventTime as time_in, self.fields.time_format.as_ref(), &self.timezone)
                .ok_or((Field::EventTime, ""))?,
            id: read!(EventId as optional_id),
            session: read!(SessionId as optional_id).map(Session::Written),
            delta: read!(Delta as integer),
            region: read!(Region as normalized_text).unwrap_or_default(),
            category: read!(Category as normalized_text).unwrap_or_default(),
            watch_millis: read!(WatchSeconds as number)
                .map(|it| it * 1000.0)
                .or(read!(WatchMillis as number)),
            bot: read!(Bot as boolean),
            eligible: read!(Eligible as boolean),
            version: read!(EligibilityVersion as integer).unwrap_or(0),
        })
    }

    #[inline(always)]
    pub(crate) fn record_of(&self, fields: &Fields<'_>) -> Result<ViewRecord, Unusable> {
        let watched_too_little = fields.watch_millis.is_some_and(|millis| millis < self.min_watch_millis);
        let is_ruled_out = (fields.bot == Some(true)) | (fields.eligible == Some(false));
        let precedence = Precedence::new(fields.version, !(is_ruled_out | watched_too_little));
        let precedence =
            precedence.ok_or((Field::EligibilityVersion, "a whole number of at most 63 bits"))?;

        let id = fields.id.map(|id| Fingerprint::of(id.as_bytes()));
        let video = Text::new(fields.video);
        let Scope { region, category } = Scope::of_record(fields.region, fields.category);
        let worth = match (fields.session, fields.delta) {
            (Some(session), None) => {
                let watched = video.stable_hash(region.stable_hash(category.stable_hash(0)));
                Worth::OncePer(match (session, &self.archiver) {
                    (Session::Archived(fingerprint), _) => {
                        Fingerprint::within(watched, &fingerprint.to_le_bytes())
                    }
                    (Session::Written(id), Some(Archiver { sessions: Sessions::ToMask, .. })) => {
                        Fingerprint::within(watched, &mask_of(id.as_bytes()))
                    }
                    (Session::Written(id), _) => Fingerprint::within(watched, id.as_bytes()),
                })
            }
            (_, Some(delta)) if delta.unsigned_abs() > self.largest_delta => {
                return Err((Field::Delta, "a whole number of at most a billion either way"));
            }
            (_, Some(delta)) => {
                self.report_weighting(delta);
                Worth::Views(delta)
            }
            (None, None) => Worth::Views(1),
        };
        let is_short = watched_too_little & (fields.version <= 0);
        let archived =
            self.archiver.as_ref().map(|it| it.keep(fields, [&video, &region, &category], is_short));
        let mut scope = self.by.relevant(region, category);
        if let Some(lists) = &self.label_lists {
            lists.clear_unlisted(&mut scope);
        }
        if let Some(counter) = &self.scope_counter
            && let Err(kind) = counter.count_scope(&scope)
        {
            self.report_scope_excess(counter, kind, &scope);
        }
        let view = View { id, precedence, worth, cell: (video, scope) };
        let watch = if is_short { Watch::Short } else { Watch::Enough };
        Ok(ViewRecord { time: fields.time, watch, view, archived })
    }

    /// Ends the replay: which scopes fit would depend on timing.
    #[cold]
    fn report_scope_excess(&self, counter: &ScopeCounter, kind: ScopeKind, scope: &Scope) {
        let (field, label) = if kind == ScopeKind::Region {
            (Field::Region, &scope.region)
        } else {
            (Field::Category, &scope.category)
        };
        self.failure.get_or_init(|| {
            format!("{field} is {:?}, and {}", label.to_string(), counter.describe_excess(kind))
        });
    }

    /// A service has no summary, so it logs the first record that is weighted.
    #[inline]
    fn report_weighting(&self, delta: i64) {
        static REPORT: Once = Once::new();
        if self.largest_delta == LIVE_DELTA && delta != 1 {
            REPORT.call_once(|| {
                tracing::warn!(
                    "counts are weighted by the field delta: a record has counted {delta} views, not one. If that is \
                     not a number of views, switch it off with --field delta="
                );
            });
        }
    }

    #[cold]
    fn describe(&self, field: Field, expected: &str, value: Value<'_>) -> String {
        let name = match self.fields.column(field) {
            Some(column) if column != field.to_string() => format!("{field} (column {column})"),
            _ => field.to_string(),
        };
        let problem = if value.is_absent() {
            format!("{name} is missing")
        } else if field == Field::SessionId {
            format!("{name} is not {expected}")
        } else {
            format!("{name} is {value}, not {expected}")
        };
        // To skip such a record would give wrong counts.
        if expected == AMBIGUOUS_NUMBER {
            self.failure.set(problem.clone()).ok();
        }
        problem
    }
}

impl Schema for ViewSchema {
    type Record = ViewRecord;

    fn columns(&self) -> &[Option<String>] {
        self.fields.columns()
    }

    fn is_required(&self, field: usize) -> bool {
        Field::ALL[field].is_required()
    }

    fn time_field(&self) -> Option<usize> {
        Some(Field::EventTime as usize)
    }

    fn time_format(&self) -> Option<&TimeFormat> {
        self.fields.time_format.as_ref()
    }

    fn check(&self) -> Result<(), String> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn record(&self, values: &[Value<'_>]) -> Result<ViewRecord, String> {
        let record = self.read(values.try_into().expect("one value per column"));
        record.map_err(|(field, expected)| self.describe(field, expected, values[field as usize]))
    }
}
