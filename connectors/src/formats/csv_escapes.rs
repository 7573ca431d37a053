//! CSV records in which a backslash escapes a quote or a delimiter, as Spark and MySQL write them.
//!
//! A backslash is an ordinary character in RFC 4180, and no file says which it means. So each record is
//! read in the way that gives it one field per column. If both do, the shorter record wins, and then RFC 4180.

use std::ops::Range;

use super::csv_dialect::{Dialect, Extent, Field, Notation, mark_invalid_bytes};

impl Dialect {
    /// Chooses between the `standard` extent of the first record in `bytes` and the one with escapes.
    #[inline(never)]
    pub(super) fn choose_extent(self, bytes: &[u8], more_to_come: bool, standard: Extent) -> Extent {
        let is_valid =
            |length: usize| self.split(&mark_invalid_bytes(&bytes[..length])).count() == self.column_count;
        match (standard, self.scan_with_escapes(bytes, more_to_come, |_, _| ())) {
            (_, None) => standard,
            (Extent::Record(length), Some(Extent::Record(other))) if other <= length => Extent::Record(other),
            (Extent::Record(length), _) if is_valid(length) => standard,
            (_, Some(escaped)) => escaped,
        }
    }

    /// The fields of `record`, if it has one per column when backslashes are escapes.
    pub(super) fn split_with_escapes(self, record: &str) -> Option<Vec<Field<'_>>> {
        let mut fields = Vec::with_capacity(self.column_count);
        let add_field = |range, notation| {
            fields.push(Field { text: self.unescape(&record[range], notation).into(), notation })
        };
        let extent = self.scan_with_escapes(record.as_bytes(), false, add_field)?;
        matches!(extent, Extent::Record(length) if length == record.len()).then_some(fields)
    }

    fn unescape(self, field: &str, notation: Notation) -> String {
        let (mut text, mut characters) = (String::with_capacity(field.len()), field.chars().peekable());
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| match character {
                '\\' => ['\\', '"', char::from(self.delimiter)].contains(next),
                '"' => *next == '"' && notation == Notation::Quoted,
                _ => false,
            });
            text.push(escaped.unwrap_or(character));
        }
        text
    }

    /// Calls `add_field` for each field of the first record. Returns `None` if that record is malformed, or does
    /// not have one field per column.
    fn scan_with_escapes(
        self,
        bytes: &[u8],
        more_to_come: bool,
        mut add_field: impl FnMut(Range<usize>, Notation),
    ) -> Option<Extent> {
        let mut offset = 0;
        for columns_left in (0..self.column_count).rev() {
            offset += bytes[offset..].iter().take_while(|byte| self.is_padded && **byte == b' ').count();
            let is_quoted = bytes.get(offset) == Some(&b'"');
            let start = offset + usize::from(is_quoted);
            offset = start + self.measure_field(&bytes[start..], is_quoted);
            if is_quoted && offset == bytes.len() {
                return more_to_come.then_some(Extent::Unknown);
            }
            add_field(start..offset, if is_quoted { Notation::Quoted } else { Notation::Plain });
            offset += usize::from(is_quoted);
            match (&bytes[offset..], columns_left) {
                ([] | [b'\r'], _) if more_to_come => return Some(Extent::Unknown),
                ([] | [b'\r'], 0) => return Some(Extent::Record(bytes.len())),
                ([b'\n', ..], 0) => return Some(Extent::Record(offset + 1)),
                ([b'\r', b'\n', ..], 0) => return Some(Extent::Record(offset + 2)),
                ([next, ..], 1..) if *next == self.delimiter => offset += 1,
                _ => return None,
            }
        }
        None
    }

    /// The length of the field that `bytes` starts with, up to its closing quote or its end.
    fn measure_field(self, bytes: &[u8], is_quoted: bool) -> usize {
        let mut length = 0;
        loop {
            length += match &bytes[length..] {
                [] => return length,
                [b'\\', next, ..] if [b'\\', b'"', self.delimiter].contains(next) => 2,
                [b'"', b'"', ..] if is_quoted => 2,
                [b'"', ..] if is_quoted => return length,
                [b'\n', ..] | [b'\r', b'\n', ..] if !is_quoted => return length,
                [byte, ..] if *byte == self.delimiter && !is_quoted => return length,
                _ => 1,
            };
        }
    }
}
