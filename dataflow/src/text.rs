//! Short strings that need no allocation.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

use arcstr::ArcStr;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::key::GOLDEN_RATIO;

const INLINE_BYTES: usize = 15;
/// How many conversions of case a thread remembers, and of texts up to which length.
const REMEMBERED: usize = 256;
const REMEMBERED_BYTES: usize = 256;

/// An immutable string in two machine words, ordered as UTF-8 bytes.
///
/// Up to 15 bytes are held as two integers, so that comparing, hashing and copying a typical key
/// touch no other memory. Longer strings are shared.
#[derive(Clone, PartialEq, Eq)]
pub struct Text(Form);

#[derive(Clone, PartialEq, Eq)]
enum Form {
    /// The bytes, little-endian and padded with zeros; the top byte of the second word is length + 1.
    Inline(u64, NonZeroU64),
    Shared(ArcStr),
}

impl Text {
    /// A copy of `text`.
    #[inline(always)]
    pub fn new(text: &str) -> Self {
        match words(text.as_bytes()) {
            Some((low, high)) => Self::inline(low, high, text.len()),
            None => Self(Form::Shared(text.into())),
        }
    }

    /// `text` in upper case, by Unicode's rules.
    #[inline(always)]
    pub fn uppercase(text: &str) -> Self {
        Self::uppercase_with(text, str::to_uppercase)
    }

    /// `text` in upper case, which `convert` gives unless the text is short and ASCII. Its results are reused.
    #[inline(always)]
    pub fn uppercase_with(text: &str, convert: fn(&str) -> String) -> Self {
        Self::flip_ascii_case(text, b'a').unwrap_or_else(|| converted(text, convert))
    }

    /// `text` in lower case, by Unicode's rules.
    #[inline(always)]
    pub fn lowercase(text: &str) -> Self {
        Self::lowercase_with(text, str::to_lowercase)
    }

    /// As [`Text::uppercase_with`].
    #[inline(always)]
    pub fn lowercase_with(text: &str, convert: fn(&str) -> String) -> Self {
        Self::flip_ascii_case(text, b'A').unwrap_or_else(|| converted(text, convert))
    }

    /// Flips the 26 letters from `first` on, eight at a time, if the text is short and all ASCII.
    #[inline(always)]
    fn flip_ascii_case(text: &str, first: u8) -> Option<Self> {
        let each = |byte: u8| u64::from_le_bytes([byte; 8]);
        let (low, high) = words(text.as_bytes()).filter(|(low, high)| (low | high) & each(0x80) == 0)?;
        let flip = |word: u64| {
            let is_letter = (word + each(0x80 - first)) & !(word + each(0x80 - first - 26)) & each(0x80);
            word ^ is_letter >> 2
        };
        Some(Self::inline(flip(low), flip(high), text.len()))
    }

    #[inline(always)]
    fn inline(low: u64, high: u64, len: usize) -> Self {
        let high = NonZeroU64::new(high | (len as u64 + 1) << 56).expect("the length byte is not zero");
        Self(Form::Inline(low, high))
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Form::Inline(_, high) if high.get() >> 56 == 1)
    }

    /// Lends the bytes, which are UTF-8.
    #[inline(always)]
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        match &self.0 {
            Form::Inline(low, high) => {
                let bytes = (u128::from(high.get()) << 64 | u128::from(*low)).to_le_bytes();
                read(&bytes[..usize::from(bytes[INLINE_BYTES] - 1)])
            }
            Form::Shared(text) => read(text.as_bytes()),
        }
    }

    /// Its sixteen bytes in memory, if it is short enough to need no others. They are the same everywhere.
    #[inline(always)]
    pub fn to_array(&self) -> Option<[u8; 16]> {
        match self.0 {
            Form::Inline(low, high) => Some((u128::from(high.get()) << 64 | u128::from(low)).to_le_bytes()),
            Form::Shared(_) => None,
        }
    }

    /// The text whose [`Text::to_array`] this is, if any.
    #[inline(always)]
    pub fn from_array(bytes: &[u8; 16]) -> Option<Self> {
        let len = usize::from(bytes[INLINE_BYTES]).checked_sub(1).filter(|len| *len <= INLINE_BYTES)?;
        let text = u128::from_le_bytes(*bytes) & ((1 << (8 * len)) - 1);
        let is_ascii = text & u128::from_le_bytes([0x80; 16]) == 0;
        (is_ascii || str::from_utf8(&bytes[..len]).is_ok())
            .then(|| Self::inline(text as u64, (text >> 64) as u64, len))
    }

    /// Lends the string.
    #[inline(always)]
    pub fn with_str<R>(&self, read: impl FnOnce(&str) -> R) -> R {
        match &self.0 {
            Form::Shared(text) => read(text),
            Form::Inline(..) => self.with_bytes(
                #[inline(always)]
                |bytes| read(std::str::from_utf8(bytes).expect("made from a string")),
            ),
        }
    }

    /// A hash of this text after `seed` that is the same on every machine and in every build.
    #[inline(always)]
    pub fn stable_hash(&self, seed: u64) -> u64 {
        let mix = |word: u64| {
            let product = u128::from(word) * u128::from(GOLDEN_RATIO);
            (product >> 64) as u64 ^ product as u64
        };
        match &self.0 {
            Form::Inline(low, high) => mix(mix(seed ^ high.get()) ^ low),
            Form::Shared(text) => long_hash(text, seed),
        }
    }
}

