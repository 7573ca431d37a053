//! Binary formats, whose records are read as the JSON that they stand for.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(feature = "registry")]
mod registry;

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use tidewheel_dataflow::Result;

use crate::files::RECORD_LIMIT;

#[cfg(feature = "avro")]
pub(crate) use avro::container_as_lines;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
#[cfg(feature = "registry")]
pub use registry::SchemaRegistry;

const MADE_BYTES: usize = 64 << 10;

/// How messages are written, if not as text.
pub trait Encoding: Send + Sync + 'static {
    /// Appends a message as one line of JSON, without a line end, or says why it is invalid. The outer error ends the run.
    fn to_json(&self, message: &[u8], json: &mut Vec<u8>) -> Result<Result<(), String>>;

    /// Whether the number or boolean at `path` reads as zero or false when it was never set.
    fn has_implicit_zero(&self, _path: &str) -> bool {
        false
    }
}

/// Reads the lines that a function appends, one on each call, until it says that there was none.
pub(crate) struct Lines<F> {
    next: F,
    made: io::Cursor<Vec<u8>>,
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Lines<F> {
    pub fn new(next: F) -> Self {
        Self { next, made: Default::default() }
    }
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Read for Lines<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.made.position() == self.made.get_ref().len() as u64 {
            self.made.set_position(0);
            let lines = self.made.get_mut();
            lines.clear();
            while lines.len() < MADE_BYTES && (self.next)(lines)? {
                lines.push(b'\n');
            }
        }
        self.made.read(buffer)
    }
}

/// Reads messages that each come after their length, as a varint.
pub(crate) fn delimited_as_lines(reader: impl Read + Send, encoding: Arc<dyn Encoding>) -> impl Read + Send {
    let (mut reader, mut message, mut count) = (io::BufReader::new(reader), Vec::new(), 0_u64);
    Lines::new(move |json: &mut Vec<u8>| {
        count += 1;
        let wrong = |problem| {
            io::Error::other(format!(
                "its message {count} {problem}; is it a file of length-delimited messages of this type?"
            ))
        };
        if reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (mut length, mut byte) = (0, [0]);
        for shift in (0..).step_by(7) {
            reader.read_exact(&mut byte)?;
            length |= usize::from(byte[0] & 0x7f) << shift;
            if length > RECORD_LIMIT || shift > 21 {
                return Err(wrong(format!("is longer than the limit of {} MiB", RECORD_LIMIT >> 20)));
            } else if byte[0] < 0x80 {
                break;
            }
        }
        message.resize(length, 0);
        reader.read_exact(&mut message)?;
        encoding
            .to_json(&message, json)
            .map_err(io::Error::other)?
            .map_err(|problem| wrong(format!("is invalid: {problem}")))?;
        Ok(true)
    })
}

/// A time as a JSON string in RFC 3339, or without an offset if it is a local one. One beyond the years of that is a number.
pub(crate) fn write_time(count: i64, per_second: i64, is_local: bool, json: &mut Vec<u8>) {
    let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    match Timestamp::new(count.div_euclid(per_second), nanos as i32) {
        Ok(time) if is_local => write!(json, "\"{}\"", Offset::UTC.to_datetime(time)),
        Ok(time) => write!(json, "\"{time}\""),
        Err(_) => write!(json, "{}", if count < 0 { i64::MIN } else { i64::MAX }),
    }
    .expect("writing to memory");
}

/// Bytes as a JSON string: their text if they are UTF-8, or else their hexadecimal digits.
pub(crate) fn write_bytes(bytes: &[u8], json: &mut Vec<u8>) {
    let hexadecimal = |_| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into();
    let text: std::borrow::Cow<'_, str> = str::from_utf8(bytes).map_or_else(hexadecimal, Into::into);
    serde_json::to_writer(json, &text).expect("writing to memory");
}

/// As [`write_bytes`], for a column of one length. Its text is padded with zeros, and 16 other bytes are a UUID.
pub(crate) fn write_fixed(bytes: &[u8], json: &mut Vec<u8>) {
    let text = str::from_utf8(bytes)
        .ok()
        .map(|text| text.trim_end_matches('\0'))
        .filter(|text| !text.contains('\0'));
    match (text, bytes.try_into().map(u128::from_be_bytes)) {
        (Some(text), _) => write_bytes(text.as_bytes(), json),
        (None, Ok(uuid)) => {
            let digits = format!("{uuid:032x}");
            write_bytes(
                [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-").as_bytes(),
                json,
            );
        }
        (None, Err(_)) => write_bytes(bytes, json),
    }
}
