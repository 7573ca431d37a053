//! The two fast readers of JSON agree with serde_json.

use serde_json::Value;
use tidewheel::connectors::{Format, Json, Layout, by_schema};

use super::Texts;

pub fn check(input: &[u8]) {
    let layout = by_schema(Texts::of(&["a", "b_c", "d.e", "d.f.g", "a"]));
    let decode = |bytes: &[u8]| {
        Vec::from_iter(layout.decode_chunk(bytes).records.into_iter().map(|it| it.record.ok()))
    };
    // The scanner needs room after a line, and learns from the lines before. It leaves one with no end to serde_json.
    let lines = [input, input, input, &[b' '; 100]].join(&b'\n');
    let one_by_one = Vec::from_iter(lines.split(|byte| *byte == b'\n').flat_map(decode));
    assert_eq!(decode(&lines), one_by_one);

    if let Ok(text) = str::from_utf8(input)
        && let Ok(value) = Json::<Value>::default().decode(text)
    {
        assert_eq!(value, serde_json::from_str::<Value>(text).unwrap());
    }
}
