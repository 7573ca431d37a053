//! A schema's columns from CSV.

use memchr::{memchr_iter, memmem};

use super::csv_dialect::{Notation, mark_invalid_bytes, meant_by};
use super::names::Slots;
use super::{Header, Records};
use crate::is_same_name;
use crate::value::Kind;
use crate::{Schema, Value};

/// What databases write for a null. In a required field, the word can only be meant as text.
pub(super) fn is_null(bare_field: &str, is_required: bool) -> bool {
    bare_field == r"\N" || !is_required && matches!(bare_field, "NULL" | "null")
}

/// Decodes the rows of one chunk.
pub(super) struct TableDecoder<'a, S> {
    header: &'a Header,
    schema: &'a S,
    slots: Slots<'a>,
    slot_of_column: Vec<usize>,
}

impl<'a, S: Schema> TableDecoder<'a, S> {
    pub fn new(header: &'a Header, mut slots: Slots<'a>, schema: &'a S) -> Self {
        Self { header, schema, slot_of_column: slots.of_table(&header.names), slots }
    }

    /// Decodes whole records, or a single one that is not UTF-8.
    pub fn decode(&self, text: Result<&str, &[u8]>, records: &mut Records<S::Record>) {
        match text {
            Ok(text) => self.decode_text(text, records),
            Err(bytes) => self.decode_record(&mark_invalid_bytes(bytes), bytes, records),
        }
    }

    fn is_null(&self, slot: usize, field: &str) -> bool {
        is_null(field, slot < self.slots.unread() && self.schema.is_required(slot))
    }

    fn decode_text(&self, text: &str, records: &mut Records<S::Record>) {
        let (Self { header, schema, slots, slot_of_column }, &Header { dialect, marks, .. }) =
            (self, self.header);
        let has_nulls = [r"\N", "NULL", "null"]
            .iter()
            .any(|word| memmem::find(text.as_bytes(), word.as_bytes()).is_some());
        let is_escape = |at: usize| meant_by(text.as_bytes().get(at + 1)).is_some();
        let needs_unescaping =
            dialect.is_padded || dialect.has_tabs() && memchr_iter(b'\\', text.as_bytes()).any(is_escape);
        let (mut start, mut plain) = (0, slots.blank());
        while start < text.len() {
            if slots.has_fallbacks() {
                slots.clear(&mut plain);
            }
            if !header.is_repeated_by(&text[start..])
                && !needs_unescaping
                && let Some(end) = dialect.scan_plain((text, start), (slot_of_column, marks), &mut plain)
            {
                for (slot, value) in
                    plain.iter_mut().enumerate().take(if has_nulls { slots.unread() } else { 0 })
                {
                    if self.is_null(slot, value.text) && matches!(value.kind, Kind::Cell(_)) {
                        value.text = "";
                    }
                }
                records.push_line(
                    end - start,
                    #[inline(always)]
                    || {
                        schema
                            .record(slots.fields(&mut plain))
                            .inspect_err(|_| self.detect_other_header(&text[start..end]))
                    },
                );
                start = end;
                continue;
            }
            let record = &text[start..start + dialect.record_length(&text.as_bytes()[start..])];
            start += record.len();
            self.decode_record(record, record.as_bytes(), records);
        }
    }

    /// Decodes any one `record`, which is `bytes` in the file.
    fn decode_record(&self, record: &str, bytes: &[u8], records: &mut Records<S::Record>) {
        if self.header.is_repeated_by(record) || self.header.dialect.is_blank(record) {
            records.skip_lines(bytes);
            return;
        }
        let decoded = self.header.dialect.fields(record).and_then(|fields| {
            let mut values: Vec<Value<'_>> = self.slots.blank();
            for (slot, field) in self.slot_of_column.iter().zip(&fields) {
                if *slot != self.slots.unread()
                    && !(field.notation == Notation::Plain && self.is_null(*slot, &field.text))
                {
                    values[*slot] = field.to_value(self.header.marks);
                }
            }
            self.schema.record(self.slots.fields(&mut values))
        });
        records.push_lines(bytes, decoded.inspect_err(|_| self.detect_other_header(record)));
    }

    /// Tests whether an invalid `record` is the header of a concatenated file with other columns.
    #[cold]
    fn detect_other_header(&self, record: &str) {
        let Header { names, dialect, conflict, .. } = self.header;
        let cells = Vec::from_iter(dialect.split(record).take(2 * names.len()).map(|field| field.text));
        let columns =
            self.schema.columns().iter().enumerate().filter(|(field, _)| self.schema.is_required(*field));
        let mut required = columns.filter_map(|(_, column)| column.as_deref()).peekable();
        let is_header = required.peek().is_some()
            && required.all(|column| cells.iter().any(|cell| is_same_name(cell, column)));
        if is_header
            && !(cells.len() == names.len()
                && cells.iter().zip(names).all(|(cell, name)| is_same_name(cell, name)))
        {
            let line = record.trim_end();
            conflict.get_or_init(|| format!("it has a second header with other columns, {line:.200?}; give its parts as separate files"));
        }
    }
}
