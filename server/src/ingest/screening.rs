//! Checks records by the pipeline's own rules, before they are acknowledged.

use std::ops::Range;

use serde::Serialize;
use serde_bytes::ByteBuf;
use tidewheel_connectors::{Columns, Layout, Schema, Value, by_schema, is_same_name, repair_json};
use tidewheel_dataflow::source::{FUTURE_ALLOWANCE, Parsed, too_far_ahead};
use tidewheel_dataflow::{EventTime, Span, Text};
use tidewheel_leaderboard::archive::mask_of;
use tidewheel_leaderboard::{Field, Scope, ViewSchema};
use utoipa::ToSchema;

use crate::Options;
use crate::catalog::Catalog;
use crate::rejects::PostReason;

const LONGEST_RECORD: usize = 64 << 10;

/// A record that was not taken.
#[derive(Serialize, ToSchema)]
pub struct Rejected {
    /// Its place among the request's records, from 0.
    pub index: usize,
    /// Why.
    pub reason: String,
    #[serde(skip)]
    pub kind: PostReason,
}

/// The records of a request.
#[derive(Default)]
pub struct Screened {
    /// Those that are taken, each with a line end.
    pub lines: Vec<u8>,
    pub taken: Vec<Taken>,
    pub rejected: Vec<Rejected>,
}

pub struct Taken {
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub line: Range<usize>,
    pub time: EventTime,
    pub is_short: bool,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub video: Text,
    pub scope: Scope,
}

pub struct Screen {
    layout: Columns<Glances>,
    horizon: Span,
    /// The column whose values are replaced by their fingerprints.
    masked: Option<String>,
    /// The JSON key of the category, unless that is switched off.
    category_key: Option<String>,
}

struct Glances(ViewSchema);

struct Glance {
    time: EventTime,
    is_short: bool,
    video: Text,
    scope: Scope,
    session: Option<SessionId>,
}

/// The addresses of a session id's bytes, and its mask.
type SessionId = (Range<usize>, [u8; 22]);

impl Schema for Glances {
    type Record = Glance;

    fn columns(&self) -> &[Option<String>] {
        self.0.columns()
    }

    #[inline(always)]
    fn record(&self, values: &[Value<'_>]) -> Result<Glance, String> {
        let record = self.0.record(values)?;
        let value = values[Field::SessionId as usize];
        let session = value.optional_id().ok().flatten().map(str::as_bytes);
        let session = session.map(|id| (id.as_ptr().addr()..id.as_ptr().addr() + value.len(), mask_of(id)));
        Ok(Glance {
            time: record.time(),
            is_short: record.is_short(),
            video: record.video().clone(),
            scope: record.scope().clone(),
            session,
        })
    }
}

impl Screen {
    pub fn new(options: &Options) -> Self {
        let layout = by_schema(Glances(ViewSchema::live(&options.settings).with_all_scopes()));
        let category_key = options
            .settings
            .fields
            .column(Field::Category)
            .map(|column| serde_json::json!(column).to_string());
        Self {
            layout,
            horizon: options.horizon,
            masked: options.masked_column().map(String::from),
            category_key,
        }
    }

