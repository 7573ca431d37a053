//! Makes JSON with malformed values parse, so that a value that nothing reads costs no record.
//!
//! Python writes `NaN`, nginx writes `\x22` and raw bytes, and neither is JSON.

use std::io::Read;

use serde::de::IgnoredAny;

use super::AsLines;
use super::json_structure::split_after_value;

/// An unpaired surrogate, which serde_json skips without complaint, but cannot read as any type.
const UNREADABLE_VALUE: &str = r#""\ud800""#;
const UNREADABLE_KEY: &str = r#""\ufffd""#;

/// Replaces `NaN` and an omitted value by `null`, and any other malformed value by one that can only be skipped.
/// Returns `None` if there is no such value. Errors in the structure are left as they are.
pub fn repair_json(json: &[u8]) -> Option<String> {
    let (mut repaired, mut rest) = (Vec::with_capacity(json.len()), json);
    // The last byte before `rest` that is not white space.
    let mut previous = b' ';
    while let Some(&first) = rest.first() {
        let is_value_expected = matches!(previous, b':' | b'[' | b',');
        let length = match first {
            b'"' => find_string_end(rest)?,
            b'{' | b'}' | b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' => 1,
            _ if is_value_expected => {
                rest.iter().position(|byte| b",]}[{\"".contains(byte)).unwrap_or(rest.len())
            }
            _ => 1,
        };
        let token = rest.split_off(..length)?;
        let replacement = match first {
            b'"' if rest.trim_ascii_start().starts_with(b":") => {
                (!is_valid_key(token)).then_some(UNREADABLE_KEY)
            }
            b'"' => (!is_valid_value(token)).then_some(UNREADABLE_VALUE),
            b',' if previous == b':' => Some("null,"),
            b'}' if previous == b':' => Some("null}"),
            b'{' | b'}' | b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' => None,
            _ if !is_value_expected || is_valid_value(token) => None,
            _ if token.trim_ascii().eq_ignore_ascii_case(b"NaN") => Some("null"),
            _ => Some(UNREADABLE_VALUE),
        };
        repaired.extend_from_slice(replacement.map_or(token, str::as_bytes));
        previous = token.trim_ascii_end().last().copied().unwrap_or(previous);
    }
    String::from_utf8(repaired).ok().filter(|repaired| repaired.as_bytes() != json)
}

/// The length of the string that `json` starts with, with its quotes.
fn find_string_end(json: &[u8]) -> Option<usize> {
    let mut offset = 1;
    loop {
        offset += memchr::memchr2(b'"', b'\\', json.get(offset..)?)?;
        if json[offset] == b'"' {
            return Some(offset + 1);
        }
        offset += 2;
    }
}

fn is_valid_value(token: &[u8]) -> bool {
    str::from_utf8(token).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

fn is_valid_key(token: &[u8]) -> bool {
    serde_json::from_slice::<String>(token).is_ok()
}

/// Converts an array of records, or objects of which the first spans lines, to JSON Lines. Malformed values are
/// kept as they are. Returns `None` for anything else, such as JSON Lines, or JSON with an error in its structure.
pub fn convert_to_json_lines(json: &[u8]) -> Option<Vec<u8>> {
    let (rest, spans_lines) = split_after_value(json)?;
    let is_convertible = if json.starts_with(b"[") { rest.trim_ascii().is_empty() } else { spans_lines };
    if !is_convertible {
        return None;
    }
    let repaired = repair_json(json);
    let values = serde_json::Deserializer::from_slice(repaired.as_ref().map_or(json, String::as_bytes));
    values.into_iter::<IgnoredAny>().try_for_each(|value| value.map(drop)).ok()?;
    let (mut reader, mut buffer, mut lines) = (AsLines::new(json), [0; 4096], Vec::new());
    while let length @ 1.. = reader.read(&mut buffer).ok()? {
        lines.extend_from_slice(&buffer[..length]);
    }
    Some(lines)
}
