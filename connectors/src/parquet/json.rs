//! Rows as JSON.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, MapArray, RecordBatch, StructArray};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, TimeUnit};

use crate::binary::{write_bytes, write_fixed, write_time};

/// The counts of a column of times, how many make a second, and whether they are local times.
pub(super) fn times(array: &dyn Array) -> Option<(&[i64], i64, bool)> {
    use arrow_array::types::*;
    let DataType::Timestamp(unit, zone) = array.data_type() else { return None };
    let (counts, per_second) = match unit {
        TimeUnit::Second => (array.as_primitive::<TimestampSecondType>().values(), 1),
        TimeUnit::Millisecond => (array.as_primitive::<TimestampMillisecondType>().values(), 1_000),
        TimeUnit::Microsecond => (array.as_primitive::<TimestampMicrosecondType>().values(), 1_000_000),
        TimeUnit::Nanosecond => (array.as_primitive::<TimestampNanosecondType>().values(), 1_000_000_000),
    };
    Some((counts, per_second, zone.is_none()))
}

/// Writes times and bytes as other binary formats do.
#[derive(Debug)]
struct AsOtherFormats;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        self.0(row, json);
    }
}

impl EncoderFactory for AsOtherFormats {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = if let Some((counts, per_second, is_local)) = times(array) {
            Box::new(With(move |row: usize, json: &mut _| {
                write_time(counts[row], per_second, is_local, json)
            }))
        } else if let Some(bytes) = array.as_binary_opt::<i32>() {
            Box::new(With(|row, json: &mut _| write_bytes(bytes.value(row), json)))
        } else if let Some(bytes) = array.as_fixed_size_binary_opt() {
            Box::new(With(|row, json: &mut _| write_fixed(bytes.value(row), json)))
        } else if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
            Box::new(With(|row, json: &mut _| write_float(floats.value(row), json)))
        } else if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
            Box::new(With(|row, json: &mut _| crate::value::write_f32(floats.value(row), json)))
        } else if let Some(map) = array.as_map_opt() {
            create_map_encoder(field, map, options)?
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// The library writes 1e10 and above with an exponent, so a whole number would not end in `.0` as elsewhere.
fn write_float(float: f64, json: &mut Vec<u8>) {
    serde_json::to_writer(json, &float).expect("writing to memory");
}

/// Writes a map as an object. The library does that only for keys that are strings.
fn create_map_encoder<'a>(
    field: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let (mut keys, mut values) =
        (make_encoder(field, map.keys(), options)?, make_encoder(field, map.values(), options)?);
    Ok(Box::new(With(move |row: usize, json: &mut Vec<u8>| {
        json.push(b'{');
        let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
        for entry in entries.clone() {
            json.extend((entry > entries.start).then_some(b','));
            let key_start = json.len();
            keys.encode(entry, json);
            if json.get(key_start) != Some(&b'"') {
                write_bytes(&json.split_off(key_start), json);
            }
            json.push(b':');
            if values.is_null(entry) { json.extend(b"null") } else { values.encode(entry, json) }
        }
        json.push(b'}');
    })))
}

/// Appends each value of an array, but for nulls, and calls `end` after each row.
pub(super) fn write_each(
    array: &dyn Array,
    json: &mut Vec<u8>,
    mut end: impl FnMut(&mut Vec<u8>),
) -> Result<(), ArrowError> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options =
        EncoderOptions::default().with_encoder_factory(Arc::new(AsOtherFormats)).with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    for row in 0..array.len() {
        if !encoder.is_null(row) {
            encoder.encode(row, json);
        }
        end(json);
    }
    Ok(())
}

pub(super) fn as_lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut lines = Vec::new();
    write_each(&StructArray::from(batch.clone()), &mut lines, |lines| lines.push(b'\n')).map(|()| lines)
}

/// A row, for a reject.
pub(crate) fn row_as_json(batch: &RecordBatch, row: usize) -> String {
    String::from_utf8_lossy(as_lines(&batch.slice(row, 1)).unwrap_or_default().trim_ascii_end()).into()
}