    pub fn screen(&self, lines: &[u8], catalog: &Catalog) -> Screened {
        let (records, now) = (self.layout.decode_chunk(lines).records, EventTime::now());
        let mut screened = Screened::default();
        screened.lines.reserve(lines.len() + lines.len() / 8);
        screened.taken.reserve(records.len());
        for (index, Parsed { extent, record, .. }) in records.into_iter().enumerate() {
            let line = lines[extent.start as usize..extent.end as usize].trim_ascii();
            let record =
                record.map_err(|reason| (PostReason::Invalid, reason)).and_then(|record| match record.time {
                    _ if line.len() > LONGEST_RECORD => {
                        Err((PostReason::Invalid, format!("it is longer than {} KiB", LONGEST_RECORD >> 10)))
                    }
                    time if time > now + FUTURE_ALLOWANCE => Err((PostReason::Future, too_far_ahead(time))),
                    time if time < now - self.horizon => Err((
                        PostReason::TooOld,
                        format!("{time} is older than the horizon of {}", self.horizon),
                    )),
                    _ => Ok(record),
                });
            match record {
                Ok(Glance { time, is_short, video, mut scope, session }) => {
                    let start = screened.lines.len();
                    match self.masked.as_deref().zip(session) {
                        Some((column, session)) => {
                            self.write_masked(&mut screened.lines, line, column, session)
                        }
                        None => screened.lines.extend_from_slice(line),
                    }
                    if scope.category.is_empty()
                        && let Some(category) = catalog.get(&video).map(|video| &video.category)
                    {
                        scope.category = self.append_category(&mut screened.lines, category);
                    }
                    screened.taken.push(Taken {
                        line: start..screened.lines.len(),
                        time,
                        is_short,
                        video,
                        scope,
                    });
                    screened.lines.push(b'\n');
                }
                Err((kind, reason)) => screened.rejected.push(Rejected { index, reason, kind }),
            }
        }
        screened
    }

    /// Adds a member to the object that `lines` ends with, and returns the category that the record then has. Of two
    /// members with one name, the last counts.
    fn append_category(&self, lines: &mut Vec<u8>, category: &Text) -> Text {
        let Some(key) = self.category_key.as_ref().filter(|_| !category.is_empty()) else {
            return Text::default();
        };
        if lines.pop_if(|last| *last == b'}').is_none() {
            return Text::default();
        }
        lines.extend(format!(",{key}:{}}}", serde_json::json!(category.to_string())).bytes());
        category.clone()
    }

    #[inline]
    fn write_masked(&self, lines: &mut Vec<u8>, line: &[u8], column: &str, session: SessionId) {
        // The decoder has read a repaired copy of a malformed line, so the id must be located in such a copy.
        if !line.as_ptr_range().contains(&line.as_ptr().with_addr(session.0.start))
            && let Some(repaired) = repair_json(line)
            && let Some(Parsed { record: Ok(Glance { session: Some(session), .. }), .. }) =
                self.layout.decode_chunk(repaired.as_bytes()).records.pop()
        {
            return replace_session_id(lines, repaired.as_bytes(), column, session);
        }
        replace_session_id(lines, line, column, session);
    }
}

#[inline]
fn replace_session_id(lines: &mut Vec<u8>, line: &[u8], column: &str, (id, letters): SessionId) {
    let mut mask = [b'"'; 24];
    mask[1..23].copy_from_slice(&letters);
    let base = line.as_ptr().addr();
    if id.start > base && id.end < base + line.len() {
        let quotes = usize::from(line[id.start - base - 1] == b'"');
        for part in [&line[..id.start - base - quotes], &mask, &line[id.end - base + quotes..]] {
            lines.extend_from_slice(part);
        }
        return;
    }
    // It was written with escapes, so the decoder saw a copy.
    let (mut rest, mut is_after_key, key) = (line, false, column.rsplit('.').next().unwrap_or(column));
    while let Some(quote) = memchr::memchr(b'"', rest) {
        let mut strings = serde_json::Deserializer::from_slice(&rest[quote..]).into_iter::<ByteBuf>();
        let text = strings.next().and_then(Result::ok).expect("it has been decoded");
        let (before, written) = rest[..quote + strings.byte_offset()].split_at(quote);
        let is_id = is_after_key && before.trim_ascii() == b":" && mask_of(&text) == letters;
        lines.extend(before.iter().chain(if is_id { &mask } else { written }));
        is_after_key = [key, column].iter().any(|name| is_same_name(&String::from_utf8_lossy(&text), name));
        rest = &rest[quote + written.len()..];
    }
    lines.extend_from_slice(rest);
}
