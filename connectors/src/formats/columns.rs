//! Picks a schema's columns from JSON Lines or CSV.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tidewheel_dataflow::source::Decoded;

use super::json_scanner::Keys;
use super::names::{Slots, is_same_name};
use super::{Header, Layout, Messages, Records, Syntax, csv, json_lines};
use crate::Schema;

/// How many columns that no field reads are remembered, for error messages.
const OTHER_COLUMNS_LIMIT: usize = 50;

/// A schema, as a layout.
pub struct Columns<S> {
    syntax: Syntax,
    pub(crate) schema: Arc<S>,
    constants: Vec<(String, String)>,
    pub(crate) found: Arc<FoundColumns>,
}

/// Reads the columns of a schema from JSON objects.
pub fn by_schema<S: Schema>(schema: S) -> Columns<S> {
    Columns::new(Syntax::JsonLines, Arc::new(schema), Vec::new(), Arc::default())
}

impl<S: Schema> Columns<S> {
    pub(crate) fn new(
        syntax: Syntax,
        schema: Arc<S>,
        constants: Vec<(String, String)>,
        found: Arc<FoundColumns>,
    ) -> Self {
        let columns = Self { syntax, schema, constants, found };
        if let Syntax::Csv(Header { names, .. }) = &columns.syntax {
            columns.note(names.iter().map(String::as_str), 0);
        }
        columns
    }

    /// Notes some columns, and how many more records have been decoded.
    pub(crate) fn note<'a>(&'a self, names: impl Iterator<Item = &'a str>, records: usize) {
        let mut names = names.peekable();
        let any = if names.peek().is_some() { self.constants.len() } else { 0 };
        self.found.extend(
            names.chain(self.constants[..any].iter().map(|(name, _)| &**name)),
            self.schema.columns(),
        );
        self.found.records.fetch_add(records as u64, Ordering::Relaxed);
    }

    pub(crate) fn slots(&self) -> Slots<'_> {
        Slots::new(self.schema.columns(), &self.constants)
    }
}

impl<S: Schema> Layout for Columns<S> {
    type Record = S::Record;

    fn decode_messages(&self, messages: &Messages) -> Decoded<S::Record> {
        self.decode_chunk(&messages.as_json_lines())
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        self.syntax.whole_records(bytes)
    }

    fn decode_chunk(&self, bytes: &[u8]) -> Decoded<S::Record> {
        let (schema, mut keys) = (&*self.schema, Keys::new(self.slots()));
        let mut table = None;
        let decoded = Records::of_text(
            bytes,
            |valid| self.whole_records(valid),
            |bytes| self.syntax.first_record(bytes),
            |text, records| match (&self.syntax, text) {
                (Syntax::JsonLines, Ok(text)) => json_lines::decode(text, &mut keys, schema, records),
                (Syntax::JsonLines, Err(line)) => json_lines::decode_line(line, &mut keys, schema, records),
                (Syntax::Csv(header), text) => {
                    table
                        .get_or_insert_with(|| csv::TableDecoder::new(header, self.slots(), schema))
                        .decode(text, records);
                }
            },
        );
        self.note(keys.names(), decoded.records.len());
        decoded
    }

    fn check(&self) -> Result<(), String> {
        match &self.syntax {
            Syntax::Csv(header) if let Some(conflict) = header.conflict.get() => Err(conflict.clone()),
            _ => self.schema.check(),
        }
    }

    fn notes(&self) -> serde_json::Value {
        serde_json::json!({ "columns": self.found.names(), "records": self.found.records.load(Ordering::Relaxed) })
    }

    fn learn(&self, notes: &serde_json::Value) {
        let names = notes["columns"].as_array().into_iter().flatten().filter_map(|name| name.as_str());
        self.found.extend(names, self.schema.columns());
        self.found.records.store(notes["records"].as_u64().unwrap_or(0), Ordering::Relaxed);
    }
}

/// The names of the columns seen so far: one for each that a field reads, and the first of the others.
#[derive(Default)]
pub(crate) struct FoundColumns {
    names: Mutex<BTreeSet<String>>,
    /// How many records they are from.
    pub records: AtomicU64,
    /// Whether a field is read from a Parquet map, whose keys only the records tell.
    pub has_map_keys: AtomicBool,
}

impl FoundColumns {
    fn extend<'a>(&self, names: impl Iterator<Item = &'a str>, wanted: &[Option<String>]) {
        let mut found = self.names.lock();
        for name in names {
            let is_missed = || {
                wanted.iter().flatten().any(|column| is_same_name(column, name))
                    && !found.iter().any(|other| is_same_name(other, name))
            };
            if !found.contains(name) && (found.len() < OTHER_COLUMNS_LIMIT || is_missed()) {
                found.insert(name.into());
            }
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.names.lock().iter().cloned().collect()
    }
}
