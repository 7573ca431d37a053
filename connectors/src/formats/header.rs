//! Finds the header of a table among a file's first lines.

use std::sync::{Arc, OnceLock};

use super::csv_dialect::{Dialect, Notation, mark_invalid_bytes};
use super::names::{find, is_same_name};
use super::{line_length, without_line_end};
use crate::numerals::{DecimalMark, Marks};

/// How many lines may be above it.
const TITLE_LINES: usize = 50;
const MOST_COLUMNS: usize = 20_000;
const DELIMITERS: &[u8] = b",;\t|";

/// A column that is looked for, and whether it is required.
pub(crate) type Wanted<'a> = (&'a str, bool);

/// The names of a file's columns, and how its rows are written.
#[derive(Clone, Default)]
pub(crate) struct Header {
    pub names: Vec<String>,
    pub dialect: Dialect,
    pub marks: Marks,
    /// As it is written, which files that were joined have again.
    line: String,
    /// Where in the file it ends.
    pub length: usize,
    /// Set once a later header has other columns, so that the rows after it would be misread. Clones share it.
    pub conflict: Arc<OnceLock<String>>,
}

impl Header {
    /// The record at `start`, if it is printable text.
    fn at(bytes: &[u8], start: usize, delimiter: u8) -> Option<Self> {
        let lenient = Dialect { delimiter, is_padded: true, column_count: 0 };
        let length = start + lenient.record_length(&bytes[start..]);
        let text = Some(mark_invalid_bytes(&bytes[start..length])).filter(|text| !text.contains('\0'))?;
        let fields = lenient.split(&text).take(MOST_COLUMNS + 1);
        let names =
            fields.map(|name| (name.notation != Notation::StrayQuote).then(|| name.text.trim().to_owned()));
        let names = names.collect::<Option<Vec<_>>>()?;
        let pads = text.matches(&format!("{} ", char::from(delimiter))).count();
        let dialect =
            Dialect { delimiter, is_padded: pads > 0 && pads + 1 >= names.len(), column_count: names.len() };
        let likely = if delimiter == b';' { DecimalMark::Comma } else { DecimalMark::Point };
        Some(Self {
            names,
            dialect,
            marks: Marks::Likely(likely),
            conflict: Arc::default(),
            line: without_line_end(&text).into(),
            length,
        })
    }

    /// How many of some columns it has.
    fn count<'a>(&self, columns: impl IntoIterator<Item = &'a Wanted<'a>>) -> usize {
        columns
            .into_iter()
            .filter(|(column, _)| self.names.iter().any(|name| is_same_name(name, column)))
            .count()
    }

    /// The first line that has all required columns, or else the one with the most that are wanted, or else the first that is
    /// as wide as any.
    pub fn find(bytes: &[u8], wanted: &[Wanted<'_>]) -> Option<Self> {
        let after =
            |start: &usize| Some(start + line_length(&bytes[*start..])).filter(|next| *next < bytes.len());
        let mut best = None::<((usize, usize), Self)>;
        for start in std::iter::successors(Some(0), after).take(TITLE_LINES + 1) {
            for header in DELIMITERS.iter().filter_map(|delimiter| Self::at(bytes, start, *delimiter)) {
                let score =
                    (header.count(wanted), header.names.iter().filter(|name| !name.is_empty()).count());
                if best.as_ref().is_none_or(|(highest, _)| score > *highest) {
                    best = Some((score, header));
                }
            }
            if best.as_ref().is_some_and(|(_, header)| header.suffices(wanted)) {
                break;
            }
        }
        best.map(|(_, header)| header)
    }

    /// Whether it has some of the wanted columns, and all that are required.
    pub fn suffices(&self, wanted: &[Wanted<'_>]) -> bool {
        let required = || wanted.iter().filter(|(_, is_required)| *is_required);
        (wanted.is_empty() || self.count(wanted) > 0) && self.count(required()) == required().count()
    }

    /// Whether the text starts with the header's line once more.
    #[inline(always)]
    pub fn is_repeated_by(&self, text: &str) -> bool {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        text.as_bytes().first() == self.line.as_bytes().first()
            && text
                .strip_prefix(&*self.line)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['\r', '\n']))
    }

    /// Fails if it is too wide, or it is unclear which column is meant.
    pub fn check(&self, wanted: &[Wanted<'_>]) -> Result<(), String> {
        if self.names.len() > MOST_COLUMNS {
            return Err(format!("it has more than the limit of {MOST_COLUMNS} columns"));
        }
        wanted.iter().try_for_each(|(column, _)| find(&self.names, column).map(drop))
    }

    /// Settles the decimal mark, if the clear numbers in the wanted columns of some rows all have the same.
    pub fn learn_marks(&mut self, rows: &[u8], wanted: &[Wanted<'_>]) {
        let columns = Vec::from_iter(wanted.iter().filter_map(|(column, _)| find(&self.names, column).ok()?));
        let rows = String::from_utf8_lossy(rows);
        let rows = Vec::from_iter(rows.lines().filter_map(|row| self.dialect.fields(row).ok()));
        let mut shown =
            rows.iter().flat_map(|row| columns.iter().filter_map(|at| DecimalMark::shown_by(&row[*at].text)));
        if let Some(mark) = shown.next().filter(|first| shown.all(|other| other == *first)) {
            self.marks = Marks::Known(mark);
        }
    }
}
