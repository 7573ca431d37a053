//! How a [`State`](super::State) is written and read.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BlockWriter, Facet};
use crate::key::KeyRange;
use crate::stamp::Moment;
use crate::wire::{Decoder, Encoder, FieldCheck, Naming};
use crate::{Era, KeyGroup, Result, Tick};

/// How many bytes of values [`typical_size`] looks at.
const SAMPLE_BYTES: usize = 32 << 10;

/// Takes the entries of a state.
pub struct Saving<'a> {
    pub(crate) writer: BlockWriter,
    pub(crate) block_bytes: usize,
    pub(crate) store: &'a mut dyn FnMut(Vec<u8>) -> Result<()>,
    pub(crate) is_whole: bool,
    pub(crate) obsolete: usize,
    pub(crate) groups: KeyRange,
    pub(crate) now: Moment,
}

impl Saving<'_> {
    /// Whether all that was saved before is dropped, so that every entry must be written.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Drops all that was saved before.
    pub fn start_over(&mut self) {
        self.is_whole = true;
    }

    /// Drops the oldest save that is still kept, since none of its entries matters any more. That is far
    /// cheaper than starting over.
    pub fn drop_oldest(&mut self) {
        self.obsolete += 1;
    }

    /// The tick that the operator is in. All before it have been closed.
    pub fn now(&self) -> (Era, Tick) {
        self.now
    }

    /// Writes an entry, to be read as an `E` by the owner of `group`. Without a group, all who take
    /// over any of this worker's keys read it, and must pick theirs by [`Loading::owns`].
    #[inline]
    pub fn put<E: Serialize + DeserializeOwned>(
        &mut self,
        group: Option<KeyGroup>,
        entry: &impl Serialize,
    ) -> Result<()> {
        assert!(
            group.is_none_or(|group| self.groups.contains(group)),
            "its state is not keyed as its input was exchanged"
        );
        self.writer.put::<E>(group, entry)?;
        if self.writer.len() >= self.block_bytes { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.writer.seal().map_or(Ok(()), &mut self.store)
    }
}

/// Gives saved entries back.
pub struct Loading<'a> {
    pub(crate) decoder: Decoder<'a>,
    pub(crate) check: Option<&'a FieldCheck>,
    pub(crate) facet: Facet,
    pub(crate) groups: KeyRange,
    pub(crate) now: Moment,
}

impl Loading<'_> {
    /// The next entry, if there is one. Fails if it has a field that `E` does not read.
    #[inline]
    pub fn take<E: Serialize + DeserializeOwned>(&mut self) -> Result<Option<E>> {
        if self.decoder.is_empty() { Ok(None) } else { self.decoder.take_stored(self.check).map(Some) }
    }

    /// Whether a group's part of these entries is for this state.
    #[inline]
    pub fn owns(&self, group: KeyGroup) -> bool {
        self.groups.contains(group)
    }

    /// Which facet of these entries is for this state.
    pub fn facet(&self) -> Facet {
        self.facet
    }

    /// The tick that the operator goes on in. All before it have been closed.
    pub fn now(&self) -> (Era, Tick) {
        self.now
    }
}

/// About how much memory one of these values takes, with what it points to, judged by the first few.
pub fn typical_size<'a, T: Serialize + 'a>(samples: impl IntoIterator<Item = &'a T>) -> usize {
    let (mut bytes, mut naming, mut count) = (Vec::new(), Naming::default(), 0);
    for sample in samples.into_iter().take(if std::mem::needs_drop::<T>() { 64 } else { 0 }) {
        count += usize::from(Encoder::new(&mut bytes, &mut naming).put(sample).is_ok());
        if bytes.len() > SAMPLE_BYTES {
            break;
        }
    }
    // Data on the heap takes about three times its encoding; data in place, about as much or more.
    size_of::<T>() + (3 * bytes.len() / count.max(1)).saturating_sub(2 * size_of::<T>())
}
