//! Entries sorted by key group, as they lie in checkpoints and in scratch files.
//!
//! A block is its sections, then a footer, then the footer's length. The footer lists each section's
//! group and length, and ends in the table of names. Entries of no one group are the first section.

use std::borrow::Cow;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::key::KeyRange;
use crate::wire::{Decoder, Encoder, Names, Naming, check_round_trip};
use crate::{KeyGroup, Result};

/// A section with more room than this gives it back, so that hot keys do not add up.
const SECTION_ROOM: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct BlockWriter {
    /// Those of no one group, then one for each group up to the highest so far.
    sections: Vec<Vec<u8>>,
    naming: Naming,
    len: usize,
    entry_count: u64,
}

impl BlockWriter {
    /// Adds an entry, which is to be read back as an `E`. That is tested for entry 1, 2, 4, 8 and so on.
    #[inline]
    pub fn put<E: Serialize + DeserializeOwned>(
        &mut self,
        group: Option<KeyGroup>,
        entry: &impl Serialize,
    ) -> Result<()> {
        self.entry_count += 1;
        if self.entry_count.is_power_of_two() {
            check_round_trip::<E>(entry)?;
        }
        let section = group.map_or(0, |group| usize::from(group.0) + 1);
        if section >= self.sections.len() {
            self.sections.resize_with(section + 1, Vec::new);
        }
        let bytes = &mut self.sections[section];
        let before = bytes.len();
        Encoder::new(bytes, &mut self.naming).put(entry)?;
        self.len += bytes.len() - before;
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The block of the entries since the last call, if there are any.
    pub fn seal(&mut self) -> Option<Vec<u8>> {
        let len = Some(std::mem::take(&mut self.len)).filter(|len| *len > 0)?;
        let (mut block, mut footer) = (Vec::with_capacity(len + 8 * self.sections.len() + 1024), Vec::new());
        for (section, bytes) in (0_u16..).zip(&mut self.sections).filter(|(_, bytes)| !bytes.is_empty()) {
            Encoder::new(&mut footer, &mut self.naming).put(&(section, bytes.len())).expect("numbers encode");
            block.append(bytes);
            if bytes.capacity() > SECTION_ROOM {
                *bytes = Vec::new();
            }
        }
        self.naming.append_to(&mut footer);
        block.extend(&footer);
        block.extend((footer.len() as u32).to_le_bytes());
        Some(block)
    }
}

/// Shows `each` the entries of no one group, and then those of each group in `groups`.
/// `read` gives a part of the block, which is `len` bytes long.
pub(crate) fn read_block<'a>(
    len: usize,
    read: impl Fn(Range<usize>) -> Result<Cow<'a, [u8]>>,
    groups: KeyRange,
    mut each: impl FnMut(Decoder<'_>) -> Result<()>,
) -> Result<()> {
    let footer_len = u32::from_le_bytes((*read(len - 4..len)?).try_into().expect("four bytes")) as usize;
    let footer = read(len - 4 - footer_len..len - 4)?;
    let (directory, names) = Names::split_off(&footer)?;
    let (mut directory, mut end, mut wanted) = (Decoder::new(directory, &names), 0, Vec::new());
    while !directory.is_empty() {
        let (section, len): (u16, usize) = directory.take()?;
        end += len;
        match section.checked_sub(1).map(KeyGroup) {
            None => each(Decoder::new(&read(0..len)?, &names))?,
            Some(group) if groups.contains(group) => wanted.push(end - len..end),
            Some(_) => {}
        }
    }
    let (Some(first), Some(last)) = (wanted.first(), wanted.last()) else { return Ok(()) };
    let (start, bytes) = (first.start, read(first.start..last.end)?);
    wanted.into_iter().try_for_each(|at| each(Decoder::new(&bytes[at.start - start..at.end - start], &names)))
}
