//! Finds stored fields that the current version of a type does not read.
//!
//! serde discards unknown fields, and inside flattened and tagged types it does so out of the decoder's sight.
//! So a field is a suspect if the decoded value writes its name less often than it was stored. It may still be
//! read through an alias, so it counts as unread only if corrupting its value changes nothing.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};

use super::tree::Node;
use super::{Decoder, Fault, Names, tag, to_bytes};
use crate::{Result, canonical, stable_hash};

/// A byte string that is not UTF-8, which nearly every type refuses.
const CORRUPT_VALUE: [u8; 2] = [tag::SHORT_BYTES + 1, 0xff];

/// The check for the entries of one block.
pub(crate) struct FieldCheck {
    dropped_names: HashSet<String>,
    /// Fields that are known to be read, each with the hash of its struct's field names.
    read_fields: RefCell<HashSet<(String, u64)>>,
}

/// The byte ranges of all values of each field, by its name and the hash of its struct's field names.
type FieldValues<'a> = BTreeMap<&'a str, BTreeMap<u64, Vec<Range<usize>>>>;

impl FieldCheck {
    pub fn new(dropped_names: impl IntoIterator<Item = String>) -> Self {
        Self { dropped_names: dropped_names.into_iter().collect(), read_fields: RefCell::default() }
    }

    /// Fails if `stored`, which was decoded as `value`, has a field that is neither read nor dropped.
    #[cold]
    pub(super) fn check_fields<T: Serialize + DeserializeOwned>(
        &self,
        stored: &[u8],
        names: &Names,
        value: &T,
    ) -> Result<()> {
        let is_unread = |ranges: &[Range<usize>]| {
            let corrupted = Decoder::new(&corrupt_values(stored, ranges), names).take::<T>();
            corrupted.is_ok_and(|corrupted| are_equal(&corrupted, value))
        };
        let reencoded = to_bytes(value)?;
        let (reencoded, reencoded_names) = Names::split_off(&reencoded)?;
        let stored_fields = self.list_fields(stored, names).map_err(Fault::about::<T>)?;
        let written_fields = self.list_fields(reencoded, &reencoded_names).map_err(Fault::about::<T>)?;
        let unread_names = self.find_unread_fields(&stored_fields, &written_fields, &is_unread);
        let Some(first_name) = unread_names.first() else { return Ok(()) };
        let flags = Vec::from_iter(unread_names.iter().map(|name| format!("--drop-field {name}")));
        let message = format!(
            "it has data in `{}`, which no field reads any more. If a field was renamed, give it \
             `#[serde(alias = \"{first_name}\")]`. To discard that data, make a savepoint with `tidewheel state \
             savepoint`, and restore it with `tidewheel state restore {}`",
            unread_names.join("`, `"),
            flags.join(" ")
        );
        Err(Fault::custom(message).about::<T>())
    }

    fn find_unread_fields<'a>(
        &self,
        stored_fields: &FieldValues<'a>,
        written_fields: &FieldValues<'_>,
        is_unread: &dyn Fn(&[Range<usize>]) -> bool,
    ) -> Vec<&'a str> {
        let count_values = |structs: &BTreeMap<u64, Vec<_>>| structs.values().map(Vec::len).sum::<usize>();
        let mut unread: Vec<(&str, &[Range<usize>])> = Vec::new();
        for (name, structs) in stored_fields {
            if written_fields.get(name).map_or(0, count_values) >= count_values(structs) {
                continue;
            }
            for (struct_hash, ranges) in structs {
                let field = (name.to_string(), *struct_hash);
                if !self.read_fields.borrow().contains(&field) && is_unread(ranges) {
                    unread.push((name, ranges));
                } else {
                    self.read_fields.borrow_mut().insert(field);
                }
            }
        }
        // The fields within an unread field go with it.
        let is_nested = |inner: &Range<usize>| {
            let mut outer_ranges = unread.iter().flat_map(|(_, ranges)| *ranges);
            outer_ranges.any(|outer| outer.start < inner.start && inner.end <= outer.end)
        };
        let mut names =
            Vec::from_iter(unread.iter().filter(|(_, ranges)| !is_nested(&ranges[0])).map(|(name, _)| *name));
        names.dedup();
        names
    }

    fn list_fields<'a>(&self, bytes: &'a [u8], names: &'a Names) -> Result<FieldValues<'a>, Fault> {
        let (root, mut fields) = (Node::parse(bytes, 0, names)?, FieldValues::new());
        let mut pending = vec![&root];
        while let Some(node) = pending.pop() {
            // A struct with a flattened field is written as a map.
            let members: Vec<_> = match node.tag {
                tag::STRUCT => {
                    node.field_names.iter().map(|name| Some(&**name)).zip(&node.children).collect()
                }
                tag::MAP => {
                    node.children.chunks(2).map(|entry| (entry[0].get_text(bytes), &entry[1])).collect()
                }
                _ => node.children.iter().map(|child| (None, child)).collect(),
            };
            let struct_hash = stable_hash(&Vec::from_iter(members.iter().filter_map(|(name, _)| *name)));
            for (name, value) in members {
                match name {
                    Some(name) if self.dropped_names.contains(name) => continue,
                    Some(name) => fields
                        .entry(name)
                        .or_default()
                        .entry(struct_hash)
                        .or_default()
                        .push(value.range.clone()),
                    None => {}
                }
                pending.push(value);
            }
        }
        Ok(fields)
    }
}

/// Compares regardless of order, since two reads of a hash set differ in that.
fn are_equal<T: Serialize>(first: &T, second: &T) -> bool {
    let get_sorted_bytes = |value| {
        let mut bytes = canonical::bytes::<T>(value);
        bytes.sort_unstable();
        bytes
    };
    get_sorted_bytes(first) == get_sorted_bytes(second)
}

/// Containers store their number of items and not of bytes, so a value can be replaced by one of any length.
fn corrupt_values(bytes: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    let (mut ranges, mut corrupted, mut offset) = (ranges.to_vec(), Vec::new(), 0);
    ranges.sort_unstable_by_key(|range| range.start);
    for range in ranges {
        // A recursive type has values of a field within each other.
        if range.start >= offset {
            corrupted.extend(bytes[offset..range.start].iter().chain(&CORRUPT_VALUE));
            offset = range.end;
        }
    }
    corrupted.extend(&bytes[offset..]);
    corrupted
}
