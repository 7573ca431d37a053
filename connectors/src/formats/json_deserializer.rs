//! Reads ordinary JSON into any serde type, faster than serde_json does.
//!
//! It keeps no position for errors, validates no UTF-8, and finds the end of a string with SIMD. It
//! gives up on whatever is short, unusual or wrong, and serde_json has the last word on that line. So it has
//! to be right only about the lines that it accepts.

use std::any::type_name;
use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, StringDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

use super::json_structure::is_deeper_than;
use super::window::{WIDTH, Window, find_special, look};
use crate::decimal::{MOST_DIGITS, digits, exceeds_float_precision, is_decimal_visitor};

/// Lower than serde_json's limit, so that it decides on anything deeper.
const DEPTH_LIMIT: u8 = 64;

#[inline]
pub(super) fn read<T: DeserializeOwned>(text: &str) -> Option<T> {
    read_with(text, false)
}

/// As [`read`], but a type that asks for any value gets a long number as text. serde buffers the values of
/// flattened and tagged types that way, and would round a decimal among them.
#[cold]
pub(super) fn read_with_long_numbers_as_text<T: DeserializeOwned>(text: &str) -> Option<T> {
    read_with(text, true)
}

#[inline]
fn read_with<T: DeserializeOwned>(text: &str, has_long_numbers_as_text: bool) -> Option<T> {
    if text.len() < WIDTH {
        return None;
    }
    let mut reader = Reader { text, at: 0, depth: 0, has_long_numbers_as_text };
    let value = T::deserialize(&mut reader).ok()?;
    (reader.peek() == 0 && reader.at == text.len()).then_some(value)
}

#[derive(Debug)]
struct GaveUp;

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("left to serde_json")
    }
}

impl std::error::Error for GaveUp {}

impl de::Error for GaveUp {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

type Read<T> = Result<T, GaveUp>;
type Fallback<'a> = serde_json::Deserializer<serde_json::de::StrRead<'a>>;

struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: u8,
    has_long_numbers_as_text: bool,
}

impl<'a> Reader<'a> {
    /// The next byte that is not a space, or zero at the end.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        if let Some(byte @ b'!'..) = self.text.as_bytes().get(self.at) {
            return *byte;
        }
        std::hint::cold_path();
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, expected: &str) -> Read<()> {
        let is_next = |reader: &Self| reader.text.as_bytes()[reader.at..].starts_with(expected.as_bytes());
        if !is_next(self) {
            std::hint::cold_path();
            if self.peek() == 0 || !is_next(self) {
                return Err(GaveUp);
            }
        }
        self.at += expected.len();
        Ok(())
    }

    /// The string that starts here, if it has no escapes.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let end = find_special(bytes, start)?;
        bytes.get(end).filter(|byte| **byte == b'"')?;
        self.at = end + 1;
        self.text.get(start..end)
    }

    /// The number that starts with the digit here, if it is a few digits and nothing else.
    #[inline(always)]
    fn plain_number(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let count = |start| Some(look(bytes, start, Window::digits)?.trailing_ones() as usize);
        let length = match count(self.at)? {
            WIDTH => Some(WIDTH + count(self.at + WIDTH)?).filter(|length| *length <= MOST_DIGITS)?,
            length => length,
        };
        let number = self.text.get(self.at..self.at + length)?;
        let is_plain = (!number.starts_with('0') || length == 1)
            && !matches!(bytes.get(self.at + length), Some(b'.' | b'e' | b'E'));
        is_plain.then_some(number).inspect(|_| self.at += length)
    }

    #[inline(never)]
    fn skip_any(&mut self) -> Read<()> {
        // Only serde_json can skip a value that cannot be read.
        let (start, depth) = (self.at, self.depth);
        if self.deserialize_any(IgnoredAny).is_err() {
            (self.at, self.depth) = (start, depth);
            Some(self.take_value()?)
                .filter(|value| !is_deeper_than(usize::from(DEPTH_LIMIT - depth), value))
                .ok_or(GaveUp)?;
        }
        Ok(())
    }

    /// The text of the value that starts here.
    fn take_value(&mut self) -> Read<&'a str> {
        let rest = &self.text[self.at..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next().ok_or(GaveUp)?.map_err(|_| GaveUp)?;
        self.at += values.byte_offset();
        Ok(&rest[..values.byte_offset()])
    }

    /// Reads a number that is not plain digits.
    #[inline(never)]
    fn read_number<V: Visitor<'a>>(&mut self, visitor: V) -> Read<V::Value> {
        let number = self.take_value()?;
        let is_buffered = || {
            type_name::<V>().contains("ContentVisitor")
                && number.parse::<i64>().is_err()
                && number.parse::<u64>().is_err()
        };
        if is_decimal_visitor::<V>()
            || self.has_long_numbers_as_text && is_buffered() && exceeds_float_precision(number)
        {
            return visitor.visit_borrowed_str(number);
        }
        serde_json::Deserializer::from_str(number).deserialize_any(visitor).map_err(|_| GaveUp)
    }

    #[cold]
    fn read_escaped_key<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(StringDeserializer::new(
            serde_json::from_str(self.take_value()?).map_err(|_| GaveUp)?,
        ))
    }

    /// Has serde_json read the value that starts here.
    #[inline(never)]
    fn delegate<R>(&mut self, read: impl FnOnce(&mut Fallback<'a>) -> serde_json::Result<R>) -> Read<R> {
        let mut fallback = serde_json::Deserializer::from_str(self.take_value()?);
        read(&mut fallback).and_then(|value| fallback.end().map(|()| value)).map_err(|_| GaveUp)
    }

    #[inline(always)]
    fn nested<R>(&mut self, close: &str, read: impl FnOnce(Items<'_, 'a>) -> Read<R>) -> Read<R> {
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if self.depth > DEPTH_LIMIT {
            return Err(GaveUp);
        }
        let value = read(Items { reader: self, is_first: true })?;
        self.depth -= 1;
        self.take(close).map(|()| value)
    }
}

