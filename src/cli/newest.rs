//! The newest global board of each series, as tables for a terminal.

use std::sync::{Arc, Mutex};

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, CellAlignment, ContentArrangement, Table};
use indicatif::HumanCount;
use tidewheel::job::printable;
use tidewheel::leaderboard::{Leaderboard, Revision, Scope, Series, Settings, newest_in_replay};
use tidewheel::operators::{Completeness, Window};
use tidewheel::source::Progress;
use tidewheel::{Bookmark, Result, Resume, Sink, Timing};

#[derive(Clone)]
pub struct NewestBoards {
    series: Vec<Series>,
    timing: Timing,
    progress: Progress,
    /// For each series, the last revision that was of the newest window when it came.
    revisions: Arc<Mutex<Vec<Option<Revision>>>>,
}

impl NewestBoards {
    pub fn watch(board: &Leaderboard, settings: &Settings) -> Self {
        let newest = Self {
            series: settings.series.clone(),
            timing: board.revisions.timing(),
            progress: board.counters.source.clone(),
            revisions: Arc::new(Mutex::new(vec![None; settings.series.len()])),
        };
        board
            .revisions
            .clone()
            .filter(|revision| revision.board.group == Scope::default())
            .write(newest.clone());
        newest
    }

    fn window(&self, series: usize) -> Option<Window> {
        newest_in_replay(&self.series[series].windows, self.timing, &self.progress)
    }

    pub fn tables(&self, rows: usize) -> String {
        let revisions = self.revisions.lock().expect("no sink panicked");
        let table = |(index, revision): (usize, &Option<Revision>)| {
            let window = self.window(index)?;
            let title = format!("\n{}: {} to {}", self.series[index].name, window.start, window.end);
            let revision = revision.as_ref().filter(|revision| revision.board.window == window);
            Some(match revision.filter(|revision| !revision.entries.is_empty()) {
                Some(revision) => {
                    format!("{title}, {}\n{}\n", describe(revision, rows), table_of(revision, rows))
                }
                None => format!("{title}, no views\n"),
            })
        };
        revisions.iter().enumerate().filter_map(table).collect::<String>()
            + "\nThese are the newest global boards. --output FILE keeps all windows and scopes.\n"
    }
}

impl Sink<Revision> for NewestBoards {
    fn resume(&mut self, from: Resume) -> Result<()> {
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            *self.revisions.lock().expect("no sink panicked") = bookmark.read()?;
        }
        Ok(())
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        Bookmark::new(&*self.revisions.lock().expect("no sink panicked"))
    }

    fn write(&mut self, revision: Revision) -> Result<()> {
        let series = revision.board.series;
        if self.window(series) == Some(revision.board.window) {
            self.revisions.lock().expect("no sink panicked")[series] = Some(revision);
        }
        Ok(())
    }
}

fn describe(revision: &Revision, rows: usize) -> String {
    let state = if revision.completeness == Completeness::Reconciled { "reconciled" } else { "final" };
    let bound = revision.entries.accuracy().map(|accuracy| accuracy.error_bound).filter(|bound| *bound > 0);
    let state =
        bound.map_or(state.into(), |bound| format!("{state}, estimated to within {}", HumanCount(bound)));
    match revision.entries.len() {
        entries if entries > rows => format!("{state}, first {rows} of {entries}"),
        _ => state,
    }
}

fn table_of(revision: &Revision, rows: usize) -> Table {
    let number = |text: String| Cell::new(text).set_alignment(CellAlignment::Right);
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header([number("rank".into()), Cell::new("video"), number("views".into())]);
    for (rank, entry) in (1..=rows).zip(revision.entries.iter()) {
        let views = HumanCount(entry.count.unsigned_abs());
        table.add_row([
            number(rank.to_string()),
            Cell::new(entry.key.with_str(printable)),
            number(views.to_string()),
        ]);
    }
    table
}
