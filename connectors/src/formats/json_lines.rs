//! A schema's columns from JSON Lines.

use std::borrow::Cow;
use std::fmt;

use bumpalo::Bump;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::json_scanner::Keys;
use super::json_structure::{check_depth, find_next_object};
use super::{Records, decode_with_repair, line_length, repair_json, split_line};
use crate::{Schema, Value};

pub(super) const SYNTAX_ERROR: &str = "it is not valid JSON";

pub(super) fn decode<S: Schema>(
    text: &str,
    keys: &mut Keys<'_>,
    schema: &S,
    records: &mut Records<S::Record>,
) {
    let unescaped = Bump::new();
    let (mut start, mut slots) = (0, keys.slots.blank());
    while start < text.len() {
        if let Some(end) = keys.scan(text, start, &mut slots) {
            if keys.has_escapes {
                unescape(&mut slots, keys, &unescaped);
            }
            records.push_line(
                end - start,
                #[inline(always)]
                || schema.record(keys.slots.fields(&mut slots)),
            );
            start = end;
            continue;
        }
        let line = &text[start..start + line_length(&text.as_bytes()[start..])];
        start += line.len();
        if line.trim().is_empty() {
            records.skip_lines(line.as_bytes());
        } else {
            decode_line(line.as_bytes(), keys, schema, records);
        }
    }
}

/// Decodes a line that the scanner has not taken. It may have several objects, and malformed values.
#[inline(never)]
pub(super) fn decode_line<S: Schema>(
    line: &[u8],
    keys: &mut Keys<'_>,
    schema: &S,
    records: &mut Records<S::Record>,
) {
    for object in split_line(line, find_next_object) {
        records.push_lines(
            object,
            decode_with_repair(object, repair_json, |text| parse_line(text, keys, schema)),
        );
    }
}

/// Reads any line, with serde_json alone.
pub(super) fn parse_line<S: Schema>(
    line: &str,
    keys: &mut Keys<'_>,
    schema: &S,
) -> Result<S::Record, String> {
    // Files that were joined may each have brought a byte-order mark.
    let line = line.trim_start_matches('\u{feff}');
    check_depth(line)?;
    let unescaped = Bump::new();
    let mut slots = keys.slots.blank();
    let mut parser = serde_json::Deserializer::from_str(line.trim_end_matches(['\r', '\n']));
    parser
        .deserialize_map(Members { keys, slots: &mut slots, within: None })
        .and_then(|()| parser.end())
        .map_err(|error| if error.is_data() { "it is not a JSON object".into() } else { describe(error) })?;
    unescape(&mut slots, keys, &unescaped);
    schema.record(keys.slots.fields(&mut slots))
}

/// Undoes the escapes in the strings that are read.
#[inline(never)]
fn unescape<'a>(slots: &mut [Value<'a>], keys: &Keys<'_>, texts: &'a Bump) {
    for (slot, value) in slots[..keys.slots.used()].iter_mut().enumerate() {
        if value.is_escaped() && slot != keys.slots.unread() {
            let text = serde_json::from_str::<String>(value.text);
            *value = text.map_or(Value::MALFORMED, |text| Value::of_text(texts.alloc_str(&text)));
        }
    }
}

pub(super) fn describe(error: serde_json::Error) -> String {
    // The parser saw only this line, so its line number would mislead.
    let (message, place) =
        (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    let problem = message
        .strip_suffix(&place)
        .map_or(message.clone(), |problem| format!("{problem:.300} at column {}", error.column()));
    if error.is_data() { problem } else { format!("{SYNTAX_ERROR}: {problem}") }
}

/// Puts each member of an object in its slot.
struct Members<'a, 'schema, 'line> {
    keys: &'a mut Keys<'schema>,
    slots: &'a mut [Value<'line>],
    /// The object's path, unless it is the record.
    within: Option<&'a str>,
}

#[derive(Deserialize)]
struct Name<'line>(#[serde(borrow)] Cow<'line, str>);

impl<'line> Visitor<'line> for Members<'_, '_, 'line> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'line>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((Name(name), value)) = members.next_entry::<Name<'_>, &RawValue>()? {
            let path = self.within.map_or(name.clone(), |within| format!("{within}.{name}").into());
            if value.get().starts_with('{') && self.keys.slots.leads_into(&path) {
                let members = Members { keys: self.keys, slots: self.slots, within: Some(&path) };
                serde_json::Deserializer::from_str(value.get())
                    .deserialize_map(members)
                    .map_err(A::Error::custom)?;
            } else {
                self.slots[self.keys.meet(&path)] = Value::of_json(value.get());
            }
        }
        Ok(())
    }
}
