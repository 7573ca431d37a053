//! CSV with a header, as in RFC 4180, but with any delimiter.
//!
//! A quoted field may span lines, but only if its quote is properly closed. Otherwise its first line
//! alone is the record, and that field is malformed, so that one stray quote does not swallow the records after it.
//!
//! Databases write tab-separated text without quoting, and with backslashes. So between tabs, a stray quote is just a character.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use super::window::Specials;
use super::{line_length, whole_lines, without_line_end};
use crate::Value;
use crate::numerals::Marks;
use crate::value::Kind;

/// How the fields of a file are set apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    /// Whether spaces around a delimiter are no part of the field.
    pub is_padded: bool,
    /// Zero until the header has been read.
    pub column_count: usize,
}

/// Stands for a byte that is not UTF-8. Unicode reserves this noncharacter for internal use.
const INVALID_BYTE_MARKER: char = '\u{fdd0}';

/// Converts a record to text, such that the fields with bytes that are not UTF-8 are malformed.
pub(super) fn mark_invalid_bytes(record: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(record) {
        return text.into();
    }
    let mut text = String::with_capacity(record.len() + 16);
    for chunk in record.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend((!chunk.invalid().is_empty()).then_some(INVALID_BYTE_MARKER));
    }
    text.into()
}

/// One field of a record.
pub(crate) struct Field<'a> {
    pub text: Cow<'a, str>,
    pub notation: Notation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Notation {
    Plain,
    /// In quotes, or with escapes.
    Quoted,
    /// It starts with a quote that is not properly closed.
    StrayQuote,
}

impl Field<'_> {
    #[inline]
    pub fn to_value(&self, marks: Marks) -> Value<'_> {
        match self.notation {
            _ if !self.text.is_ascii() && self.text.contains(INVALID_BYTE_MARKER) => Value::MALFORMED,
            Notation::Plain => Value { text: &self.text, kind: Kind::Cell(marks) },
            Notation::Quoted => Value { text: &self.text, kind: Kind::QuotedCell(marks) },
            Notation::StrayQuote => Value::MALFORMED,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Extent {
    Record(usize),
    /// A line with a quote that is not properly closed.
    Broken(usize),
    /// It depends on bytes that are yet to come.
    Unknown,
}

/// The place after the quote that closes a field, whose text starts at `at`.
#[inline]
fn after_quoted(bytes: &[u8], mut at: usize, has_backslash: &mut bool) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])? + 1;
        *has_backslash |= bytes[at - 2] == b'\\';
        if bytes.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

impl Default for Dialect {
    fn default() -> Self {
        Self { delimiter: b',', is_padded: false, column_count: 0 }
    }
}

/// The letters after a backslash between tabs, and what each stands for.
const ESCAPES: [(u8, char); 5] = [(b'\\', '\\'), (b'\'', '\''), (b't', '\t'), (b'n', '\n'), (b'r', '\r')];

pub(super) fn meant_by(letter: Option<&u8>) -> Option<char> {
    ESCAPES.iter().find(|(known, _)| Some(known) == letter).map(|(_, meant)| *meant)
}

