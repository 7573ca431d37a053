//! The encoding of values that cross between processes, or are stored.
//!
//! It takes any serde type that JSON takes, flattened and tagged ones too, and tells `Some(None)`
//! from `None`. Each value starts with a tag byte. The names of fields and variants are kept once, in
//! a table beside the values, so a stored type may later gain a field with a default.
//!
//! Checkpoints hold it, so it must not change within a version of their format.

mod decoder;
mod encoder;
mod field_check;
mod names;
mod round_trip;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
pub(crate) use field_check::FieldCheck;
pub(crate) use names::{Names, Naming};
pub(crate) use round_trip::check_round_trip;

use crate::{Error, Result};

mod tag {
    /// Plus how many little-endian bytes follow, up to eight.
    pub const NATURAL: u8 = 0;
    /// The same, for the complement of a negative number.
    pub const NEGATIVE: u8 = 9;
    pub const U128: u8 = 18;
    pub const I128: u8 = 19;
    pub const F32: u8 = 20;
    pub const F64: u8 = 21;
    pub const FALSE: u8 = 22;
    pub const TRUE: u8 = 23;
    pub const NONE: u8 = 24;
    pub const SOME: u8 = 25;
    pub const UNIT: u8 = 26;
    /// These four are followed by a 32-bit length.
    pub const STRING: u8 = 27;
    pub const BYTES: u8 = 28;
    pub const SEQUENCE: u8 = 29;
    pub const MAP: u8 = 30;
    /// These three are followed by a 16-bit place in the table of names.
    pub const STRUCT: u8 = 31;
    pub const UNIT_VARIANT: u8 = 32;
    pub const VARIANT: u8 = 33;
    /// These three hold a length below `SHORT` in their low bits.
    pub const SHORT_STRING: u8 = 64;
    pub const SHORT_BYTES: u8 = 128;
    pub const SHORT_SEQUENCE: u8 = 192;
    pub const SHORT: usize = 64;
}

/// The name of a newtype whose contents are told that this format is not for people to read.
/// All other values are told that it is, since serde's flattened and tagged types assume so.
pub(crate) const COMPACT: &str = "tidewheel::compact";

/// Why a value could not be encoded or decoded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[expect(clippy::box_collection, reason = "keeps results in registers")]
pub(crate) struct Fault(Box<String>);

impl Fault {
    pub fn about<T: ?Sized>(self) -> Error {
        Error::Encoding { of: std::any::type_name::<T>(), cause: *self.0 }
    }
}

impl ser::Error for Fault {
    #[cold]
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(Box::new(cause.to_string()))
    }
}

impl de::Error for Fault {
    #[cold]
    fn custom<T: fmt::Display>(cause: T) -> Self {
        ser::Error::custom(cause)
    }

    #[cold]
    fn missing_field(field: &'static str) -> Self {
        ser::Error::custom(format_args!(
            "it has no field `{field}`. If that field is new, give it `#[serde(default)]`; if it was renamed, \
             give it `#[serde(alias = \"OLD_NAME\")]`"
        ))
    }
}

/// A value and its table of names, as bytes.
pub fn to_bytes<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let (mut bytes, mut naming) = (Vec::new(), Naming::default());
    Encoder::new(&mut bytes, &mut naming).put(value)?;
    naming.append_to(&mut bytes);
    Ok(bytes)
}

/// Reads what [`to_bytes`] wrote.
///
/// ```
/// use tidewheel::wire::{from_bytes, to_bytes};
///
/// assert_eq!(from_bytes::<(u8, Option<()>)>(&to_bytes(&(7, Some(())))?)?, (7, Some(())));
/// # Ok::<(), tidewheel::Error>(())
/// ```
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (values, names) = Names::split_off(bytes)?;
    Decoder::new(values, &names).take()
}

/// A value that is in this encoding when timely sends it. Its own cannot read back every serde type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Packed<T>(pub T);

impl<T: Serialize> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&to_bytes(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_bytes(&serde_bytes::ByteBuf::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
