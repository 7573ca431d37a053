//! One encoding of any serde value, for telling values apart and putting them in order.
//!
//! It spares users' types the need for `Eq`, `Ord` and `Hash`, which floats lack. The bytes order
//! as a derived `Ord` would, and no encoding is a prefix of another of the same type. Keys are
//! routed by a hash of them, so the encoding must never change.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, ser};

/// The bytes that stand for `value`.
pub fn bytes<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    write(value, &mut bytes);
    bytes
}

/// Orders any two values of a type.
pub fn compare<T: Serialize + ?Sized>(a: &T, b: &T) -> Ordering {
    thread_local! {
        static SCRATCH: Cell<Vec<u8>> = Cell::default();
    }
    let mut both = SCRATCH.take();
    write(a, &mut both);
    let middle = both.len();
    write(b, &mut both);
    let order = both[..middle].cmp(&both[middle..]);
    both.clear();
    SCRATCH.set(both);
    order
}

/// Where an encoding goes.
pub(crate) trait Destination {
    fn put(&mut self, bytes: &[u8]);

    /// A string ends in two zeros; a zero within it is followed by a one.
    #[inline]
    fn put_string(&mut self, mut string: &[u8]) {
        while let Some(zero) = memchr::memchr(0, string) {
            self.put(&string[..=zero]);
            self.put(MORE);
            string = &string[zero + 1..];
        }
        self.put(string);
        self.put(&[0, 0]);
    }
}

impl Destination for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

#[inline]
pub(crate) fn write<T: Serialize + ?Sized>(value: &T, destination: &mut impl Destination) {
    if let Err(Refused(cause)) = value.serialize(&mut Encoder(destination)) {
        panic!("a value of type {} cannot be serialized: {cause}", std::any::type_name::<T>());
    }
}

/// The value's own `Serialize` failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

impl ser::Error for Refused {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}

type Done = Result<(), Refused>;

struct Encoder<'a, D>(&'a mut D);

impl<D: Destination> Encoder<'_, D> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Done {
        self.0.put(bytes);
        Ok(())
    }

    #[inline]
    fn after(&mut self, bytes: &[u8]) -> Result<&mut Self, Refused> {
        self.0.put(bytes);
        Ok(self)
    }
}

const MORE: &[u8] = &[1];
const END: &[u8] = &[0];

macro_rules! numbers {
    ($($method:ident($value:ident: $type:ty) => $ordered:expr;)*) => {$(
        #[inline]
        fn $method(self, $value: $type) -> Done {
            self.put(&$ordered.to_be_bytes())
        }
    )*};
}