/// Methods that read a value as `deserialize_any` does if it starts as their type does.
macro_rules! if_it_starts_with {
    ($($start:pat => $($method:ident($($argument:ty),*)),*;)*) => {$($(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, $(_: $argument,)* visitor: V) -> Read<V::Value> {
            if matches!(self.peek(), $start) { self.deserialize_any(visitor) } else { Err(GaveUp) }
        }
    )*)*};
}

macro_rules! delegated {
    ($($method:ident),*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
            self.delegate(|fallback| fallback.$method(visitor))
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Reader<'a> {
    type Error = GaveUp;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.peek() {
            b'"' if let Some(text) = self.plain_string() => visitor.visit_borrowed_str(text),
            b'0'..=b'9' if let Some(number) = self.plain_number() => {
                visitor.visit_u64(digits(number).ok_or(GaveUp)? as u64)
            }
            b'-' | b'0'..=b'9' => self.read_number(visitor),
            b'{' => self.nested("}", |members| visitor.visit_map(members)),
            b'[' => self.nested("]", |items| visitor.visit_seq(items)),
            b't' => self.take("true").and_then(|()| visitor.visit_bool(true)),
            b'f' => self.take("false").and_then(|()| visitor.visit_bool(false)),
            b'n' => self.take("null").and_then(|()| visitor.visit_unit()),
            _ => self.delegate(|fallback| fallback.deserialize_any(visitor)),
        }
    }

    if_it_starts_with! {
        b'"' => deserialize_str(), deserialize_string(), deserialize_char(), deserialize_identifier();
        b'-' | b'0'..=b'9' => deserialize_u8(), deserialize_u16(), deserialize_u32(), deserialize_u64(),
            deserialize_i8(), deserialize_i16(), deserialize_i32(), deserialize_i64(), deserialize_f64();
        b't' | b'f' => deserialize_bool();
        b'n' => deserialize_unit(), deserialize_unit_struct(&'static str);
        b'[' => deserialize_seq(), deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize);
        b'{' => deserialize_map(), deserialize_struct(&'static str, &'static [&'static str]);
    }

    delegated!(deserialize_f32, deserialize_i128, deserialize_u128, deserialize_bytes, deserialize_byte_buf);

    #[inline(always)]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.peek() {
            b'"' if self.plain_string().is_some() => {}
            b'0'..=b'9' if self.plain_number().is_some() => {}
            _ => self.skip_any()?,
        }
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        if self.peek() == b'n' {
            self.take("null").and_then(|()| visitor.visit_none())
        } else {
            visitor.visit_some(self)
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Read<V::Value> {
        // serde_json has private names of this kind for its raw values.
        if name.starts_with('$') { Err(GaveUp) } else { visitor.visit_newtype_struct(self) }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Read<V::Value> {
        match self.peek() {
            b'"' => visitor.visit_enum(BorrowedStrDeserializer::new(self.plain_string().ok_or(GaveUp)?)),
            b'{' => {
                self.nested("}", |member| visitor.visit_enum(de::value::MapAccessDeserializer::new(member)))
            }
            _ => Err(GaveUp),
        }
    }
}

/// The items of an array, or the members of an object.
struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    is_first: bool,
}

impl Items<'_, '_> {
    #[inline(always)]
    fn has_next(&mut self, close: u8) -> Read<bool> {
        match (self.reader.peek(), std::mem::take(&mut self.is_first)) {
            (next, _) if next == close => Ok(false),
            (_, true) => Ok(true),
            _ => self.reader.take(",").map(|()| true),
        }
    }
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = GaveUp;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.has_next(b']')?.then(|| seed.deserialize(&mut *self.reader)).transpose()
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = GaveUp;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if !self.is_first && self.reader.text.as_bytes()[self.reader.at..].starts_with(b",\"") {
            self.reader.at += 1;
        } else if !self.has_next(b'}')? {
            return Ok(None);
        } else if self.reader.peek() != b'"' {
            return Err(GaveUp);
        }
        match self.reader.plain_string() {
            Some(name) => seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some),
            None => self.reader.read_escaped_key(seed).map(Some),
        }
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<S::Value> {
        self.reader.take(":")?;
        seed.deserialize(&mut *self.reader)
    }
}
