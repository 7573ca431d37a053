//! View records as columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, TimestampMillisecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tidewheel_connectors::archive::{
    ArchivePartition, Fate, File, Packing, RowGroup, Stretches, Table, time_column,
};
use tidewheel_connectors::is_placeholder_id;
use tidewheel_dataflow::{EventTime, Fingerprint, Row, Span, Text, Tick};

use super::{text_at, text_column};
use crate::view::{Fields, Session};
use crate::{ViewRecord, ViewSchema};

/// How many of the first columns tell which event a record is of, and whether it may have changed a closed pane.
pub(super) const LEADING: usize = 4;

/// What stands for a session id in the embedded log.
#[inline]
pub fn mask_of(session: &[u8]) -> [u8; 22] {
    let mut mask = [0; 22];
    URL_SAFE_NO_PAD
        .encode_slice(Fingerprint::of(session).to_array(), &mut mask)
        .expect("16 bytes make 22 letters");
    mask
}

/// How the session ids of an input are written, beside those of its job's live input. However they come, one id
/// gets one fingerprint in the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sessions {
    /// As they are.
    Plain,
    /// As their [masks](mask_of).
    Masked,
    /// As they are, though the live input has masks.
    ToMask,
}

/// How a schema makes [`Archived`] records.
#[derive(Clone)]
pub(crate) struct Archiver {
    pub key: SipHasher13,
    pub sessions: Sessions,
    pub is_history: bool,
}

/// All that the archive keeps of a record, beside its time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Archived {
    id: Text,
    video: Text,
    region: Text,
    category: Text,
    session: Option<i64>,
    watch_millis: Option<f64>,
    delta: Option<i64>,
    version: i64,
    bot: Option<bool>,
    eligible: Option<bool>,
    is_short: bool,
    is_history: bool,
}

impl Archiver {
    #[inline]
    pub fn keep(
        &self,
        fields: &Fields<'_>,
        [video, region, category]: [&Text; 3],
        is_short: bool,
    ) -> Box<Archived> {
        let session = fields.session.map(|session| match session {
            Session::Archived(fingerprint) => fingerprint,
            Session::Written(mask) if self.sessions == Sessions::Masked => {
                self.key.hash(mask.as_bytes()) as i64
            }
            Session::Written(id) => self.key.hash(&mask_of(id.as_bytes())) as i64,
        });
        let (id, Fields { watch_millis, delta, version, bot, eligible, .. }) =
            (fields.id.unwrap_or("").into(), *fields);
        let (video, region, category, is_history) =
            (video.clone(), region.clone(), category.clone(), self.is_history);
        Box::new(Archived {
            id,
            video,
            region,
            category,
            session,
            watch_millis,
            delta,
            version,
            bot,
            eligible,
            is_short,
            is_history,
        })
    }
}

/// The table of view records. `docs/archive.md` describes its columns.
pub struct ViewsTable {
    /// A live record that is so much later is left out.
    pub horizon: Span,
}

impl Table for ViewsTable {
    type Record = Box<Archived>;

    fn columns(&self, rows: &[Row<Box<Archived>>], tick: Tick, open_from: EventTime) -> RecordBatch {
        let all = || rows.iter().map(|row| &*row.value);
        let numbers =
            |of: fn(&Row<Box<Archived>>) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(of)));
        let arrival = (tick > Tick::MIN).then(|| tick.time().millis());
        let columns: [(&str, ArrayRef, bool); 15] = [
            ("eventTime", time_column(rows.iter().map(|row| row.time)), false),
            ("eventId", text_column(all().map(|it| &it.id)), true),
            ("eligibilityVersion", numbers(|row| row.value.version), false),
            (
                "late",
                Arc::new(BooleanArray::from(Vec::from_iter(rows.iter().map(|row| row.time < open_from)))),
                false,
            ),
            ("videoId", text_column(all().map(|it| &it.video)), false),
            ("sessionId", Arc::new(Int64Array::from_iter(all().map(|it| it.session))), true),
            ("region", text_column(all().map(|it| &it.region)), true),
            ("category", text_column(all().map(|it| &it.category)), true),
            ("watchMillis", Arc::new(Float64Array::from_iter(all().map(|it| it.watch_millis))), true),
            ("bot", Arc::new(BooleanArray::from_iter(all().map(|it| it.bot))), true),
            ("eligible", Arc::new(BooleanArray::from_iter(all().map(|it| it.eligible))), true),
            ("delta", Arc::new(Int64Array::from_iter(all().map(|it| it.delta))), true),
            ("arrivalTick", Arc::new(Int64Array::from_value(arrival.unwrap_or(0), rows.len())), false),
            ("inputPartition", numbers(|row| row.origin.partition() as i64), false),
            ("inputPosition", numbers(|row| row.origin.position() as i64), false),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).expect("the columns are alike")
    }

    fn packing(&self, column: &str) -> Packing {
        match column {
            "eventTime" | "eligibilityVersion" | "arrivalTick" | "inputPartition" | "inputPosition" => {
                Packing::Rising
            }
            "eventId" | "videoId" => Packing::Varied,
            "sessionId" | "late" | "bot" | "eligible" => Packing::Random,
            _ => Packing::Repeating,
        }
    }

    #[inline]
    fn fate(&self, Row { value, time, .. }: &Row<Box<Archived>>, open_from: EventTime) -> Fate {
        match () {
            () if *time < open_from - self.horizon && !value.is_history => Fate::Dropped,
            () if value.is_short => Fate::Kept,
            // A correction that is on time may be of an event that has been forgotten.
            () if *time < open_from || value.version > 0 || value.is_history => Fate::Touches,
            () => Fate::Kept,
        }
    }
}