impl<'e, 'd, D: Destination> ser::Serializer for &'e mut Encoder<'d, D> {
    type Ok = ();
    type Error = Refused;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = SortedMap<'e, 'd, D>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_bool(value: bool) => u8::from(value);
        serialize_char(value: char) => u32::from(value);
        serialize_u8(value: u8) => value;
        serialize_u16(value: u16) => value;
        serialize_u32(value: u32) => value;
        serialize_u64(value: u64) => value;
        serialize_u128(value: u128) => value;
        serialize_i8(value: i8) => value ^ i8::MIN;
        serialize_i16(value: i16) => value ^ i16::MIN;
        serialize_i32(value: i32) => value ^ i32::MIN;
        serialize_i64(value: i64) => value ^ i64::MIN;
        serialize_i128(value: i128) => value ^ i128::MIN;
        serialize_f64(value: f64) => value.to_bits() ^ if value.is_sign_negative() { u64::MAX } else { 1 << 63 };
    }

    fn serialize_f32(self, value: f32) -> Done {
        self.serialize_f64(value.into())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Done {
        self.serialize_bytes(value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.0.put_string(value);
        Ok(())
    }

    fn serialize_none(self) -> Done {
        self.put(END)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self.after(MORE)?)
    }

    fn serialize_unit(self) -> Done {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, variant: u32, _: &str) -> Done {
        self.serialize_u32(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        variant: u32,
        _: &str,
        value: &T,
    ) -> Done {
        value.serialize(self.after(&variant.to_be_bytes())?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Refused> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Refused> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Refused> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, variant: u32, _: &str, _: usize) -> Result<Self, Refused> {
        self.0.put(&variant.to_be_bytes());
        Ok(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Refused> {
        Ok(SortedMap { encoder: self, entries: Vec::new() })
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Refused> {
        Ok(self)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        variant: u32,
        _: &str,
        len: usize,
    ) -> Result<Self, Refused> {
        self.serialize_tuple_variant(name, variant, "", len)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Puts a map's entries in order, since two equal hash maps need not agree on one.
struct SortedMap<'e, 'd, D> {
    encoder: &'e mut Encoder<'d, D>,
    entries: Vec<Vec<u8>>,
}

impl<D: Destination> ser::SerializeMap for SortedMap<'_, '_, D> {
    type Ok = ();
    type Error = Refused;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        self.entries.push(MORE.to_vec());
        self.serialize_value(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.entries.last_mut().map_or(Ok(()), |entry| value.serialize(&mut Encoder(entry)))
    }

    fn end(mut self) -> Done {
        self.entries.sort_unstable();
        self.entries.iter().try_for_each(|entry| self.encoder.put(entry))?;
        self.encoder.put(END)
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ty)?), before $before:expr, end $end:expr, { $($more:item)* };)*) => {$(
        impl<D: Destination> ser::$trait for &mut Encoder<'_, D> {
            type Ok = ();
            type Error = Refused;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                $before.into_iter().for_each(|marker: &[u8]| self.0.put(marker));
                value.serialize(&mut **self)
            }

            fn end(self) -> Done {
                $end.map_or(Ok(()), |marker: &[u8]| self.put(marker))
            }

            $($more)*
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(), before Some(MORE), end Some(END), {};
    SerializeTuple::serialize_element(), before None, end None, {};
    SerializeTupleStruct::serialize_field(), before None, end None, {};
    SerializeTupleVariant::serialize_field(), before None, end None, {};
    SerializeStruct::serialize_field(&str), before Some(MORE), end None, {
        fn skip_field(&mut self, _: &str) -> Done {
            self.put(END)
        }
    };
    SerializeStructVariant::serialize_field(&str), before Some(MORE), end None, {
        fn skip_field(&mut self, _: &str) -> Done {
            self.put(END)
        }
    };
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[derive(Debug, PartialEq, PartialOrd, Serialize)]
    enum Sample {
        Unit,
        Pair(i8, f64),
        Named {
            #[serde(skip_serializing_if = "Option::is_none")]
            first: Option<u8>,
            rest: Vec<String>,
        },
    }

    #[test]
    fn equal_hash_maps_are_the_same() {
        let map = || (0..50).map(|key| (key, key)).collect::<std::collections::HashMap<_, _>>();
        assert_eq!(bytes(&map()), bytes(&map()));
    }

    #[test]
    fn values_order_as_they_would_by_a_derived_order() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut sample = || {
            let (number, texts) = (rng.random_range(-2..3), ["", "\0", "a", "a\0", "a\x01", "ab"]);
            let rest =
                (0..rng.random_range(0..3)).map(|_| texts.choose(&mut rng).unwrap().to_string()).collect();
            match rng.random_range(0..4) {
                0 => Sample::Unit,
                1 => Sample::Pair(number, f64::from(rng.random_range(-3..3)) / 2.0),
                _ => Sample::Named { first: number.try_into().ok(), rest },
            }
        };
        for _ in 0..20_000 {
            let (a, b) = ((sample(), sample()), (sample(), sample()));
            assert_eq!(Some(compare(&a, &b)), a.partial_cmp(&b), "{a:?} {b:?}");
        }
    }
}
