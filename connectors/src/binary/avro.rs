//! Avro values as JSON, and container files as JSON Lines.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;

use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Reader, Schema};
use parking_lot::Mutex;
use serde::Serialize;

use super::{Lines, write_bytes, write_fixed, write_time};

/// More digits than any database gives a decimal.
const SCALE_LIMIT: usize = 20_000;

/// The schemas that have names, which others refer to.
pub(super) struct Named(HashMap<Name, Schema>);

fn plain(value: impl Serialize, json: &mut Vec<u8>) {
    serde_json::to_writer(json, &value).expect("writing to memory");
}

impl Named {
    pub fn new(resolved: &ResolvedSchema<'_>) -> Self {
        Self(resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect())
    }

    fn write_all<'a>(
        &self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = (Option<&'a String>, &'a Value, &'a Schema)>,
        json: &mut Vec<u8>,
    ) {
        json.push(brackets[0]);
        for (index, (name, value, schema)) in items.enumerate() {
            json.extend((index > 0).then_some(b','));
            if let Some(name) = name {
                plain(name, json);
                json.push(b':');
            }
            self.write_json(value, schema, json);
        }
        json.push(brackets[1]);
    }

    /// For a value that has been read by `schema`. Only that knows the scale of a decimal.
    pub fn write_json(&self, value: &Value, schema: &Schema, json: &mut Vec<u8>) {
        match (value, schema) {
            (_, Schema::Ref { name }) if let Some(schema) = self.0.get(name) => {
                self.write_json(value, schema, json)
            }
            (Value::Union(index, value), Schema::Union(union)) => {
                self.write_json(value, &union.variants()[*index as usize], json)
            }
            (Value::Array(items), Schema::Array(array)) => {
                self.write_all(b"[]", items.iter().map(|item| (None, item, &*array.items)), json)
            }
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.iter().zip(&record.fields);
                self.write_all(
                    b"{}",
                    fields.map(|((name, value), field)| (Some(name), value, &field.schema)),
                    json,
                );
            }
            (Value::Map(entries), Schema::Map(map)) => {
                // The same file must give the same text on every run.
                let sorted = BTreeMap::from_iter(entries).into_iter();
                self.write_all(b"{}", sorted.map(|(name, value)| (Some(name), value, &*map.types)), json);
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                let number = BigDecimal::new(digits.clone().into(), decimal.scale.min(SCALE_LIMIT) as i64);
                write!(json, "{}", number.normalized().to_plain_string()).expect("writing to memory");
            }
            _ => write_single(value, json),
        }
    }
}

fn write_single(value: &Value, json: &mut Vec<u8>) {
    match value {
        Value::Boolean(truth) => plain(truth, json),
        Value::Int(number) | Value::TimeMillis(number) => plain(number, json),
        Value::Long(number) | Value::TimeMicros(number) => plain(number, json),
        Value::Float(number) => crate::value::write_f32(*number, json),
        Value::Double(number) => plain(number, json),
        Value::String(text) | Value::Enum(_, text) => plain(text, json),
        Value::Bytes(bytes) => write_bytes(bytes, json),
        Value::Fixed(_, bytes) => write_fixed(bytes, json),
        Value::Date(days) => write_time(i64::from(*days) * 86_400, 1, true, json),
        Value::TimestampMillis(count) => write_time(*count, 1_000, false, json),
        Value::TimestampMicros(count) => write_time(*count, 1_000_000, false, json),
        Value::TimestampNanos(count) => write_time(*count, 1_000_000_000, false, json),
        Value::LocalTimestampMillis(count) => write_time(*count, 1_000, true, json),
        Value::LocalTimestampMicros(count) => write_time(*count, 1_000_000, true, json),
        Value::LocalTimestampNanos(count) => write_time(*count, 1_000_000_000, true, json),
        Value::BigDecimal(number) => write!(json, "{number}").expect("writing to memory"),
        Value::Uuid(id) => plain(id.to_string(), json),
        Value::Duration(duration) => plain(<[u8; 12]>::from(*duration), json),
        _ => plain((), json),
    }
}

/// The last bytes that have passed, and whether they were the very last.
#[derive(Clone, Copy, Default)]
struct End {
    tail: [u8; 16],
    is_reached: bool,
}

struct Watched<R>(R, Arc<Mutex<End>>);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, mut end) = (self.0.read(buffer), self.1.lock());
        // A decompressor's complaint is the same to the library as a clean end.
        let count = read.map_err(|error| {
            end.is_reached = error.kind() == ErrorKind::UnexpectedEof;
            io::Error::other(error)
        })?;
        let new = count.min(end.tail.len());
        end.tail.rotate_left(new);
        end.tail[16 - new..].copy_from_slice(&buffer[count - new..count]);
        end.is_reached = count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

pub(crate) fn container_as_lines(bytes: impl Read + Send) -> io::Result<impl Read + Send> {
    let end = Arc::<Mutex<End>>::default();
    let failed = |end: &Mutex<End>, error: apache_avro::Error| match end.lock().is_reached {
        true => io::Error::new(ErrorKind::UnexpectedEof, "an Avro block is incomplete"),
        false => io::Error::other(format!("it is damaged, or unusual Avro: {:.300}", error.to_string())),
    };
    let mut reader =
        Reader::new(Watched(BufReader::new(bytes), Arc::clone(&end))).map_err(|it| failed(&end, it))?;
    let (marker, schema) = (end.lock().tail, reader.writer_schema().clone());
    let named = Named::new(&ResolvedSchema::try_from(&schema).map_err(|it| failed(&end, it))?);
    Ok(Lines::new(move |json: &mut Vec<u8>| {
        // The library also stops at an empty block, and within the count of a block.
        loop {
            let next = reader.next().transpose().map_err(|it| failed(&end, it))?;
            match (next, *end.lock()) {
                (Some(record), _) => return Ok(true).inspect(|_| named.write_json(&record, &schema, json)),
                (None, End { is_reached: true, tail }) if tail == marker => return Ok(false),
                (None, End { is_reached: true, .. }) => return Err(ErrorKind::UnexpectedEof.into()),
                (None, _) => {}
            }
        }
    }))
}
