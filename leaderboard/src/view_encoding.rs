//! A view between processes, and in checkpoints.
//!
//! Nearly all that crosses in a cluster is views. One whose texts are short is therefore one string
//! of bytes at fixed places, which takes a fraction of the time that its fields would one by one.

use std::fmt;

use serde::de::{self, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidewheel_dataflow::{Fingerprint, Text};

use crate::Scope;
use crate::view::{Precedence, View, Worth};

/// The precedence, then the id or zeros, the worth and the video.
const UNSCOPED: usize = 8 + 3 * 16;
/// Then the region and the category.
const SCOPED: usize = UNSCOPED + 2 * 16;

impl View {
    #[inline(always)]
    fn pack(&self) -> Option<[u8; SCOPED]> {
        let (video, Scope { region, category }) = &self.cell;
        let worth = match self.worth {
            // Its upper half is zero, which a fingerprint's never is.
            Worth::Views(views) => u128::from(views as u64).to_le_bytes(),
            Worth::OncePer(viewing) => viewing.to_array(),
        };
        let id = self.id.map_or([0; 16], Fingerprint::to_array);
        let mut bytes = [0; SCOPED];
        bytes[..8].copy_from_slice(&self.precedence.0.to_le_bytes());
        bytes[8..].copy_from_slice(
            [id, worth, video.to_array()?, region.to_array()?, category.to_array()?].as_flattened(),
        );
        Some(bytes)
    }

    #[inline(always)]
    fn unpack(bytes: &[u8]) -> Option<Self> {
        let (precedence, rest) = bytes.split_first_chunk()?;
        let ([id, worth, video, scope @ ..], []) = rest.as_chunks() else { return None };
        let scope = match scope {
            [] => Scope::default(),
            [region, category] => {
                Scope { region: Text::from_array(region)?, category: Text::from_array(category)? }
            }
            _ => return None,
        };
        Some(Self {
            id: Fingerprint::from_array(id),
            precedence: Precedence(i64::from_le_bytes(*precedence)),
            worth: Fingerprint::from_array(worth)
                .map_or(Worth::Views(u128::from_le_bytes(*worth) as i64), Worth::OncePer),
            cell: (Text::from_array(video)?, scope),
        })
    }
}

impl Serialize for View {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.pack() {
            Some(bytes) if self.cell.1 == Scope::default() => serializer.serialize_bytes(&bytes[..UNSCOPED]),
            Some(bytes) => serializer.serialize_bytes(&bytes),
            None => (self.id, self.precedence, self.worth, &self.cell).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for View {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Either)
    }
}

struct Either;

impl<'de> de::Visitor<'de> for Either {
    type Value = View;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a view")
    }

    #[inline(always)]
    fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<View, E> {
        View::unpack(bytes).ok_or_else(|| E::invalid_value(de::Unexpected::Bytes(bytes), &self))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, fields: A) -> Result<View, A::Error> {
        let (id, precedence, worth, cell) = Deserialize::deserialize(SeqAccessDeserializer::new(fields))?;
        Ok(View { id, precedence, worth, cell })
    }
}

#[cfg(test)]
mod tests {
    use tidewheel_dataflow::wire::{from_bytes, to_bytes};

    use super::*;

    #[test]
    fn views_read_back_whether_or_not_their_texts_are_short() {
        let (print, texts) =
            (Fingerprint::of(b"a"), ["", "é", "fifteen letters", "a text of more than fifteen bytes"]);
        for (video, region) in texts.into_iter().flat_map(|video| texts.map(|region| (video, region))) {
            for (id, worth) in
                [(None, Worth::Views(-1)), (Some(print), Worth::Views(0)), (None, Worth::OncePer(print))]
            {
                let cell = (video.into(), Scope { region: region.into(), category: Text::default() });
                let view = View { id, precedence: Precedence(-3), worth, cell };
                assert_eq!(from_bytes::<View>(&to_bytes(&view).unwrap()).unwrap(), view);
            }
        }
    }
}
