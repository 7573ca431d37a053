//! Bytes that checkpoints keep for a sink.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Extent, Piece, Store};
use crate::{Error, Result};

/// Bytes that are too many for a [`Bookmark`](super::Bookmark), such as output that is not yet delivered.
///
/// They are written once, and kept for as long as bookmarks [have](super::Bookmark::with) them. Clones share them.
#[derive(Clone)]
pub struct Attachment(Arc<Place>);

struct Place {
    unsaved: Mutex<Vec<u8>>,
    saved: OnceLock<(Store, Piece)>,
}

/// A stretch of an [`Attachment`] that can be read alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Excerpt(u64, u64, u64);

impl Excerpt {
    /// The stretch `range` of the bytes that an attachment is made of.
    pub fn of(bytes: &[u8], range: Range<usize>) -> Self {
        Self(range.start as u64, range.len() as u64, xxh3_64(&bytes[range]))
    }

    /// Whether it has just these bytes, going by their checksum.
    pub fn is_of(self, bytes: &[u8]) -> bool {
        (self.1, self.2) == (bytes.len() as u64, xxh3_64(bytes))
    }

    /// Where it is in those bytes.
    pub fn range(self) -> Range<usize> {
        self.0 as usize..(self.0 + self.1) as usize
    }
}

impl Attachment {
    /// An attachment of some bytes, of which there must be at least one.
    pub fn new(bytes: Vec<u8>) -> Self {
        assert!(!bytes.is_empty(), "an attachment is never empty");
        Self(Arc::new(Place { unsaved: Mutex::new(bytes), saved: OnceLock::new() }))
    }

    pub(crate) fn stored(store: &Store, piece: &Piece) -> Self {
        Self(Arc::new(Place { unsaved: Mutex::default(), saved: (store.clone(), piece.clone()).into() }))
    }

    /// Its place in the checkpoints, which `upload` gives it the first time.
    pub(crate) fn save(&self, store: &Store, upload: impl FnOnce(Vec<u8>) -> Piece) -> Piece {
        let save = || (store.clone(), upload(std::mem::take(&mut self.0.unsaved.lock())));
        self.0.saved.get_or_init(save).1.clone()
    }

    fn place(&self) -> Result<&(Store, Piece)> {
        self.0.saved.get().ok_or(Error::State("an attachment was read before a checkpoint had it".into()))
    }

    /// A name that no other attachment of the job has, once a checkpoint has it.
    pub fn name(&self) -> Result<&str> {
        Ok(&self.place()?.1.extent.file)
    }

    /// Reads it from the store. A checkpoint that has it must have been committed.
    pub fn read(&self) -> Result<Vec<u8>> {
        let (store, piece) = self.place()?;
        store.block(&piece.extent)
    }

    /// As [`Attachment::read`], for a part of it.
    pub fn read_excerpt(&self, Excerpt(offset, length, checksum): Excerpt) -> Result<Vec<u8>> {
        let (store, Piece { extent, .. }) = self.place()?;
        store.block(&Extent { file: extent.file.clone(), offset: extent.offset + offset, length, checksum })
    }
}
