//! Writes values.

use serde::ser::Error as _;
use serde::{Serialize, ser};

use super::{COMPACT, Fault, Naming, tag};

type Done = Result<(), Fault>;

pub(crate) struct Encoder<'a, const IS_READABLE: bool = true> {
    bytes: &'a mut Vec<u8>,
    naming: &'a mut Naming,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a mut Vec<u8>, naming: &'a mut Naming) -> Self {
        Self { bytes, naming }
    }

    #[inline(always)]
    pub fn put<T: Serialize + ?Sized>(self, value: &T) -> crate::Result<()> {
        value.serialize(self).map_err(Fault::about::<T>)
    }
}

impl<'a, const R: bool> Encoder<'a, R> {
    #[inline(always)]
    fn again(&mut self) -> Encoder<'_, R> {
        Encoder { bytes: self.bytes, naming: self.naming }
    }

    #[inline(always)]
    fn tagged(self, tag: u8, bytes: &[u8]) -> Done {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes all eight bytes and takes the high zeros back, which needs no branch.
    #[inline(always)]
    fn integer(self, first_tag: u8, bits: u64) -> Done {
        let (length, start) = ((71 - bits.leading_zeros()) / 8, self.bytes.len());
        let mut all = [first_tag + length as u8; 9];
        all[1..].copy_from_slice(&bits.to_le_bytes());
        self.bytes.extend_from_slice(&all);
        self.bytes.truncate(start + 1 + length as usize);
        Ok(())
    }

    #[inline(always)]
    fn string(mut self, (short, long): (u8, u8), bytes: &[u8]) -> Done {
        if let Some((low, high)) = crate::text::words(bytes) {
            // A copy of a fixed length is not a call.
            let end = self.bytes.len() + 1 + bytes.len();
            let all = (u128::from(high) << 64 | u128::from(low)) << 8 | u128::from(short + bytes.len() as u8);
            self.bytes.extend_from_slice(&all.to_le_bytes());
            self.bytes.truncate(end);
            return Ok(());
        } else if bytes.len() < tag::SHORT {
            return self.tagged(short + bytes.len() as u8, bytes);
        }
        self.again().tagged(long, &u32::try_from(bytes.len()).map_err(Fault::custom)?.to_le_bytes())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline(always)]
    fn variant(self, tag: u8, index: u32, name: &'static str) -> Self {
        let [low, high] = self.naming.child(Naming::root(name, index as usize), name).to_le_bytes();
        self.bytes.extend_from_slice(&[tag, low, high]);
        self
    }

    #[inline(always)]
    fn counted(self, tag: u8) -> Counted<'a, R> {
        self.bytes.extend_from_slice(&[tag, 0, 0, 0, 0]);
        Counted { start: self.bytes.len(), encoder: self, count: 0 }
    }
}

/// Whether a type that serde iterates over is known to keep its order. Sets and heaps do not.
#[cold]
fn is_list(type_name: &str) -> bool {
    let path = type_name.trim_start_matches('&').split('<').next().unwrap_or_default();
    path.starts_with('[') || ["::Vec", "::VecDeque", "::LinkedList"].iter().any(|name| path.ends_with(name))
}

macro_rules! widened {
    ($($method:ident($type:ty) => $wide:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> Done {
            self.$wide(value.into())
        }
    )*};
}

