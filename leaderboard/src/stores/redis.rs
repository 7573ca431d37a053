//! The newest boards as sorted sets.

use std::time::Duration;

use tidewheel_connectors::stores::{Mirror, Redis, RedisValue};
use tidewheel_dataflow::{Result, Sink, Span, Upsert};
use tidewheel_operators::{Window, Windows};

use super::following::Shows;
use crate::{Revision, Scope, Series, revision_line};

const SUBJECT: &str = "views:top";
const LIFE: Duration = Duration::from_secs(3 * 3600);

type Boards = Mirror<(usize, Scope), Revision>;

/// A series goes by its size. A later one of the same size has its step too.
fn names(all: &[Series]) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for (number, Series { name, windows }) in all.iter().enumerate() {
        let choices = match windows {
            Windows::Calendar(..) => vec![name.clone()],
            Windows::Sliding { size, step } => {
                let size = if *size == Span::days(1) { "24h".into() } else { size.to_string() };
                vec![size.clone(), format!("{size}/{step}"), format!("{size}/{step}/{number}")]
            }
        };
        names.extend(choices.into_iter().find(|choice| !names.contains(choice)));
    }
    names
}

pub(super) fn sink(redis: &Redis, series: &[Series]) -> Boards {
    let (names, series) = (names(series), series.to_vec());
    redis.mirror(SUBJECT, Some(LIFE), move |(number, scope): &(usize, Scope), revision: &Revision| {
        let mut key = format!("{SUBJECT}:{}", names[*number]);
        for (dimension, text) in [("region", &scope.region), ("category", &scope.category)] {
            if !text.is_empty() {
                // Otherwise the category `music:json` would take the place of another's JSON.
                key += &format!(":{dimension}:{}", text.to_string().replace('%', "%25").replace(':', "%3A"));
            }
        }
        let members =
            revision.entries.iter().map(|entry| (entry.key.to_string(), entry.count as f64)).collect();
        vec![
            (format!("{key}:json"), RedisValue::Text(revision_line(revision, &series))),
            (key, RedisValue::SortedSet(members)),
        ]
    })
}

impl Shows for Boards {
    type Record = Upsert<(usize, Scope), Revision>;

    fn revise(&mut self, revision: Revision, is_newest: bool) -> Result<()> {
        if !is_newest {
            return Ok(());
        }
        let key = (revision.board.series, revision.board.group.clone());
        self.write(Upsert { key, value: Some(revision).filter(|revision| !revision.entries.is_empty()) })
    }

    fn move_on(&mut self, series: usize, newest: Window) -> Result<()> {
        let old = self.values().filter(|(key, revision)| key.0 == series && revision.board.window != newest);
        Vec::from_iter(old.map(|(key, _)| key.clone()))
            .into_iter()
            .try_for_each(|key| self.write(Upsert { key, value: None }))
    }

    fn resumed_window(&self, series: usize) -> Option<Window> {
        self.values().find(|(key, _)| key.0 == series).map(|(_, revision)| revision.board.window)
    }
}
