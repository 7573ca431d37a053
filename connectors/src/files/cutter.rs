//! Cuts a stream of bytes into chunks of whole records.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::opening::{Bytes, cut_off};
use crate::formats::{Layout, line_length};

/// The most bytes that a record may have, with its line end. A longer one is invalid.
pub const RECORD_LIMIT: usize = 16 << 20;
/// A chunk and its records should fit in a core's own cache.
const CHUNK_BYTES: usize = 256 << 10;
/// Small, since every file's first chunk is held until that file's turn comes.
const FIRST_CHUNK_BYTES: usize = 16 << 10;
/// How much of a record past the limit is kept for the rejects.
const OVERSIZED_KEPT: usize = 1 << 10;

pub(super) enum Cut {
    Records(Vec<u8>),
    /// The start of a line that is past the limit.
    Oversized(Vec<u8>),
}

thread_local! {
    /// The bytes of the last chunk that this thread has dropped. To read over them spares zeroing new ones.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Drop for Cut {
    fn drop(&mut self) {
        if let Self::Records(bytes) = self
            && bytes.capacity() == CHUNK_BYTES
        {
            SPARE.try_with(|spare| spare.set(std::mem::take(bytes))).ok();
        }
    }
}

pub(super) struct Cutter {
    reader: Bytes,
    /// Whether its text is the very bytes of a file.
    pub is_verbatim: bool,
    /// Bytes read, but not yet handed out.
    pub buffer: Vec<u8>,
    pub at_end: bool,
    /// Whether to hand out what has come so far, rather than wait for a full chunk.
    is_eager: bool,
    chunk_bytes: usize,
    pub taken: Taken,
    /// Whether to keep `taken.checksum` up.
    pub is_checking: bool,
}

/// The text that has been handed out or passed over.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Taken {
    pub bytes: u64,
    checksum: u32,
}

impl Cutter {
    pub fn new(reader: Bytes, is_eager: bool, is_verbatim: bool) -> Self {
        Self {
            reader,
            is_verbatim,
            buffer: Vec::new(),
            at_end: false,
            is_eager,
            chunk_bytes: FIRST_CHUNK_BYTES,
            taken: Taken::default(),
            is_checking: true,
        }
    }

    /// Goes on with a reader that is at `taken`.
    pub fn jump(&mut self, reader: Bytes, taken: Taken) {
        *self = Self { taken, ..Self::new(reader, self.is_eager, self.is_verbatim) };
    }

    /// Puts all text that it has not handed out through another reader.
    pub fn read_through<R: Read + Send + 'static>(&mut self, convert: impl FnOnce(Bytes) -> R) {
        let rest = if self.at_end {
            Box::new(io::empty())
        } else {
            std::mem::replace(&mut self.reader, Box::new(io::empty()))
        };
        self.reader =
            Box::new(convert(Box::new(io::Cursor::new(std::mem::take(&mut self.buffer)).chain(rest))));
        (self.at_end, self.is_verbatim) = (false, false);
    }

    /// Passes over the text up to `bytes`, or to its end.
    pub fn skip_to(&mut self, bytes: u64) -> io::Result<()> {
        while self.taken.bytes < bytes && !(self.at_end && self.buffer.is_empty()) {
            self.fill(CHUNK_BYTES)?;
            self.take((bytes - self.taken.bytes).min(self.buffer.len() as u64) as usize);
        }
        Ok(())
    }

    /// Reads on until the buffer has `wanted` bytes, or less if the reader is eager or ends.
    pub fn fill(&mut self, wanted: usize) -> io::Result<()> {
        let mut filled = self.buffer.len();
        if wanted == CHUNK_BYTES && self.buffer.capacity() < wanted {
            let start = std::mem::replace(&mut self.buffer, SPARE.take());
            self.buffer.splice(..filled.min(self.buffer.len()), start);
        }
        self.buffer.resize(wanted.max(filled), 0);
        while filled < wanted && !self.at_end {
            match self.reader.read(&mut self.buffer[filled..]) {
                Ok(count) => (filled, self.at_end) = (filled + count, count == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(cut_off(error)),
            }
            // Past a chunk, looking for the record's end after every read would take quadratic time.
            if self.is_eager && filled <= CHUNK_BYTES {
                break;
            }
        }
        self.buffer.truncate(filled);
        Ok(())
    }

    /// Reads more for a record that has not ended, but never past the limit.
    pub fn grow(&mut self) -> io::Result<()> {
        self.fill((self.buffer.len() * 2).clamp(FIRST_CHUNK_BYTES, RECORD_LIMIT))
    }

    /// The whole records in the buffer.
    pub fn peek(&self, layout: &impl Layout) -> &[u8] {
        &self.buffer[..if self.at_end { self.buffer.len() } else { layout.whole_records(&self.buffer) }]
    }

    pub fn next(&mut self, layout: &impl Layout) -> io::Result<Option<Cut>> {
        if !self.is_eager {
            self.fill(self.chunk_bytes)?;
        }
        self.chunk_bytes = (self.chunk_bytes * 2).min(CHUNK_BYTES);
        loop {
            let whole = self.peek(layout).len();
            if whole > 0 || self.at_end {
                return Ok((whole > 0).then(|| Cut::Records(self.take(whole))));
            }
            match self.buffer.len() {
                length if length < self.chunk_bytes => self.fill(self.chunk_bytes)?,
                ..RECORD_LIMIT => self.grow()?,
                // The line opens a quote that does not close within the limit.
                _ if memchr(b'\n', &self.buffer).is_some() => {
                    return Ok(Some(Cut::Records(self.take(line_length(&self.buffer)))));
                }
                _ => return self.skip_line().map(Some),
            }
        }
    }

    pub fn take(&mut self, length: usize) -> Vec<u8> {
        self.taken.bytes += length as u64;
        if self.is_checking {
            let mut checksum = crc32fast::Hasher::new_with_initial(self.taken.checksum);
            checksum.update(&self.buffer[..length]);
            self.taken.checksum = checksum.finalize();
        }
        let rest = self.buffer.split_off(length);
        std::mem::replace(&mut self.buffer, rest)
    }

    fn skip_line(&mut self) -> io::Result<Cut> {
        let start = self.buffer[..OVERSIZED_KEPT].to_vec();
        while !self.at_end && memchr(b'\n', &self.buffer).is_none() {
            self.take(self.buffer.len());
            self.fill(CHUNK_BYTES)?;
        }
        self.take(line_length(&self.buffer));
        Ok(Cut::Oversized(start))
    }
}