/// A field as PostgreSQL and ClickHouse escape it. After a drive, as in `C:\temp`, it takes `\\` or `\'` to show that.
fn unescaped(field: &str) -> Option<String> {
    let has_drive = matches!(field.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\', ..]);
    let (mut text, mut rest, mut is_telling) = (String::new(), field, false);
    while let Some((before, after)) = rest.split_once('\\') {
        let meant = meant_by(after.as_bytes().first())?;
        is_telling |= !(meant.is_control() && has_drive);
        text.extend(before.chars().chain([meant]));
        rest = &after[1..];
    }
    is_telling.then(|| text + rest)
}

impl Dialect {
    pub fn has_tabs(self) -> bool {
        self.delimiter == b'\t'
    }

    /// Whether what follows a quote between tabs is rather the next rows than one field.
    fn spans_rows(self, quoted: &[u8]) -> bool {
        self.has_tabs() && quoted.contains(&b'\n') && quoted.contains(&b'\t')
    }

    fn extent(self, bytes: &[u8], more_to_come: bool) -> Extent {
        let mut has_backslash = false;
        let standard = self.find_standard_extent(bytes, more_to_come, &mut has_backslash);
        if has_backslash && !self.has_tabs() {
            self.choose_extent(bytes, more_to_come, standard)
        } else {
            standard
        }
    }

    /// The extent by RFC 4180. Sets `has_backslash` if a quoted field has one before a quote.
    fn find_standard_extent(self, bytes: &[u8], more_to_come: bool, has_backslash: &mut bool) -> Extent {
        let unless_more = |extent| if more_to_come { Extent::Unknown } else { extent };
        let broken = || match memchr(b'\n', bytes) {
            Some(newline) => Extent::Broken(newline + 1),
            None => unless_more(Extent::Broken(bytes.len())),
        };
        let mut at = 0;
        while let Some(found) = memchr2(b'"', b'\n', &bytes[at..]) {
            at += found + 1;
            if bytes[at - 1] == b'\n' {
                return Extent::Record(at);
            }
            // Within a field that does not start with one, a quote is just a character.
            let before = bytes[..at - 1].iter().rfind(|byte| !(self.is_padded && **byte == b' '));
            if before.is_none_or(|byte| *byte == self.delimiter) {
                let after = after_quoted(bytes, at, has_backslash);
                if self.spans_rows(&bytes[at..after.unwrap_or(bytes.len())]) {
                    continue;
                }
                match after.map(|after| (after, &bytes[after..])) {
                    Some((after, [] | [b'\r'] | [b'\n', ..] | [b'\r', b'\n', ..])) => at = after,
                    Some((after, [next, ..])) if *next == self.delimiter => at = after,
                    None if more_to_come => return Extent::Unknown,
                    _ if self.has_tabs() => {}
                    _ => return broken(),
                }
            }
        }
        unless_more(Extent::Record(bytes.len()))
    }

    pub fn whole_records(self, bytes: &[u8]) -> usize {
        if memchr(b'"', bytes).is_none() {
            return whole_lines(bytes);
        }
        let mut whole = 0;
        while let Extent::Record(length) | Extent::Broken(length) = self.extent(&bytes[whole..], true) {
            whole += length;
        }
        whole
    }

    pub fn record_length(self, bytes: &[u8]) -> usize {
        match self.extent(bytes, false) {
            Extent::Record(length) => length,
            _ => line_length(bytes),
        }
    }

    /// A row of empty fields is not a record.
    #[inline]
    pub fn is_blank(self, record: &str) -> bool {
        record.split(char::from(self.delimiter)).all(|field| matches!(field.trim(), "" | "\"\""))
    }

    /// The fields of one record, by RFC 4180.
    pub fn split(self, record: &str) -> impl Iterator<Item = Field<'_>> {
        let (mut rest, delimiter) = (Some(without_line_end(record)), char::from(self.delimiter));
        std::iter::from_fn(move || {
            let text =
                rest.take().map(|rest| if self.is_padded { rest.trim_start_matches(' ') } else { rest })?;
            let closed_at =
                text.starts_with('"').then(|| after_quoted(text.as_bytes(), 1, &mut false)).flatten();
            let is_properly_closed = |end: &usize| {
                (*end == text.len() || text[*end..].starts_with(delimiter))
                    && !self.spans_rows(&text.as_bytes()[..*end])
            };
            if let Some(end) = closed_at.filter(is_properly_closed) {
                let field = &text[1..end - 1];
                rest = text.get(end + 1..);
                let text =
                    if field.contains('"') { field.replace("\"\"", "\"").into() } else { field.into() };
                return Some(Field { text, notation: Notation::Quoted });
            }
            let has_stray_quote = text.starts_with('"') && !self.has_tabs();
            let search_from = closed_at.filter(|_| has_stray_quote).unwrap_or(0);
            let end = text[search_from..].find(delimiter).map_or(text.len(), |offset| search_from + offset);
            rest = text.get(end + 1..);
            let field = if self.is_padded { text[..end].trim_end_matches(' ') } else { &text[..end] };
            Some(match self.has_tabs().then(|| unescaped(field)).flatten() {
                Some(text) => Field { text: text.into(), notation: Notation::Quoted },
                None if has_stray_quote => Field { text: field.into(), notation: Notation::StrayQuote },
                None => Field { text: field.into(), notation: Notation::Plain },
            })
        })
    }

    /// One field for each column: by RFC 4180, or else with backslash escapes, or else with stray quotes.
    pub fn fields(self, record: &str) -> Result<Vec<Field<'_>>, String> {
        let (mut all, mut fields) = (self.split(record), Vec::with_capacity(self.column_count));
        fields.extend(all.by_ref().take(self.column_count));
        let (field_count, column_count) = (fields.len() + all.count(), self.column_count);
        let has_stray_quote = fields.iter().any(|field| field.notation == Notation::StrayQuote);
        match field_count == column_count {
            true if !has_stray_quote => Ok(fields),
            _ if let Some(fields) = self.split_with_escapes(record) => Ok(fields),
            true => Ok(fields),
            false if has_stray_quote => Err("a quoted field is not properly closed".into()),
            false => Err(format!("it has {field_count} fields, and the header has {column_count}")),
        }
    }

    /// Fills `slots` from a line that has the right number of fields, and no more in quotes than whole plain fields.
    /// Returns its end.
    #[inline(always)]
    pub fn scan_plain<'a>(
        self,
        (text, start): (&'a str, usize),
        (slot_of_column, marks): (&[usize], Marks),
        slots: &mut [Value<'a>],
    ) -> Option<usize> {
        let (bytes, mut at, mut after_field) = (text.as_bytes(), start, self.delimiter);
        let mut specials = Specials::new(bytes, start, self.delimiter);
        for slot in slot_of_column {
            let mut end = specials.next().filter(|_| after_field == self.delimiter)?;
            slots[*slot] = Value { text: text.get(at..end)?, kind: Kind::Cell(marks) };
            after_field = bytes[end];
            if after_field == b'"' && end == at {
                let quote =
                    specials.find(|at| bytes[*at] != self.delimiter).filter(|at| bytes[*at] == b'"')?;
                end = specials.next().filter(|end| *end == quote + 1)?;
                (slots[*slot], after_field) =
                    (Value { text: text.get(at + 1..quote)?, kind: Kind::QuotedCell(marks) }, bytes[end]);
            }
            at = end + 1;
        }
        let end = match (after_field, bytes.get(at)) {
            (b'\n', _) => at,
            (b'\r', Some(b'\n')) => at + 1,
            _ => return None,
        };
        (bytes[start].is_ascii_alphanumeric() || !self.is_blank(&text[start..end])).then_some(end)
    }
}