impl<'a, const R: bool> ser::Serializer for Encoder<'a, R> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Counted<'a, R>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Counted<'a, R>;
    type SerializeStruct = Fields<'a, R>;
    type SerializeStructVariant = Fields<'a, R>;

    widened! {
        serialize_u8(u8) => serialize_u64;
        serialize_u16(u16) => serialize_u64;
        serialize_u32(u32) => serialize_u64;
        serialize_i8(i8) => serialize_i64;
        serialize_i16(i16) => serialize_i64;
        serialize_i32(i32) => serialize_i64;
    }

    #[inline(always)]
    fn serialize_u64(self, value: u64) -> Done {
        self.integer(tag::NATURAL, value)
    }

    #[inline(always)]
    fn serialize_i64(self, value: i64) -> Done {
        self.integer(if value < 0 { tag::NEGATIVE } else { tag::NATURAL }, (value ^ (value >> 63)) as u64)
    }

    fn serialize_u128(self, value: u128) -> Done {
        match value.try_into() {
            Ok(narrow) => self.serialize_u64(narrow),
            Err(_) => self.tagged(tag::U128, &value.to_le_bytes()),
        }
    }

    fn serialize_i128(self, value: i128) -> Done {
        match value.try_into() {
            Ok(narrow) => self.serialize_i64(narrow),
            Err(_) => self.tagged(tag::I128, &value.to_le_bytes()),
        }
    }

    #[inline(always)]
    fn serialize_bool(self, value: bool) -> Done {
        self.tagged(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_f32(self, value: f32) -> Done {
        self.tagged(tag::F32, &value.to_le_bytes())
    }

    #[inline(always)]
    fn serialize_f64(self, value: f64) -> Done {
        self.tagged(tag::F64, &value.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> Done {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Done {
        self.string((tag::SHORT_STRING, tag::STRING), value.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.string((tag::SHORT_BYTES, tag::BYTES), value)
    }

    #[inline(always)]
    fn serialize_none(self) -> Done {
        self.tagged(tag::NONE, &[])
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.bytes.push(tag::SOME);
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_unit(self) -> Done {
        self.tagged(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.serialize_unit()
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: &str, index: u32, name: &'static str) -> Done {
        self.variant(tag::UNIT_VARIANT, index, name);
        Ok(())
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Done {
        match name {
            COMPACT => value.serialize(Encoder::<false> { bytes: self.bytes, naming: self.naming }),
            _ => value.serialize(self),
        }
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        name: &'static str,
        value: &T,
    ) -> Done {
        value.serialize(self.variant(tag::VARIANT, index, name))
    }

    #[inline(always)]
    fn serialize_seq(self, _: Option<usize>) -> Result<Counted<'a, R>, Fault> {
        Ok(self.counted(tag::SEQUENCE))
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        if let Some(offsets) = &mut self.naming.unordered_offsets
            && !is_list(std::any::type_name::<I>())
        {
            offsets.push(self.bytes.len());
        }
        let mut sequence = self.counted(tag::SEQUENCE);
        items.into_iter().try_for_each(|item| ser::SerializeSeq::serialize_element(&mut sequence, &item))?;
        ser::SerializeSeq::end(sequence)
    }

    #[inline(always)]
    fn serialize_tuple(mut self, len: usize) -> Result<Self, Fault> {
        match len {
            ..tag::SHORT => self.again().tagged(tag::SHORT_SEQUENCE + len as u8, &[])?,
            _ => self.again().tagged(tag::SEQUENCE, &(len as u32).to_le_bytes())?,
        }
        Ok(self)
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Self, Fault> {
        self.serialize_tuple(len)
    }

    #[inline(always)]
    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        name: &'static str,
        len: usize,
    ) -> Result<Self, Fault> {
        self.variant(tag::VARIANT, index, name).serialize_tuple(len)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Counted<'a, R>, Fault> {
        Ok(self.counted(tag::MAP))
    }

    #[inline(always)]
    fn serialize_struct(self, name: &str, len: usize) -> Result<Fields<'a, R>, Fault> {
        self.bytes.extend_from_slice(&[tag::STRUCT, 0, 0]);
        Ok(Fields { start: self.bytes.len(), encoder: self, place: Naming::root(name, len) })
    }

    #[inline(always)]
    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        name: &'static str,
        len: usize,
    ) -> Result<Fields<'a, R>, Fault> {
        self.variant(tag::VARIANT, index, name).serialize_struct(name, len)
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        R
    }
}

/// A sequence or map, whose length is filled in at its end.
pub(crate) struct Counted<'a, const R: bool> {
    encoder: Encoder<'a, R>,
    start: usize,
    count: usize,
}

impl<const R: bool> ser::SerializeSeq for Counted<'_, R> {
    type Ok = ();
    type Error = Fault;

    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.count += 1;
        value.serialize(self.encoder.again())
    }

    #[inline(always)]
    fn end(self) -> Done {
        let count = u32::try_from(self.count).map_err(Fault::custom)?;
        self.encoder.bytes[self.start - 4..self.start].copy_from_slice(&count.to_le_bytes());
        Ok(())
    }
}

impl<const R: bool> ser::SerializeMap for Counted<'_, R> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        ser::SerializeSeq::serialize_element(self, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(self.encoder.again())
    }

    fn end(self) -> Done {
        ser::SerializeSeq::end(self)
    }
}

/// A struct, whose place among the names is filled in at its end.
pub(crate) struct Fields<'a, const R: bool> {
    encoder: Encoder<'a, R>,
    start: usize,
    place: u16,
}

macro_rules! compounds {
    (named $($named:ident)*, unnamed $($unnamed:ident::$method:ident)*) => {
        $(impl<const R: bool> ser::$named for Fields<'_, R> {
            type Ok = ();
            type Error = Fault;

            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Done {
                self.place = self.encoder.naming.child(self.place, name);
                value.serialize(self.encoder.again())
            }

            #[inline(always)]
            fn end(self) -> Done {
                self.encoder.bytes[self.start - 2..self.start].copy_from_slice(&self.place.to_le_bytes());
                Ok(())
            }
        })*

        $(impl<const R: bool> ser::$unnamed for Encoder<'_, R> {
            type Ok = ();
            type Error = Fault;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
                value.serialize(self.again())
            }

            #[inline(always)]
            fn end(self) -> Done {
                Ok(())
            }
        })*
    };
}

compounds! {
    named SerializeStruct SerializeStructVariant,
    unnamed SerializeTuple::serialize_element SerializeTupleStruct::serialize_field
        SerializeTupleVariant::serialize_field
}
