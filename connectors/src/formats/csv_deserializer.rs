//! Reads a row of CSV into any serde type.
//!
//! The `csv` crate's deserializer knows neither decimal commas nor placeholders, and passes decimals through `f64`.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::csv::is_null;
use super::csv_dialect::{Field, Notation};
use crate::Value;
use crate::decimal::{DecimalText, exceeds_float_precision, is_decimal_visitor};
use crate::numerals::Marks;
use crate::placeholders::is_placeholder_number;

/// Why a row does not fit a type.
#[derive(Debug)]
pub(super) enum RowError {
    /// With the index of the column, if the error is about one.
    Invalid(Option<usize>, String),
    MissingField(&'static str),
    /// An optional number or boolean is a placeholder, so the row must be read again without it.
    Placeholder(usize),
}

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(_, message) => f.write_str(message),
            Self::MissingField(field) => write!(f, "missing field `{field}`"),
            Self::Placeholder(_) => f.write_str("it is a placeholder for a missing value"),
        }
    }
}

impl std::error::Error for RowError {}

impl de::Error for RowError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Invalid(None, message.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::MissingField(field)
    }
}

type Result<T> = std::result::Result<T, RowError>;

/// Reads `fields`, whose columns are called `names`. A struct takes them by name, and a tuple or a list in order.
pub(super) fn read_row<T: DeserializeOwned>(
    names: &[String],
    mut fields: Vec<Field<'_>>,
    marks: Marks,
) -> Result<T> {
    for field in
        fields.iter_mut().filter(|field| field.notation == Notation::Plain && is_null(&field.text, true))
    {
        field.text = "".into();
    }
    let read = |fields: &[Field<'_>], has_long_numbers_as_text| {
        T::deserialize(&mut RowReader {
            names,
            fields,
            marks,
            next_index: 0,
            optional_index: None,
            has_long_numbers_as_text,
        })
    };
    loop {
        match read(&fields, false) {
            Err(RowError::Placeholder(index)) => fields[index].text = "".into(),
            // serde buffers the values of flattened and tagged types, and would round a decimal among them.
            Err(error) if fields.iter().any(|field| exceeds_float_precision(&field.text)) => {
                return read(&fields, true).map_err(|_| error);
            }
            result => return result,
        }
    }
}

struct RowReader<'a> {
    names: &'a [String],
    fields: &'a [Field<'a>],
    marks: Marks,
    next_index: usize,
    /// The last field that was read as an `Option`.
    optional_index: Option<usize>,
    has_long_numbers_as_text: bool,
}

impl<'a> RowReader<'a> {
    fn take_value(&mut self) -> Result<Value<'a>> {
        let field =
            self.fields.get(self.next_index).ok_or_else(|| RowError::custom("it has too few fields"))?;
        self.next_index += 1;
        Ok(field.to_value(self.marks))
    }

    fn take_text(&mut self) -> Result<&'a str> {
        let text = self.take_value()?.text();
        text.map(Option::unwrap_or_default)
            .map_err(|expected| RowError::custom(format_args!("it is not {expected}")))
    }

    /// Takes a number or a boolean as it is written.
    fn take_scalar(&mut self) -> Result<&'a str> {
        let (index, text) = (self.next_index, self.take_text()?);
        let is_missing =
            self.optional_index == Some(index) && (is_null(text, false) || is_placeholder_number(text));
        if is_missing { Err(RowError::Placeholder(index)) } else { Ok(text) }
    }

    /// Takes a number, and converts it to plain notation.
    fn take_number(&mut self) -> Result<Cow<'a, str>> {
        let text = self.take_scalar()?;
        self.marks.plain(text).map_err(|_| {
            RowError::custom(format_args!("{text:?} may be thousands or a fraction; name the decimal mark"))
        })
    }

    fn visit_integer<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let text = self.take_number()?;
        if let Ok(integer) = text.parse() {
            return visitor.visit_u64(integer);
        }
        let integer = match text.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok(),
            None => DecimalText::parse(&text)
                .and_then(|number| number.scaled(0))
                .filter(|(_, is_exact)| *is_exact)
                .map(|(integer, _)| integer),
        };
        match integer {
            Some(integer) if let Ok(integer) = integer.try_into() => visitor.visit_i64(integer),
            Some(integer) if let Ok(integer) = integer.try_into() => visitor.visit_u64(integer),
            Some(integer) => visitor.visit_i128(integer),
            None => visitor.visit_u128(text.parse().map_err(|_| create_mismatch(&text, "a whole number"))?),
        }
    }

    /// Reads one value, and adds its column to an error.
    fn read_column<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let index = self.next_index;
        seed.deserialize(self).map_err(|error| match error {
            RowError::Invalid(None, message) => RowError::Invalid(Some(index), message),
            other => other,
        })
    }
}

fn create_mismatch(text: &str, expected: &str) -> RowError {
    RowError::custom(format_args!("it is {}, not {expected}", Value::of_text(text)))
}

macro_rules! forward_to {
    ($($target:ident: $($method:ident($($argument:ty),*)),*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for &mut RowReader<'_> {
    type Error = RowError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if is_decimal_visitor::<V>() {
            return visitor.visit_str(&self.take_number()?);
        }
        let text = self.take_text()?;
        match text {
            _ if let Ok(boolean) = text.parse() => visitor.visit_bool(boolean),
            _ if let Ok(integer) = text.parse() => visitor.visit_u64(integer),
            _ if let Ok(integer) = text.parse() => visitor.visit_i64(integer),
            _ if self.has_long_numbers_as_text && exceeds_float_precision(text) => visitor.visit_str(text),
            _ if let Ok(integer) = text.parse() => visitor.visit_u128(integer),
            _ if let Ok(integer) = text.parse() => visitor.visit_i128(integer),
            _ if let Ok(float) = text.parse() => visitor.visit_f64(float),
            _ => visitor.visit_str(text),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.take_number()?;
        let boolean = Value::of_text(&text).boolean().ok().flatten();
        visitor.visit_bool(boolean.ok_or_else(|| create_mismatch(&text, "true or false"))?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.take_number()?;
        visitor.visit_f32(text.parse().map_err(|_| create_mismatch(&text, "a number"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.take_number()?;
        visitor.visit_f64(text.parse().map_err(|_| create_mismatch(&text, "a number"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.take_text()?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bytes(self.take_text()?.as_bytes())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.fields.get(self.next_index).is_none_or(|field| field.text.is_empty()) {
            self.next_index += 1;
            return visitor.visit_none();
        }
        self.optional_index = Some(self.next_index);
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.next_index += 1;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(StrDeserializer::new(self.take_text()?))
    }

    forward_to! {
        visit_integer: deserialize_i8(), deserialize_i16(), deserialize_i32(), deserialize_i64(), deserialize_i128(),
            deserialize_u8(), deserialize_u16(), deserialize_u32(), deserialize_u64(), deserialize_u128();
        deserialize_str: deserialize_string(), deserialize_char(), deserialize_identifier();
        deserialize_bytes: deserialize_byte_buf();
        deserialize_unit: deserialize_unit_struct(&str), deserialize_ignored_any();
        deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(&str, usize);
        deserialize_map: deserialize_struct(&str, &[&str]);
    }
}

impl<'de> de::SeqAccess<'de> for RowReader<'_> {
    type Error = RowError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        (self.next_index < self.fields.len()).then(|| self.read_column(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for RowReader<'_> {
    type Error = RowError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.names.get(self.next_index).map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.read_column(seed)
    }
}
