//! All revisions as rows.

use tidewheel_connectors::stores::{Line, Postgres, PostgresSink, Rows, Table};
use tidewheel_dataflow::{Fingerprint, Result, Sink};
use tidewheel_operators::{Board, Window};

use super::following::Shows;
use crate::json::algorithm_version;
use crate::{Revision, Series};

const ENTRIES: usize = 0;
const REVISIONS: usize = 1;
const NEWEST: usize = 2;

pub(super) enum Record {
    Revision(Revision),
    Newest(usize, Window),
}

/// The columns that [`describe`] fills.
fn described(table: Table) -> Table {
    let table =
        table.column("window_start", "timestamptz").column("region", "text").column("category", "text");
    let table = table.column("completeness", "text").column("as_of", "timestamptz");
    table.column("algorithm_version", "text").column("error_bound", "bigint")
}

fn describe(line: &mut Line<'_>, Revision { board, as_of, entries, .. }: &Revision, state: &str) {
    line.time(board.window.start);
    for text in [&board.group.region, &board.group.category] {
        if text.is_empty() {
            line.null()
        } else {
            line.short_text(text)
        };
    }
    line.text(state).time(as_of.time()).text(algorithm_version(entries));
    match entries.accuracy() {
        Some(accuracy) => line.integer(accuracy.error_bound as i64),
        None => line.null(),
    };
}

pub(super) fn sink(postgres: &Postgres, series: &[Series]) -> PostgresSink<Record> {
    // A region or a category may be too long for an index, so a board goes by a fingerprint.
    let keyed =
        |name| Table::new(name).key("series", "text").key("window_end", "timestamptz").key("board", "uuid");
    let entries = described(keyed("leaderboard").key("revision", "bigint").key("rank", "integer"));
    let tables = [
        entries.column("video_id", "text").column("views", "bigint"),
        described(keyed("leaderboard_revisions").key("revision", "bigint")),
        Table::new("leaderboard_newest")
            .key("series", "text")
            .column("window_end", "timestamptz")
            .rising("window_end"),
    ];
    let [entries, revisions, newest] =
        ["leaderboard", "leaderboard_revisions", "leaderboard_newest"].map(|name| postgres.identifier(name));
    let trending = format!(
        "SELECT entries.* FROM {entries} AS entries JOIN (
           SELECT series, window_end, board, max(revision) AS revision
           FROM {revisions} JOIN {newest} USING (series, window_end) GROUP BY series, window_end, board
         ) AS last USING (series, window_end, board, revision)"
    );
    let series = series.to_vec();
    let encode = move |record, rows: &mut Rows<'_>| match record {
        Record::Newest(number, window) => _ = rows.upsert(NEWEST).text(&series[number].name).time(window.end),
        Record::Revision(revision) => add(rows, &series, &revision),
    };
    postgres.sink(tables, encode).with_view("trending", &trending)
}

fn add(rows: &mut Rows<'_>, series: &[Series], revision: &Revision) {
    let Board { series: number, window, group } = &revision.board;
    let (name, state) = (&series[*number].name, revision.completeness.as_str());
    let board =
        serde_json::to_vec(&(name, window.end, &group.region, &group.category)).expect("text serializes");
    let board = Fingerprint::of(&board).to_string();
    let key = |line: &mut Line<'_>| {
        _ = line.text(name).time(window.end).text(&board).integer(revision.number as i64)
    };
    for (rank, entry) in (1..).zip(revision.entries.iter()) {
        let mut line = rows.upsert(ENTRIES);
        key(&mut line);
        describe(line.integer(rank), revision, state);
        line.short_text(&entry.key).integer(entry.count);
    }
    let mut line = rows.upsert(REVISIONS);
    key(&mut line);
    describe(&mut line, revision, state);
}

impl Shows for PostgresSink<Record> {
    type Record = Record;

    fn revise(&mut self, revision: Revision, _: bool) -> Result<()> {
        self.write(Record::Revision(revision))
    }

    fn move_on(&mut self, series: usize, newest: Window) -> Result<()> {
        self.write(Record::Newest(series, newest))
    }
}
