//! Turns the body of a request into JSON Lines.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;
use tidewheel_connectors::{Messages, convert_to_json_lines};

/// The most records in a request. It bounds the answer, which lists each reject.
pub const MOST_RECORDS: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Unusable {
    TooMany,
    Malformed(String),
}

/// A record a line, from one record, an array or JSON Lines.
pub fn lines(body: &[u8]) -> Result<Cow<'_, [u8]>, Unusable> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    let lines = if body.starts_with(b"[") {
        let (mut records, mut parser) = (Messages::default(), serde_json::Deserializer::from_slice(body));
        match parser.deserialize_seq(Elements(&mut records)).and_then(|count| parser.end().map(|()| count)) {
            Ok(count) if count > MOST_RECORDS => return Err(Unusable::TooMany),
            Ok(_) => records.as_json_lines().into_owned().into(),
            Err(_) if let Some(lines) = convert_to_json_lines(body) => lines.into(),
            Err(error) => {
                return Err(Unusable::Malformed(format!(
                    "the body starts as a JSON array, but is none: {error}"
                )));
            }
        }
    } else {
        convert_to_json_lines(body).map_or(Cow::Borrowed(body), Cow::Owned)
    };
    let line_count = memchr::memchr_iter(b'\n', lines.trim_ascii_end()).count() + 1;
    if line_count > MOST_RECORDS { Err(Unusable::TooMany) } else { Ok(lines) }
}

/// Counts the elements of an array, and keeps those within the limit.
struct Elements<'a>(&'a mut Messages);

impl<'body> Visitor<'body> for Elements<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'body>>(self, mut elements: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while let Some(element) = elements.next_element::<&RawValue>()? {
            count += 1;
            if count <= MOST_RECORDS {
                self.0.push(element.get().as_bytes());
            }
        }
        Ok(count)
    }
}
