//! The structure of an encoded value, parsed without its type.

use std::ops::Range;

use super::decoder::damaged;
use super::{Fault, Names, tag};

/// One encoded value.
pub(super) struct Node<'a> {
    pub tag: u8,
    /// Its bytes, with those of its children.
    pub range: Range<usize>,
    /// For a struct: the name of each child.
    pub field_names: &'a [Box<str>],
    /// A map has each key before its value.
    pub children: Vec<Self>,
}

impl<'a> Node<'a> {
    /// Parses the value that starts at the offset `start` of `bytes`.
    pub fn parse(bytes: &[u8], start: usize, names: &'a Names) -> Result<Self, Fault> {
        let (&tag, rest) = bytes.get(start..).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
        let read_length =
            || rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize).ok_or_else(damaged);
        let short_length = usize::from(tag) % tag::SHORT;
        let mut field_names: &[_] = &[];
        let (payload_length, child_count) = match tag {
            tag::NATURAL..tag::NEGATIVE | tag::SHORT_STRING..tag::SHORT_SEQUENCE => (short_length, 0),
            tag::NEGATIVE..tag::U128 => (usize::from(tag - tag::NEGATIVE), 0),
            tag::U128 | tag::I128 => (size_of::<u128>(), 0),
            tag::F32 => (size_of::<f32>(), 0),
            tag::F64 => (size_of::<f64>(), 0),
            tag::FALSE | tag::TRUE | tag::NONE | tag::UNIT => (0, 0),
            tag::SOME => (0, 1),
            tag::STRING | tag::BYTES => (size_of::<u32>() + read_length()?, 0),
            tag::SEQUENCE => (size_of::<u32>(), read_length()?),
            tag::MAP => (size_of::<u32>(), 2 * read_length()?),
            tag::SHORT_SEQUENCE.. => (0, short_length),
            tag::UNIT_VARIANT => (size_of::<u16>(), 0),
            tag::VARIANT => (size_of::<u16>(), 1),
            tag::STRUCT => {
                let path = rest.first_chunk().and_then(|index| names.get(u16::from_le_bytes(*index)));
                field_names = &path.ok_or_else(damaged)?.names;
                (size_of::<u16>(), field_names.len())
            }
            _ => return Err(damaged()),
        };
        let (mut end, mut children) = (start + 1 + payload_length, Vec::new());
        for _ in 0..child_count {
            end = children.push_mut(Self::parse(bytes, end, names)?).range.end;
        }
        if end > bytes.len() {
            Err(damaged())
        } else {
            Ok(Self { tag, range: start..end, field_names, children })
        }
    }

    /// Its text, if it is a string.
    pub fn get_text<'b>(&self, bytes: &'b [u8]) -> Option<&'b str> {
        let header_length = match self.tag {
            tag::STRING => 1 + size_of::<u32>(),
            tag::SHORT_STRING..tag::SHORT_BYTES => 1,
            _ => return None,
        };
        str::from_utf8(&bytes[self.range.start + header_length..self.range.end]).ok()
    }
}
