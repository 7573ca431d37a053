//! The table of names.
//!
//! It is a tree: each place has a name and a parent, and stands for the names on the way down to it.
//! A struct refers to the place of its last field. The encoder remembers which child it last went
//! to, so a field usually costs one comparison of pointers.

use std::cell::Cell;

use serde::de::Error as _;

use super::Fault;
use crate::Result;

/// Places below this have no name. There are many, so that types seldom share their predictions.
const ROOTS: usize = 64;

/// A table that is being written.
pub(crate) struct Naming {
    places: Vec<Place>,
    /// If present, the encoder adds the offset of each sequence that it writes from a set or a heap.
    pub(super) unordered_offsets: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    name: &'static str,
    parent: u16,
    recent_child: u16,
    recent_name: Option<&'static str>,
}

impl Default for Naming {
    fn default() -> Self {
        Self { places: vec![Place::default(); ROOTS], unordered_offsets: None }
    }
}

impl Naming {
    #[inline(always)]
    pub(super) fn root(name: &str, size: usize) -> u16 {
        let ends = name.as_bytes().first().zip(name.as_bytes().last());
        let letters = ends.map_or(0, |(first, last)| usize::from(*first) + 3 * usize::from(*last));
        ((letters + 5 * name.len() + 11 * size) % ROOTS) as u16
    }

    #[inline(always)]
    pub(super) fn child(&mut self, parent: u16, name: &'static str) -> u16 {
        match self.places.get(usize::from(parent)) {
            Some(Place { recent_name: Some(recent), recent_child, .. }) if std::ptr::eq(*recent, name) => {
                *recent_child
            }
            _ => self.find_child(parent, name),
        }
    }

    #[cold]
    fn find_child(&mut self, parent: u16, name: &'static str) -> u16 {
        let found = (ROOTS..self.places.len())
            .find(|at| (self.places[*at].parent, self.places[*at].name) == (parent, name));
        let child = found.unwrap_or_else(|| {
            self.places.push(Place { name, parent, ..Place::default() });
            self.places.len() - 1
        });
        let child = u16::try_from(child).expect("a batch has fewer than 65,000 combinations of field names");
        let place = &mut self.places[usize::from(parent)];
        (place.recent_child, place.recent_name) = (child, Some(name));
        child
    }

    /// Writes the table after the values that refer to it, and then its length.
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        for place in &self.places[ROOTS..] {
            bytes.extend(place.parent.to_le_bytes());
            bytes.extend((place.name.len() as u16).to_le_bytes());
            bytes.extend(place.name.as_bytes());
        }
        bytes.extend(((bytes.len() - start) as u32).to_le_bytes());
    }
}

/// A table that has been read.
pub(crate) struct Names(Vec<Path>);

#[derive(Default)]
pub(super) struct Path {
    pub names: Vec<Box<str>>,
    /// The address of a type's list of fields that is known to equal these names.
    equals: Cell<usize>,
}

impl Path {
    #[inline(always)]
    pub fn is(&self, fields: &'static [&'static str]) -> bool {
        self.names.len() == fields.len()
            && (self.equals.get() == fields.as_ptr().addr() || self.compare(fields))
    }

    #[inline(never)]
    fn compare(&self, fields: &'static [&'static str]) -> bool {
        let is_equal = self.names.iter().map(Box::as_ref).eq(fields.iter().copied());
        if is_equal {
            self.equals.set(fields.as_ptr().addr());
        }
        is_equal
    }
}

impl Names {
    /// The values, and the table that follows them.
    pub fn split_off(bytes: &[u8]) -> Result<(&[u8], Self)> {
        Self::parse(bytes).ok_or_else(|| Fault::custom("its table of names is damaged").about::<Self>())
    }

    fn parse(bytes: &[u8]) -> Option<(&[u8], Self)> {
        let (rest, length) = bytes.split_last_chunk()?;
        let (values, mut table) =
            rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?);
        let mut paths: Vec<_> = (0..ROOTS).map(|_| Path::default()).collect();
        while let Some((&[a, b, c, d], rest)) = table.split_first_chunk() {
            let name;
            (name, table) = rest.split_at_checked(u16::from_le_bytes([c, d]).into())?;
            let mut names = paths.get(usize::from(u16::from_le_bytes([a, b])))?.names.clone();
            names.push(str::from_utf8(name).ok()?.into());
            paths.push(Path { names, ..Path::default() });
        }
        Some((values, Self(paths)))
    }

    #[inline(always)]
    pub(super) fn get(&self, place: u16) -> Option<&Path> {
        self.0.get(usize::from(place))
    }
}
