//! Works out the columns that hold some lines of JSON.

use std::borrow::Cow;
use std::{fmt, io};

use arrow_schema::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidewheel_dataflow::{Error, EventTime};

/// A map with ever new keys is no table.
const MOST_MEMBERS: usize = 2_000;

/// Ends the fraction of a decimal, and never that of a float, which is written in its shortest form.
const DECIMAL_SUFFIX: &str = "00";
/// The digits of the largest 64-bit integer.
const MAX_INTEGER_DIGITS: usize = 20;

/// Marks decimals, which serialize as raw numbers.
struct DecimalMarker;

impl serde_json::ser::Formatter for DecimalMarker {
    fn write_raw_fragment<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        match fragment.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.')) {
            true => {
                write!(writer, "{fragment}{}{DECIMAL_SUFFIX}", if fragment.contains('.') { "" } else { "." })
            }
            false => writer.write_all(fragment.as_bytes()),
        }
    }
}

/// A record as JSON in which a [`Shape`] tells decimals from floats.
pub(super) fn to_marked_json<T: Serialize>(record: &T) -> Result<String, Error> {
    let mut json = Vec::new();
    record
        .serialize(&mut serde_json::Serializer::with_formatter(&mut json, DecimalMarker))
        .map_err(|cause| Error::connector(format!("a result cannot be written as Parquet: {cause}")))?;
    Ok(String::from_utf8(json).expect("JSON is text"))
}

/// What all values in one place have in common.
#[derive(Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Null,
    Flag,
    /// Whether one is negative, and whether one is beyond 63 bits.
    Whole(bool, bool),
    Fraction,
    /// The largest numbers of digits before and after the point.
    Decimal {
        whole_digits: usize,
        scale: usize,
    },
    Time,
    Text,
    List(Box<Shape>),
    Members(Vec<(String, Shape)>),
}

impl Shape {
    fn meet<E: de::Error>(&mut self, other: Self) -> Result<(), E> {
        use Shape::*;
        *self = match (std::mem::take(self), other) {
            (Null, other) => other,
            (List(items), List(_)) => List(items),
            (Members(members), Members(_)) => Members(members),
            (Whole(negative, large), Whole(other, too)) => Whole(negative | other, large | too),
            (Decimal { whole_digits, scale }, Decimal { whole_digits: other_digits, scale: other_scale }) => {
                Decimal { whole_digits: whole_digits.max(other_digits), scale: scale.max(other_scale) }
            }
            (Decimal { whole_digits, scale }, Whole(..)) | (Whole(..), Decimal { whole_digits, scale }) => {
                Decimal { whole_digits: whole_digits.max(MAX_INTEGER_DIGITS), scale }
            }
            (Whole(..) | Fraction, Whole(..) | Fraction) => Fraction,
            (own, other) if own == other => own,
            (Time | Text, Time | Text) => Text,
            _ => return Err(E::custom("its values are of different kinds, as those of an enum may be")),
        };
        Ok(())
    }

    /// The shape of a marked decimal, or of an integer beyond 64 bits.
    fn of_decimal(json: &str) -> Option<Self> {
        let digits = json.strip_prefix('-').unwrap_or(json);
        if !digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
            return None;
        }
        let (whole, fraction) = match digits.split_once('.') {
            Some((whole, fraction)) => (whole, fraction.strip_suffix(DECIMAL_SUFFIX)?),
            None if json.parse::<i64>().is_ok() || json.parse::<u64>().is_ok() => return None,
            None => (digits, ""),
        };
        Some(Self::Decimal { whole_digits: whole.trim_start_matches('0').len(), scale: fraction.len() })
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Flag => DataType::Boolean,
            Self::Whole(_, false) => DataType::Int64,
            Self::Whole(false, true) => DataType::UInt64,
            Self::Whole(true, true) => DataType::Decimal128(20, 0),
            Self::Fraction => DataType::Float64,
            Self::Decimal { whole_digits, scale }
                if whole_digits + scale <= DECIMAL128_MAX_PRECISION.into() =>
            {
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale as i8)
            }
            Self::Decimal { scale, .. } => DataType::Decimal256(DECIMAL256_MAX_PRECISION, *scale as i8),
            Self::Time => DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into())),
            Self::Null | Self::Text => DataType::Utf8,
            Self::List(items) => DataType::new_list(items.data_type(), true),
            Self::Members(_) => DataType::Struct(self.fields()),
        }
    }

    /// Its members. Parquet has no group without any.
    pub fn fields(&self) -> Fields {
        match self {
            Self::Members(members) if !members.is_empty() => {
                members.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
            }
            _ => vec![Field::new("empty", DataType::Utf8, true)].into(),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Shape {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let json = <&RawValue>::deserialize(value)?;
        match Shape::of_decimal(json.get()) {
            Some(shape) => self.meet(shape),
            None => json.deserialize_any(self).map_err(de::Error::custom),
        }
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for &mut Shape {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.meet(Shape::Flag)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.meet(Shape::Whole(number < 0, false))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.meet(Shape::Whole(false, i64::try_from(number).is_err()))
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.meet(Shape::Fraction)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let time = || text.parse::<jiff::Timestamp>().map(EventTime::from);
        let is_time = *self != Shape::Text
            && text.starts_with(char::is_numeric)
            && time().is_ok_and(|time| time.to_string() == text);
        self.meet(if is_time { Shape::Time } else { Shape::Text })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        self.meet(Shape::List(Box::default()))?;
        let Shape::List(items) = self else { unreachable!("it has met one") };
        while values.next_element_seed(&mut **items)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        self.meet(Shape::Members(Vec::new()))?;
        let Shape::Members(members) = self else { unreachable!("it has met some") };
        while let Some(Name(name)) = values.next_key()? {
            let at = members.iter().position(|(known, _)| *known == name).unwrap_or(members.len());
            if at == MOST_MEMBERS {
                return Err(de::Error::custom(format!("it has more than {MOST_MEMBERS} different keys")));
            }
            members.extend((at == members.len()).then(|| (name.to_string(), Shape::Null)));
            values
                .next_value_seed(&mut members[at].1)
                .map_err(|problem| de::Error::custom(format!("{name}: {problem}")))?;
        }
        Ok(())
    }
}