/// Labels are mostly few, and Unicode's rules are slow.
#[inline(never)]
fn converted(text: &str, convert: fn(&str) -> String) -> Text {
    type Conversion = (fn(&str) -> String, Box<str>, Text);
    thread_local! {
        static RECENT: RefCell<[Option<Conversion>; REMEMBERED]> = const { RefCell::new([const { None }; _]) };
    }
    let place = long_hash(text, 0) as usize % REMEMBERED;
    let recall = |(by, from, to): &Conversion| {
        (std::ptr::fn_addr_eq(*by, convert) && **from == *text).then(|| to.clone())
    };
    RECENT.with_borrow(|recent| recent[place].as_ref().and_then(recall)).unwrap_or_else(|| {
        let result = Text::new(&convert(text));
        if text.len() <= REMEMBERED_BYTES {
            RECENT.with_borrow_mut(|recent| recent[place] = Some((convert, text.into(), result.clone())));
        }
        result
    })
}

#[inline(never)]
fn compare_bytes(a: &Text, b: &Text) -> Ordering {
    a.with_bytes(|a| b.with_bytes(|b| a.cmp(b)))
}

#[inline(never)]
fn long_hash(text: &str, seed: u64) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), seed)
}

/// Up to 15 bytes as two little-endian words, read with overlapping loads instead of a loop.
#[inline(always)]
pub(crate) fn words(bytes: &[u8]) -> Option<(u64, u64)> {
    let len = bytes.len();
    if len > INLINE_BYTES {
        None
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        Some((u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8 >> (8 * (INLINE_BYTES - len))))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let word = |half: &[u8; 4]| u64::from(u32::from_le_bytes(*half));
        Some((word(first) | word(last) << (8 * (len - 4)), 0))
    } else if len > 0 {
        let byte = |index: usize| u64::from(bytes[index]) << (8 * index);
        Some((byte(0) | byte(len / 2) | byte(len - 1), 0))
    } else {
        Some((0, 0))
    }
}

impl Default for Text {
    #[inline(always)]
    fn default() -> Self {
        Self::inline(0, 0, 0)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl Ord for Text {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Form::Inline(low, high), Form::Inline(other_low, other_high)) => {
                (low.swap_bytes(), high.get().swap_bytes())
                    .cmp(&(other_low.swap_bytes(), other_high.get().swap_bytes()))
            }
            _ => compare_bytes(self, other),
        }
    }
}

impl PartialOrd for Text {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Text {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Form::Inline(low, high) => state.write_u128(u128::from(high.get()) << 64 | u128::from(*low)),
            Form::Shared(text) => text.hash(state),
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_str(|text| fmt::Display::fmt(text, f))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_str(|text| fmt::Debug::fmt(text, f))
    }
}

impl Serialize for Text {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Bytes<'a>(&'a Text);

        impl Serialize for Bytes<'_> {
            #[inline(always)]
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match serializer.is_human_readable() {
                    true => self.0.with_str(|text| serializer.serialize_str(text)),
                    // This spares a check that they are UTF-8.
                    false => self.0.with_bytes(
                        #[inline(always)]
                        |bytes| serializer.serialize_bytes(bytes),
                    ),
                }
            }
        }

        // Only tidewheel's own encoding changes its answer within the newtype.
        match serializer.is_human_readable() {
            true => serializer.serialize_newtype_struct(crate::wire::COMPACT, &Bytes(self)),
            false => self.with_str(|text| serializer.serialize_str(text)),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl serde::de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(Text::new(text))
            }

            #[inline(always)]
            fn visit_borrowed_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<Text, E> {
                self.visit_bytes(bytes)
            }

            #[inline(always)]
            fn visit_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<Text, E> {
                match words(bytes).filter(|(low, high)| (low | high) & u64::from_le_bytes([0x80; 8]) == 0) {
                    Some((low, high)) => Ok(Text::inline(low, high, bytes.len())),
                    None => str::from_utf8(bytes).map(Text::new).map_err(E::custom),
                }
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn text_takes_two_words() {
        assert_eq!(size_of::<Text>(), 16);
    }

    #[test]
    fn text_behaves_as_the_string_it_was_made_from() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let letters = ['\0', '@', 'A', 'Z', '[', '`', 'a', 'z', '{', '\x7f', 'ß', 'Σ', '界'];
        let mut string = || {
            let letters = &letters[..rng.random_range(1..=letters.len())];
            (0..rng.random_range(0..20)).map(|_| *letters.choose(&mut rng).unwrap()).collect::<String>()
        };
        for _ in 0..20_000 {
            let (a, b) = (string(), string());
            assert_eq!(Text::new(&a).to_string(), a);
            let again = Text::new(&a).to_array().map(|bytes| Text::from_array(&bytes).unwrap());
            assert_eq!(again, (a.len() <= INLINE_BYTES).then(|| Text::new(&a)));
            assert_eq!(Text::new(&a).is_empty(), a.is_empty());
            assert_eq!(Text::new(&a).cmp(&Text::new(&b)), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(Text::new(&a).stable_hash(0) == Text::new(&b).stable_hash(0), a == b, "{a:?} {b:?}");
            assert_eq!(Text::uppercase(&a), Text::new(&a.to_uppercase()));
            assert_eq!(Text::lowercase(&a), Text::new(&a.to_lowercase()));
        }
    }
}
