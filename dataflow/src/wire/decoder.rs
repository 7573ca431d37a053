//! Reads values. Each method that names a type tries that type's tags first.

use serde::Serialize;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::names::Path;
use super::{Fault, FieldCheck, Names, tag};

pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
    names: &'a Names,
    /// Set when a type takes fields in a way that lets it discard some.
    may_have_skipped_fields: bool,
}

#[cold]
pub(super) fn damaged() -> Fault {
    Fault::custom("its bytes are damaged")
}

impl<'a> Decoder<'a> {
    pub fn new(rest: &'a [u8], names: &'a Names) -> Self {
        Self { rest, names, may_have_skipped_fields: false }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline(always)]
    pub fn take<T: DeserializeOwned>(&mut self) -> crate::Result<T> {
        T::deserialize(self).map_err(Fault::about::<T>)
    }

    /// As [`Decoder::take`], for a value that another version of `T` may have written.
    #[inline(always)]
    pub fn take_stored<T: Serialize + DeserializeOwned>(
        &mut self,
        check: Option<&FieldCheck>,
    ) -> crate::Result<T> {
        let start = self.rest;
        let value = self.take()?;
        if std::mem::take(&mut self.may_have_skipped_fields)
            && let Some(check) = check
        {
            check.check_fields(&start[..start.len() - self.rest.len()], self.names, &value)?;
        }
        Ok(value)
    }

    /// A number, with nothing that would keep it from a register.
    #[inline(always)]
    pub fn take_natural(&mut self) -> Result<u64, Fault> {
        let length = self.among(tag::NATURAL, 9).ok_or_else(damaged)?;
        self.integer(length)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let array;
        (array, self.rest) = self.rest.split_first_chunk().ok_or_else(damaged)?;
        Ok(*array)
    }

