//! The formats that `replay` writes revisions in.

use std::path::Path;

use clap::ValueEnum;
use tidewheel::Stream;
use tidewheel::connectors::files::{lines, parquet_of_json};
use tidewheel::leaderboard::{CSV_HEADER, EXAMPLE_REVISION, Revision, Series, revision_line, revision_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    /// A line of JSON for each revision
    Jsonl,
    /// A row for each entry
    Csv,
    /// A row for each revision, with a list of entries
    Parquet,
}

impl OutputFormat {
    pub fn of_name(path: Option<&Path>) -> Self {
        let ending = path.and_then(|path| path.extension()?.to_str());
        ending.and_then(|ending| Self::from_str(ending, true).ok()).unwrap_or(Self::Jsonl)
    }

    /// `keeps_old` is asked at the end whether a run that wrote nothing is to leave the file as it was.
    pub fn write(
        self,
        revisions: Stream<Revision>,
        series: Vec<Series>,
        path: &Path,
        keeps_old: impl Fn() -> bool + Send + 'static,
    ) {
        let as_text = if self == Self::Csv { revision_rows } else { revision_line };
        let text = revisions.map(move |revision| as_text(&revision, &series));
        match self {
            Self::Jsonl => text.write(lines(path).keeping_old_if(keeps_old)),
            Self::Csv => text.write(lines(path).under(CSV_HEADER).keeping_old_if(keeps_old)),
            Self::Parquet => text.write(parquet_of_json(path, EXAMPLE_REVISION).keeping_old_if(keeps_old)),
        }
    }
}
