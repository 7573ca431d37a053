//! Picks a schema's columns from a batch of rows.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StringViewArray};
use arrow_schema::{ArrowError, DataType, Fields};
use tidewheel_dataflow::push_in_place;
use tidewheel_dataflow::source::{Decoded, Parsed};

use super::json::{times, write_each};
use super::partition::{ReadsParquet, decode_as_json};
use crate::formats::names::{Slots, find};
use crate::value::Kind;
use crate::{Columns, Schema, Value};

/// The path and type of each column, and of each that is within a struct.
fn list_columns(fields: &Fields) -> Vec<(String, &DataType)> {
    let columns = fields.iter().flat_map(|field| match field.data_type() {
        DataType::Struct(inner) => list_columns(inner)
            .into_iter()
            .map(|(path, data_type)| (format!("{}.{path}", field.name()), data_type))
            .collect(),
        data_type => vec![(field.name().clone(), data_type)],
    });
    columns.collect()
}

fn columns_of(fields: &Fields) -> Vec<String> {
    list_columns(fields).into_iter().map(|(path, _)| path).collect()
}

/// The paths of the maps that some field is read from.
fn find_read_maps(fields: &Fields, slots: &Slots<'_>) -> Vec<String> {
    let maps =
        list_columns(fields).into_iter().filter(|(_, data_type)| matches!(data_type, DataType::Map(..)));
    maps.map(|(path, _)| path).filter(|path| slots.leads_into(path)).collect()
}

/// The arrays of [`columns_of`], each null wherever its struct is.
fn flatten(arrays: &[ArrayRef], all: &mut Vec<ArrayRef>) -> Result<(), ArrowError> {
    for array in arrays {
        match array.as_struct_opt() {
            Some(outer) => flatten(&outer.flatten().1, all)?,
            None => all.push(array.clone()),
        }
    }
    Ok(())
}

/// The values of so many rows are gathered at a time, a column after the other.
const BLOCK_ROWS: usize = 64;

