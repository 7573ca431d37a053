//! How a file's text makes records.
//!
//! A [`Format`] decodes one record at a time, into any type. A [`Schema`](crate::Schema) picks
//! columns by name from JSON Lines or CSV, whichever a file holds, and is faster still.

mod columns;
mod csv;
mod csv_deserializer;
mod csv_dialect;
mod csv_escapes;
mod header;
mod json_deserializer;
mod json_lines;
mod json_repair;
mod json_scanner;
mod json_structure;
mod messages;
pub(crate) mod names;
mod records;
mod serde_formats;
mod window;

use memchr::{memchr, memrchr};
use tidewheel_dataflow::source::{Decoded, Parsed};

pub(crate) use columns::FoundColumns;
pub use columns::{Columns, by_schema};
pub(crate) use header::{Header, Wanted};
pub use json_repair::{convert_to_json_lines, repair_json};
pub use json_structure::NESTING_LIMIT;
use json_structure::whole_json_records;
pub(crate) use json_structure::{AsLines, find_next_object};
pub use messages::Messages;
use records::{Records, decode_with_repair};
pub use serde_formats::{Csv, Detected, Json};
pub(crate) use serde_formats::{fields_of, respelled};

/// How a file's text has turned out to be written.
#[derive(Clone)]
pub(crate) enum Syntax {
    JsonLines,
    Csv(Header),
}

impl Syntax {
    pub fn first_record(&self, bytes: &[u8]) -> usize {
        if let Self::Csv(header) = self { header.dialect.record_length(bytes) } else { line_length(bytes) }
    }

    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        if let Self::Csv(header) = self {
            header.dialect.whole_records(bytes)
        } else {
            whole_json_records(bytes)
        }
    }
}

/// Turns the text of a record into a value. Each file is read by a clone of its own.
///
/// ```
/// # use tidewheel::prelude::*;
/// use tidewheel::connectors::Format;
///
/// #[derive(Clone)]
/// struct KeyValue;
///
/// impl Format for KeyValue {
///     type Record = (String, String);
///
///     fn decode(&self, line: &str) -> Result<Self::Record, String> {
///         line.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no =".into())
///     }
/// }
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("settings");
/// std::fs::write(&path, "a=1\nb\n").unwrap();
/// let pipeline = Pipeline::new(Span::seconds(1));
/// pipeline.read(files::read([&path], KeyValue)).without_event_time().fail_on_rejects().discard();
/// assert_eq!(pipeline.run(1).unwrap_err().to_string(), format!("line 2 of {}: it has no =", path.display()));
/// ```
pub trait Format: Clone + Send + Sync + 'static {
    /// What it decodes to.
    type Record: Send + 'static;

    /// Whether a file's first record is for [`Format::read_header`].
    const HAS_HEADER: bool = false;

    /// Whether a record can have more than one line. If so, [`Format::first_record`] and
    /// [`Format::whole_records`] must say where records end.
    const SPANS_LINES: bool = false;

    /// Decodes a record that is not blank, given without its line end, or says why it is invalid.
    fn decode(&self, record: &str) -> Result<Self::Record, String>;

    /// For a record that is not UTF-8 or does not decode: text to decode instead, in which only the malformed
    /// fields are unreadable. That lets a record count if nothing reads those.
    fn repair(&self, _record: &[u8]) -> Option<String> {
        None
    }

    /// For a line that does not decode: the offset of its second record, if it has several.
    fn find_next_record(&self, _line: &[u8]) -> Option<usize> {
        None
    }

    /// Takes the header, or says why the whole file cannot be read.
    fn read_header(&mut self, _header: &str) -> Result<(), String> {
        Ok(())
    }

    /// Whether the text is no record at all. By default, if it is all white space.
    fn is_blank(&self, record: &str) -> bool {
        record.trim_start().is_empty()
    }

    /// The length of the first record in `bytes`, with its line end. By default, a line.
    fn first_record(&self, bytes: &[u8]) -> usize {
        line_length(bytes)
    }

    /// The length of the whole records at the start of `bytes`, which more will follow.
    fn whole_records(&self, bytes: &[u8]) -> usize {
        whole_lines(bytes)
    }
}

/// What a source needs of a format or a schema. See [`by_format`] and [`by_schema`].
pub trait Layout: Send + Sync + 'static {
    /// What it decodes to.
    type Record: Send + 'static;

    /// Whether it needs a header, which only a file has.
    fn has_header(&self) -> bool {
        false
    }

    /// Decodes one record from each message. A record's position is its message's, from 1.
    fn decode_messages(&self, messages: &Messages) -> Decoded<Self::Record>;

    /// As [`Format::whole_records`].
    fn whole_records(&self, bytes: &[u8]) -> usize;

    /// Decodes whole records.
    fn decode_chunk(&self, bytes: &[u8]) -> Decoded<Self::Record>;

    /// As [`Schema::check`](crate::Schema::check).
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// What it has learned from the records so far, for a checkpoint.
    fn notes(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// Takes the notes of another run or process.
    fn learn(&self, _notes: &serde_json::Value) {}
}

