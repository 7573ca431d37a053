//! CSV files as sinks.

use std::fmt;
use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidewheel_dataflow::{Bookmark, Error, Result, Resume, Sink};

use super::{Lines, json_line, lines};

/// Appends text as a field of CSV, in quotes. If a spreadsheet would take it for a formula, it gets an apostrophe first.
pub fn write_csv_text(text: &str, line: &mut String) {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\'']);
    line.push_str(if is_formula { "\"'" } else { "\"" });
    text.split_inclusive('"')
        .for_each(|part| line.extend([part, if part.ends_with('"') { "\"" } else { "" }]));
    line.push('"');
}

/// Writes each record, which must be a struct, as a row of the CSV file at `path`. `-` is standard output.
///
/// The first record gives the header. A struct within it gives columns like `window.start`, and a list is written as JSON.
///
/// ```
/// # use tidewheel::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("sums.csv");
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let sales = pipeline.read(in_memory([vec![("=1+1".to_owned(), -2)]])).without_event_time().fail_on_rejects();
/// sales.map(|(key, value)| Keyed { key, value }).write(files::csv_rows(&path));
/// pipeline.run(1)?;
/// assert_eq!(std::fs::read_to_string(&path).unwrap(), "\"key\",\"value\"\n\"'=1+1\",-2\n");
/// # Ok::<(), Error>(())
/// ```
pub fn csv_rows(path: impl AsRef<Path>) -> CsvRows {
    CsvRows { lines: lines(path), columns: Vec::new() }
}

/// The sink of [`csv_rows`].
pub struct CsvRows {
    lines: Lines,
    columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    columns: Vec<String>,
}

/// Gathers the values in an object, and in those within it, beside their paths.
struct Leaves<'a, 'json>(&'a str, &'a mut Vec<(String, &'json str)>);

impl<'json> Visitor<'json> for Leaves<'_, 'json> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a struct")
    }

    fn visit_map<A: MapAccess<'json>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            let path = format!("{}{name}", self.0);
            match value.get().starts_with('{') {
                true => value
                    .deserialize_map(Leaves(&format!("{path}."), self.1))
                    .map_err(serde::de::Error::custom)?,
                false => self.1.push((path, value.get())),
            }
        }
        Ok(())
    }
}

fn row<'a>(values: impl Iterator<Item = &'a str>, write: impl Fn(&str, &mut String)) -> String {
    let mut line = String::new();
    for (index, value) in values.enumerate() {
        line.extend((index > 0).then_some(','));
        write(value, &mut line);
    }
    line
}

fn write_value(json: &str, line: &mut String) {
    match json.as_bytes() {
        b"null" => {}
        [b'"', ..] => {
            write_csv_text(&serde_json::from_str::<String>(json).expect("it is a JSON string"), line)
        }
        [b'[', ..] => write_csv_text(json, line),
        _ => line.push_str(json),
    }
}

impl<T: Serialize> Sink<T> for CsvRows {
    fn identity(&self) -> Option<String> {
        self.lines.identity()
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = &from {
            self.columns = bookmark.read::<Place>()?.columns;
        }
        self.lines.resume(from)
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        self.lines.bookmark_with(Place { columns: self.columns.clone() })
    }

    fn open(&mut self) -> Result<()> {
        self.lines.open()
    }

    fn write(&mut self, record: T) -> Result<()> {
        Sink::<T>::write_text(self, json_line(&record)?)
    }

    fn text_of(&self) -> Option<fn(&T) -> Result<String>> {
        Some(json_line)
    }

    fn write_text(&mut self, json: String) -> Result<()> {
        let (mut leaves, unfit) =
            (Vec::new(), |problem| Error::connector(format!("a result cannot be written as CSV: {problem}")));
        serde_json::Deserializer::from_str(&json)
            .deserialize_map(Leaves("", &mut leaves))
            .map_err(|_| unfit("it is not a struct".into()))?;
        if self.columns.is_empty() {
            self.columns.extend(leaves.iter().map(|(path, _)| path.clone()));
        }
        if self.lines.is_empty() {
            self.lines.write_line(&row(self.columns.iter().map(|name| &**name), write_csv_text))?;
        }
        let mut values = vec!["null"; self.columns.len()];
        for (path, value) in leaves.iter().filter(|(_, value)| *value != "null") {
            let at = self.columns.iter().position(|column| column == path);
            values[at.ok_or_else(|| {
                unfit(format!("it has {path:.80}, and the first had not; map them to one flat struct"))
            })?] = value;
        }
        self.lines.write_line(&row(values.into_iter(), write_value))
    }

    fn flush(&mut self) -> Result<()> {
        Sink::flush(&mut self.lines)
    }

    fn close(&mut self) -> Result<()> {
        self.lines.close()
    }
}
