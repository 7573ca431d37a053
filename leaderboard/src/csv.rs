//! Revisions as rows of CSV.

use std::fmt::Write;

use tidewheel_connectors::files::write_csv_text;
use tidewheel_dataflow::Text;
use tidewheel_operators::Accuracy;

use crate::json::algorithm_version;
use crate::{Revision, Series};

/// The columns of [`revision_rows`].
pub const CSV_HEADER: &str = "window,windowStart,windowEnd,region,category,revision,completeness,asOf,algorithmVersion,\
                              errorBound,confidence,rank,videoId,count";

fn write_text(text: &Text, row: &mut String) {
    if !text.is_empty() {
        text.with_str(|text| write_csv_text(text, row));
    }
}

/// A row for each entry, or one without a rank if there is none. The last has no line end.
pub fn revision_rows(revision: &Revision, series: &[Series]) -> String {
    let Revision { board, number, completeness, as_of, entries } = revision;
    let mut start = format!("\"{}\",{},{},", series[board.series].name, board.window.start, board.window.end);
    for label in [&board.group.region, &board.group.category] {
        write_text(label, &mut start);
        start.push(',');
    }
    let completeness = completeness.as_str();
    let accuracy = entries
        .accuracy()
        .map_or(",".into(), |Accuracy { error_bound, confidence }| format!("{error_bound},{confidence}"));
    start += &format!("{number},{completeness},{},{},{accuracy},", as_of.time(), algorithm_version(entries));
    let mut rows = String::with_capacity((start.len() + 32) * entries.len());
    for (rank, entry) in (1_usize..).zip(entries.iter()) {
        write!(rows, "{}{start}{rank},", if rank == 1 { "" } else { "\n" }).expect("writing to memory");
        write_text(&entry.key, &mut rows);
        write!(rows, ",{}", entry.count).expect("writing to memory");
    }
    if entries.is_empty() { start + ",," } else { rows }
}
