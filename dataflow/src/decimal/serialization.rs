//! Decimals in serde, whose data model has no exact number.
//!
//! A decimal is a string, but for `serde_json`'s text serializer and deserializer, which can pass a number
//! through as raw text. Those are recognized by their type names; if that fails, nothing is rounded either.

use std::any::type_name;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use super::{Decimal, MAX_DIGITS, power_of_ten};

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            self.split_at_point().serialize(serializer)
        } else if type_name::<S>().starts_with("&mut serde_json::ser::Serializer") {
            RawValue::from_string(self.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
        } else {
            serializer.collect_str(self)
        }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            let (whole, fraction) = <(i128, i128)>::deserialize(deserializer)?;
            Self::from_wide(power_of_ten(MAX_DIGITS) * whole + fraction, MAX_DIGITS)
                .ok_or_else(|| de::Error::custom(super::ParseDecimalError::TooManyDigits))
        } else if type_name::<D>().starts_with("&mut serde_json::de::Deserializer") {
            de::Visitor::visit_str(
                DecimalVisitor,
                Box::<RawValue>::deserialize(deserializer)?.get().trim_matches('"'),
            )
        } else {
            deserializer.deserialize_any(DecimalVisitor)
        }
    }
}

/// The connectors' decoders give a visitor of this name the text of a number.
struct DecimalVisitor;

impl de::Visitor<'_> for DecimalVisitor {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        text.trim().parse().map_err(|cause| E::custom(format_args!("cannot read {text:.80}: {cause}")))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Decimal, E> {
        Ok(integer.into())
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Decimal, E> {
        Ok(integer.into())
    }

    fn visit_i128<E: de::Error>(self, integer: i128) -> Result<Decimal, E> {
        self.visit_str(&integer.to_string())
    }

    fn visit_u128<E: de::Error>(self, integer: u128) -> Result<Decimal, E> {
        self.visit_str(&integer.to_string())
    }

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Decimal, E> {
        // Any decimal of up to 15 digits prints as it was written; a longer one may have been rounded.
        let decimal = self.visit_str(&float.to_string())?;
        match decimal.coefficient.unsigned_abs() < 10_u128.pow(f64::DIGITS) {
            true => Ok(decimal),
            false => Err(E::custom(format_args!(
                "{float} has been through floating point, and may have lost digits"
            ))),
        }
    }
}