    #[inline(always)]
    fn slice(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..length).ok_or_else(damaged)
    }

    /// Takes the next tag if it is one of the `count` from `first` on, and says which.
    #[inline(always)]
    fn among(&mut self, first: u8, count: usize) -> Option<usize> {
        let (tag, rest) = self.rest.split_first()?;
        let which = Some(usize::from(tag.wrapping_sub(first))).filter(|which| *which < count)?;
        self.rest = rest;
        Some(which)
    }

    #[inline(always)]
    fn is_at(&mut self, tag: u8) -> bool {
        self.among(tag, 1).is_some()
    }

    #[inline(always)]
    fn integer(&mut self, length: usize) -> Result<u64, Fault> {
        match self.rest.first_chunk() {
            Some(word) => {
                self.rest = &self.rest[length..];
                Ok(u64::from_le_bytes(*word) & ((1_u128 << (8 * length)) - 1) as u64)
            }
            None => Ok(self.slice(length)?.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte))),
        }
    }

    #[inline(always)]
    fn length(&mut self) -> Result<usize, Fault> {
        self.array().map(|length| u32::from_le_bytes(length) as usize)
    }

    #[inline(always)]
    fn path(&mut self) -> Result<&'a Path, Fault> {
        self.names.get(u16::from_le_bytes(self.array()?)).ok_or_else(damaged)
    }

    #[inline(always)]
    fn name(&mut self) -> Result<&'a str, Fault> {
        self.path()?.names.first().map(Box::as_ref).ok_or_else(damaged)
    }

    #[inline(always)]
    fn string<V: Visitor<'a>>(&mut self, length: usize, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_borrowed_str(str::from_utf8(self.slice(length)?).map_err(Fault::custom)?)
    }

    #[cold]
    #[inline(never)]
    fn any_in_a_box<V: Visitor<'a>>(&mut self, visitor: V) -> Result<Box<V::Value>, Fault> {
        self.deserialize_any(visitor).map(Box::new)
    }

    fn sequence<V: Visitor<'a>>(&mut self, left: usize, visitor: V) -> Result<V::Value, Fault> {
        let mut items = Items { decoder: self, left };
        let value = visitor.visit_seq(&mut items)?;
        if items.left == 0 { Ok(value) } else { Err(Fault::invalid_length(left, &"fewer items")) }
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
            match self.among(tag::NATURAL, 9) {
                Some(length) => visitor.visit_u64(self.integer(length)?),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Decoder<'a> {
    type Error = Fault;

    #[inline(never)]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        let [tag] = self.array()?;
        let short = usize::from(tag) % tag::SHORT;
        match tag {
            tag::NATURAL..tag::NEGATIVE => visitor.visit_u64(self.integer(short)?),
            tag::NEGATIVE..tag::U128 => {
                visitor.visit_i64(!self.integer((tag - tag::NEGATIVE).into())? as i64)
            }
            tag::U128 => visitor.visit_u128(u128::from_le_bytes(self.array()?)),
            tag::I128 => visitor.visit_i128(i128::from_le_bytes(self.array()?)),
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.array()?)),
            tag::FALSE | tag::TRUE => visitor.visit_bool(tag == tag::TRUE),
            tag::NONE => visitor.visit_none(),
            tag::SOME => visitor.visit_some(self),
            tag::UNIT => visitor.visit_unit(),
            tag::STRING | tag::SHORT_STRING..tag::SHORT_BYTES => {
                let length = if tag == tag::STRING { self.length()? } else { short };
                self.string(length, visitor)
            }
            tag::BYTES | tag::SHORT_BYTES..tag::SHORT_SEQUENCE => {
                let length = if tag == tag::BYTES { self.length()? } else { short };
                visitor.visit_borrowed_bytes(self.slice(length)?)
            }
            tag::SEQUENCE | tag::SHORT_SEQUENCE.. => {
                let length = if tag == tag::SEQUENCE { self.length()? } else { short };
                self.sequence(length, visitor)
            }
            tag::MAP => {
                self.may_have_skipped_fields = true;
                visitor.visit_map(Items { left: self.length()?, decoder: self })
            }
            // As in JSON, a variant is its name, or a map from its name to its contents.
            tag::UNIT_VARIANT => visitor.visit_str(self.name()?),
            tag::STRUCT | tag::VARIANT => {
                self.may_have_skipped_fields = true;
                visitor.visit_map(Named { names: &self.path()?.names, decoder: self })
            }
            _ => Err(damaged()),
        }
    }

    integers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        if let Some(length) = self.among(tag::SHORT_BYTES, tag::SHORT) {
            visitor.visit_borrowed_bytes(self.slice(length)?)
        } else if let Some(length) = self.among(tag::SHORT_STRING, tag::SHORT) {
            self.string(length, visitor)
        } else {
            self.deserialize_any(visitor)
        }
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        let length = match self.among(tag::SHORT_BYTES, tag::SHORT) {
            Some(length) => length,
            None if self.is_at(tag::BYTES) => self.length()?,
            // By way of a box, so that the usual value can stay in registers.
            None => return self.any_in_a_box(visitor).map(|value| *value),
        };
        visitor.visit_borrowed_bytes(self.slice(length)?)
    }

    /// A value that was stored before its type became an `Option` is `Some`.
    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.among(tag::NONE, 2) {
            Some(0) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'a>>(self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        match len < tag::SHORT && self.is_at(tag::SHORT_SEQUENCE + len as u8) {
            true => visitor.visit_seq(Items { decoder: self, left: len }),
            false => self.deserialize_any(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'a>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let start = self.rest;
        if self.is_at(tag::STRUCT) && self.path()?.is(fields) {
            return visitor.visit_seq(Items { decoder: self, left: fields.len() });
        }
        self.rest = start;
        // A derived visitor reports each field that it discards, through `deserialize_ignored_any`.
        match self.is_at(tag::STRUCT) {
            true => visitor.visit_map(Named { names: &self.path()?.names, decoder: self }),
            false => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.is_at(tag::MAP) {
            true => visitor.visit_map(Items { left: self.length()?, decoder: self }),
            false => self.deserialize_any(visitor),
        }
    }

    /// A struct with a flattened field reads its keys this way.
    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.may_have_skipped_fields = true;
        self.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.may_have_skipped_fields = true;
        self.deserialize_any(visitor)
    }

    #[inline(always)]
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        match self.among(tag::UNIT_VARIANT, 2) {
            Some(0) => visitor.visit_enum(StrDeserializer::new(self.name()?)),
            Some(_) => visitor.visit_enum(self),
            None => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool f32 f64 char byte_buf unit unit_struct seq
    }
}

struct Items<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    left: usize,
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'a>>(&mut self) -> Result<Option<T>, Fault> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        T::deserialize(&mut *self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(&mut *self.decoder)
    }
}

struct Named<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    names: &'a [Box<str>],
}

impl<'a> de::MapAccess<'a> for Named<'_, 'a> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        self.names.split_off_first().map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(&mut *self.decoder)
    }
}

impl<'a> de::EnumAccess<'a> for &mut Decoder<'a> {
    type Error = Fault;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((seed.deserialize(StrDeserializer::<Fault>::new(self.name()?))?, self))
    }
}

impl<'a> de::VariantAccess<'a> for &mut Decoder<'a> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        de::Deserialize::deserialize(self)
    }

    #[inline(always)]
    fn newtype_variant<T: de::Deserialize<'a>>(self) -> Result<T, Fault> {
        T::deserialize(self)
    }

    #[inline(always)]
    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_struct("", fields, visitor)
    }
}