enum Cells<'a> {
    Texts(&'a StringViewArray),
    Flags(&'a BooleanArray),
    /// With room for the digits of a block.
    Wholes(Cow<'a, [i64]>, Kind, Vec<itoa::Buffer>),
    /// Of any other type: all values after each other, and where each ends.
    Written(String, Vec<usize>, Kind),
}

impl<'a> Cells<'a> {
    fn of(array: &'a dyn Array) -> Result<Self, ArrowError> {
        let wholes = |numbers, kind| Self::Wholes(numbers, kind, vec![itoa::Buffer::new(); BLOCK_ROWS]);
        Ok(if let Some(texts) = array.as_string_view_opt() {
            Self::Texts(texts)
        } else if let Some(flags) = array.as_boolean_opt() {
            Self::Flags(flags)
        } else if let Some(numbers) = array.as_primitive_opt::<Int64Type>() {
            wholes(numbers.values()[..].into(), Kind::Number)
        } else if let Some((counts, per_second, is_local)) = times(array) {
            let millis = counts.iter().map(|count| match per_second {
                1 => count.saturating_mul(1000),
                _ => count.div_euclid(per_second / 1000),
            });
            wholes(millis.collect(), if is_local { Kind::LocalMillis } else { Kind::Millis })
        } else {
            Self::written(array)?
        })
    }

    fn written(array: &dyn Array) -> Result<Self, ArrowError> {
        let (mut text, mut ends) =
            (Vec::with_capacity(16 * array.len()), Vec::with_capacity(array.len() + 1));
        let kind = match array.data_type() {
            kind if kind.is_numeric() => Kind::Number,
            kind if kind.is_nested() => Kind::Nested,
            _ => Kind::Text,
        };
        ends.push(0);
        write_each(array, &mut text, |text| {
            let start = ends[ends.len() - 1];
            if text.get(start) == Some(&b'"') {
                let unquoted: String = serde_json::from_slice(&text[start..]).unwrap_or_default();
                text.splice(start.., unquoted.bytes());
            } else if text[start..] == *b"null" {
                // To pandas, a NaN is a null.
                text.truncate(start);
            }
            ends.push(text.len());
        })?;
        Ok(Self::Written(String::from_utf8(text).expect("JSON is text"), ends, kind))
    }

    /// Gives each of some rows its value, which is of no meaning if that is null.
    #[inline(never)]
    fn fill<'v, 'b: 'v>(&'b mut self, rows: impl Iterator<Item = (usize, &'v mut Value<'b>)>) {
        match self {
            Self::Texts(texts) => rows.for_each(|(row, value)| value.text = texts.value(row)),
            Self::Flags(flags) => rows.for_each(|(row, value)| {
                *value = Value { text: ["false", "true"][usize::from(flags.value(row))], kind: Kind::Bool };
            }),
            Self::Wholes(numbers, kind, digits) => {
                rows.zip(digits).for_each(|((row, value), digits)| {
                    *value = Value { text: digits.format(numbers[row]), kind: *kind }
                });
            }
            Self::Written(text, ends, kind) => {
                rows.for_each(|(row, value)| {
                    *value = Value { text: &text[ends[row]..ends[row + 1]], kind: *kind }
                });
            }
        }
    }
}

impl<S: Schema> ReadsParquet for Columns<S> {
    fn wanted(&self, fields: &Fields) -> Result<Vec<String>, String> {
        let (names, mut paths) = (columns_of(fields), find_read_maps(fields, &self.slots()));
        self.found.has_map_keys.store(!paths.is_empty(), Ordering::Relaxed);
        self.note(names.iter().filter(|name| !paths.contains(name)).map(String::as_str), 0);
        for column in self.schema.columns().iter().flatten() {
            paths.extend(find(&names, column)?.map(|index| names[index].clone()));
        }
        Ok(paths)
    }

    fn decode_batch(&self, batch: &RecordBatch) -> Result<Decoded<S::Record>, ArrowError> {
        // The keys of a map vary from row to row, as those of JSON do.
        if self.found.has_map_keys.load(Ordering::Relaxed) {
            return decode_as_json(self, batch);
        }
        let (mut slots, mut arrays, rows) = (self.slots(), Vec::new(), batch.num_rows());
        flatten(batch.columns(), &mut arrays)?;
        let columns = slots.of_table(&columns_of(batch.schema_ref().fields())).into_iter().zip(&arrays);
        let read = columns.filter(|(slot, array)| *slot != slots.unread() && array.null_count() < rows);
        let read = read.map(|(slot, array)| Ok((slot, array.nulls(), Cells::of(array)?)));
        let (mut columns, mut records) =
            (read.collect::<Result<Vec<_>, ArrowError>>()?, Vec::with_capacity(rows));
        let width = slots.unread().max(1);
        for first in (0..rows).step_by(BLOCK_ROWS) {
            let mut block = vec![Value::ABSENT; width * BLOCK_ROWS.min(rows - first)];
            for (slot, nulls, cells) in &mut columns {
                cells.fill((first..).zip(block.chunks_exact_mut(width).map(|values| &mut values[*slot])));
                if let Some(nulls) = nulls {
                    let rows = (first..).zip(block.chunks_exact_mut(width));
                    rows.filter(|(row, _)| nulls.is_null(*row))
                        .for_each(|(_, values)| values[*slot].text = "");
                }
            }
            for (row, values) in (first as u32..).zip(block.chunks_exact_mut(width)) {
                push_in_place(
                    &mut records,
                    #[inline(always)]
                    || Parsed {
                        position: row + 1,
                        extent: row..row + 1,
                        record: self.schema.record(slots.fields(values)),
                    },
                );
            }
        }
        self.note([].into_iter(), rows);
        Ok(Decoded { records, positions: rows as u32, watermark: None })
    }
}