/// A format, as a layout.
pub struct ByRecord<F>(pub(crate) F);

/// Reads records in a format.
pub fn by_format<F: Format>(format: F) -> ByRecord<F> {
    ByRecord(format)
}

impl<F: Format> ByRecord<F> {
    /// Decodes the records of a line that is not one valid record. Each comes with its length, or is `None` if blank.
    #[cold]
    fn recover(&self, line: &[u8]) -> impl Iterator<Item = (usize, Option<Result<F::Record, String>>)> {
        split_line(line, |rest| self.0.find_next_record(rest)).map(|record| {
            let decode = |text: &str| {
                let text = without_line_end(text);
                (!self.0.is_blank(text)).then(|| self.0.decode(text)).transpose()
            };
            (record.len(), decode_with_repair(record, |record| self.0.repair(record), decode).transpose())
        })
    }
}

/// Splits a line at the offsets that `find_next_record` gives.
fn split_line(
    mut line: &[u8],
    find_next_record: impl Fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = find_next_record(line).filter(|offset| *offset > 0).unwrap_or(line.len());
        line.split_off(..length).filter(|record| !record.is_empty())
    })
}

impl<F: Format> Layout for ByRecord<F> {
    type Record = F::Record;

    fn has_header(&self) -> bool {
        F::HAS_HEADER
    }

    fn decode_messages(&self, messages: &Messages) -> Decoded<F::Record> {
        let mut records = Vec::with_capacity(messages.count());
        for (position, (start, message)) in (1..).zip(messages.iter()) {
            let extent = start..start + message.len() as u32;
            match str::from_utf8(message).map(without_line_end) {
                Ok(text) if self.0.is_blank(text) => {}
                Ok(text) if let record @ Ok(_) = self.0.decode(text) => {
                    records.push(Parsed { position, extent, record })
                }
                _ => {
                    let mut end = start;
                    for (length, record) in self.recover(message) {
                        let extent = end..end + length as u32;
                        end = extent.end;
                        records.extend(record.map(|record| Parsed { position, extent, record }));
                    }
                }
            }
        }
        Decoded { records, positions: messages.count() as u32, watermark: None }
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        self.0.whole_records(bytes)
    }

    fn decode_chunk(&self, bytes: &[u8]) -> Decoded<F::Record> {
        let first_record = |bytes: &[u8]| self.0.first_record(bytes).clamp(1, bytes.len());
        Records::of_text(
            bytes,
            |valid| self.0.whole_records(valid),
            first_record,
            |text, records| {
                let mut text = match text {
                    Ok(text) => text,
                    Err(bytes) => return records.push_recovered(bytes, self.recover(bytes)),
                };
                while !text.is_empty() {
                    let record;
                    (record, text) = text.split_at(text.ceil_char_boundary(first_record(text.as_bytes())));
                    match without_line_end(record) {
                        blank if self.0.is_blank(blank) => {
                            records.skip_lines(record.as_bytes());
                            continue;
                        }
                        content if F::SPANS_LINES => {
                            records.push_lines(record.as_bytes(), self.0.decode(content))
                        }
                        content => records.push_line(record.len(), || self.0.decode(content)),
                    }
                    if records.pop_invalid() {
                        records.push_recovered(record.as_bytes(), self.recover(record.as_bytes()));
                    }
                }
            },
        )
    }
}

/// A record as it was written, without its line end.
pub(crate) fn raw_text(bytes: &[u8], extent: std::ops::Range<u32>) -> String {
    String::from_utf8_lossy(&bytes[extent.start as usize..extent.end as usize])
        .trim_end_matches(['\r', '\n'])
        .into()
}

/// The length of the first line, with its newline.
pub(crate) fn line_length(bytes: &[u8]) -> usize {
    memchr(b'\n', bytes).map_or(bytes.len(), |newline| newline + 1)
}

pub(crate) fn whole_lines(bytes: &[u8]) -> usize {
    memrchr(b'\n', bytes).map_or(0, |newline| newline + 1)
}

pub(crate) fn count_lines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}

pub(crate) fn without_line_end(record: &str) -> &str {
    let record = record.strip_suffix('\n').unwrap_or(record);
    record.strip_suffix('\r').unwrap_or(record)
}

#[cfg(test)]
mod tests;
