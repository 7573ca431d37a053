//! Revisions and rejects as lines of JSON.

use std::io::Write;

use serde::Serialize;
use tidewheel_dataflow::Text;
use tidewheel_dataflow::source::{Reason, Reject};
use tidewheel_operators::{Accuracy, Entries};

use crate::{Revision, Series};

/// A line with every member that [`revision_line`] can write.
pub const EXAMPLE_REVISION: &str = r#"{"window":"1h","windowStart":"2026-06-01T00:00:00Z","windowEnd":"2026-06-01T01:00:00Z",
    "region":"US","category":"music","revision":1,"completeness":"final","asOf":"2026-06-01T01:00:00Z","algorithmVersion":"count-min-1",
    "errorBound":1,"confidence":0.5,"entries":[{"rank":1,"videoId":"a","count":1}]}"#;

pub(crate) fn algorithm_version(entries: &Entries<Text>) -> &'static str {
    if entries.accuracy().is_some() { "count-min-1" } else { "exact-1" }
}

/// A revision of one of `series`, without a line end.
pub fn revision_line(revision: &Revision, series: &[Series]) -> String {
    write_revision(revision, series, |_| None, None)
}

/// As [`revision_line`], with a `title` in each entry for which one is given, and with `stale` if that is.
pub fn write_revision<'a>(
    revision: &Revision,
    series: &[Series],
    title: impl Fn(&Text) -> Option<Option<&'a str>>,
    is_stale: Option<bool>,
) -> String {
    let mut line = Vec::with_capacity(256 + 56 * revision.entries.len());
    write_members(&mut line, revision, &series[revision.board.series].name, title)
        .expect("writing to memory");
    line.extend_from_slice(match is_stale {
        Some(true) => br#","stale":true}"#,
        Some(false) => br#","stale":false}"#,
        None => b"}",
    });
    String::from_utf8(line).expect("JSON is text")
}

// Written out by hand, since a derived serializer would escape the same three keys for every entry.
fn write_members<'a>(
    line: &mut Vec<u8>,
    revision: &Revision,
    series: &str,
    title: impl Fn(&Text) -> Option<Option<&'a str>>,
) -> std::io::Result<()> {
    fn member(line: &mut Vec<u8>, before: &str, value: impl Serialize) -> std::io::Result<()> {
        line.extend_from_slice(before.as_bytes());
        Ok(serde_json::to_writer(line, &value)?)
    }
    let Revision { board, number, completeness, as_of, entries } = revision;
    let [region, category] = board.group.labels();
    member(line, r#"{"window":"#, series)?;
    write!(line, r#","windowStart":"{}","windowEnd":"{}""#, board.window.start, board.window.end)?;
    member(line, r#","region":"#, region)?;
    member(line, r#","category":"#, category)?;
    member(line, r#","revision":"#, number)?;
    member(line, r#","completeness":"#, completeness)?;
    write!(line, r#","asOf":"{}","algorithmVersion":"{}""#, as_of.time(), algorithm_version(entries))?;
    if let Some(Accuracy { error_bound, confidence }) = entries.accuracy() {
        member(line, r#","errorBound":"#, error_bound)?;
        member(line, r#","confidence":"#, confidence)?;
    }
    line.extend_from_slice(br#","entries":["#);
    for (rank, entry) in (1_usize..).zip(entries.iter()) {
        member(line, if rank == 1 { r#"{"rank":"# } else { r#",{"rank":"# }, rank)?;
        member(line, r#","videoId":"#, &entry.key)?;
        member(line, r#","count":"#, entry.count)?;
        title(&entry.key).map_or(Ok(()), |title| member(line, r#","title":"#, title))?;
        line.push(b'}');
    }
    line.write_all(b"]")
}

/// A reject, without a line end.
pub fn reject_line(reject: &Reject) -> String {
    #[derive(Serialize)]
    struct Line<'a> {
        reason: Reason,
        detail: &'a str,
        partition: usize,
        position: u64,
        record: &'a str,
    }
    let Reject { reason, detail, partition, position, record, .. } = reject;
    let line = Line { reason: *reason, detail, partition: *partition, position: *position, record };
    serde_json::to_string(&line).expect("text and numbers serialize")
}