/// The first [`LEADING`] columns.
pub(super) struct Leading<'a> {
    times: &'a [i64],
    ids: &'a StringArray,
    versions: &'a [i64],
    late: &'a BooleanArray,
}

impl<'a> Leading<'a> {
    pub fn of(batch: &'a RecordBatch) -> Option<Self> {
        let column = |name| batch.column_by_name(name);
        Some(Self {
            times: column("eventTime")?.as_primitive_opt::<TimestampMillisecondType>()?.values(),
            ids: column("eventId")?.as_string_opt()?,
            versions: column("eligibilityVersion")?.as_primitive_opt::<Int64Type>()?.values(),
            late: column("late")?.as_boolean_opt()?,
        })
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.times.len()
    }

    #[inline]
    pub fn time(&self, row: usize) -> EventTime {
        EventTime::from_millis(self.times[row])
    }

    #[inline]
    pub fn id(&self, row: usize) -> Option<&'a str> {
        // Format 1 stored placeholders as ids.
        text_at(self.ids, row).filter(|id| !is_placeholder_id(id))
    }

    /// Whether the live count may have missed a copy of it.
    pub fn is_suspect(&self, row: usize) -> bool {
        self.late.value(row) || self.versions[row] > 0
    }
}

/// All columns.
pub(super) struct Columns<'a> {
    pub leading: Leading<'a>,
    texts: [&'a StringArray; 3],
    numbers: [&'a Int64Array; 5],
    flags: [&'a BooleanArray; 2],
    watch_millis: &'a Float64Array,
}

impl<'a> Columns<'a> {
    pub fn of(batch: &'a RecordBatch) -> Option<Self> {
        let column = |name| batch.column_by_name(name);
        let (text, flag) = (|name| column(name)?.as_string_opt(), |name| column(name)?.as_boolean_opt());
        let number = |name| column(name)?.as_primitive_opt::<Int64Type>();
        let arrival = [number("arrivalTick")?, number("inputPartition")?, number("inputPosition")?];
        Some(Self {
            leading: Leading::of(batch)?,
            texts: [text("videoId")?, text("region")?, text("category")?],
            numbers: [number("sessionId")?, number("delta")?, arrival[0], arrival[1], arrival[2]],
            flags: [flag("bot")?, flag("eligible")?],
            watch_millis: column("watchMillis")?.as_primitive_opt::<Float64Type>()?,
        })
    }

    #[inline(always)]
    pub fn fields(&self, row: usize) -> Fields<'a> {
        let ([video, region, category], [session, delta, ..], [bot, eligible]) =
            (self.texts, self.numbers, self.flags);
        Fields {
            time: self.leading.time(row),
            video: video.value(row),
            id: self.leading.id(row),
            session: session.is_valid(row).then(|| Session::Archived(session.value(row))),
            region: region.value(row),
            category: category.value(row),
            watch_millis: self.watch_millis.is_valid(row).then(|| self.watch_millis.value(row)),
            bot: bot.is_valid(row).then(|| bot.value(row)),
            eligible: eligible.is_valid(row).then(|| eligible.value(row)),
            version: self.leading.versions[row],
            delta: delta.is_valid(row).then(|| delta.value(row)),
        }
    }

    /// What orders copies that are otherwise equal: the arrival tick, and then the partition and position.
    #[inline]
    pub fn arrival(&self, row: usize) -> (i64, u64) {
        let [.., tick, partition, position] = self.numbers.map(|column| column.value(row));
        (tick, (partition as u64) << 48 | position as u64)
    }
}

impl ViewSchema {
    #[inline(always)]
    pub(super) fn archived_record(&self, fields: &Fields<'_>) -> Result<ViewRecord, String> {
        self.record_of(fields).map_err(|(field, expected)| format!("{field} is not {expected}"))
    }
}

/// The records in some files of an archive, as one partition called `name`.
pub fn archived_views(name: &str, files: Vec<File>, schema: ViewSchema) -> ArchivePartition<ViewRecord> {
    ArchivePartition::new(name, (files, Stretches::all()), move |group, push| {
        group.read(RowGroup::WHOLE, |batch| {
            Columns::of(batch).map(|columns| {
                columns.leading.rows().for_each(|row| push(row, schema.archived_record(&columns.fields(row))))
            })
        })?;
        tidewheel_connectors::Schema::check(&schema).map_err(tidewheel_dataflow::Error::Input)
    })
}
