//! A regular file that gets each line once, however often the run is resumed.
//!
//! A resumed run writes again what came after its checkpoint. As long as that is what the file has,
//! the file is left alone, so a reader never sees a line go. After an upgrade it must be: other
//! results would replace lines that readers may have acted on.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::checkpoint::sync_name;

/// How many bytes before a bookmark are compared, to tell that it is the same file.
const TAIL_BYTES: u64 = 4096;
/// How long a fenced instance may take to let go of the file.
const HANDOVER: Duration = Duration::from_secs(15);

pub(super) struct OutputFile {
    file: File,
    /// How much of it this job has written.
    length: u64,
    beyond: Beyond,
    /// The end of the whole lines that the file had at an upgrade. They must be written again unchanged.
    protected_length: u64,
}

/// What the file has after that.
enum Beyond {
    Nothing,
    Old,
    /// This many bytes that are likely to be written again.
    Repeated(u64),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Written {
    bytes: u64,
    tail_checksum: u32,
    /// Present until a run has matched all lines that preceded an upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    protected_bytes: Option<u64>,
}

impl OutputFile {
    pub fn new(file: File, path: &Path, is_checkpointed: bool) -> io::Result<Self> {
        let started = Instant::now();
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if !is_checkpointed || started.elapsed() > HANDOVER {
                return Err(io::Error::other(
                    "another process, source or sink is using it; give each a file of its own",
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        if is_checkpointed {
            sync_name(path)?;
        }
        Ok(Self { file, length: 0, beyond: Beyond::Old, protected_length: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    fn read(&mut self, from: u64, to: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(from))?;
        (&self.file).take(to - from).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn tail_checksum(&mut self, length: u64) -> io::Result<u32> {
        self.read(length.saturating_sub(TAIL_BYTES), length).map(|tail| crc32fast::hash(&tail))
    }

    fn starts_with(&mut self, written: &Written) -> io::Result<bool> {
        Ok(self.file.metadata()?.len() >= written.bytes
            && self.tail_checksum(written.bytes)? == written.tail_checksum)
    }

    /// Goes on from a checkpoint.
    pub fn resume(&mut self, written: &Written) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        if !self.starts_with(written)? {
            return Err(io::Error::other(format!(
                "the checkpoint has written {} bytes of output, and this file, of {size}, does not start with them. \
                 Put that output back, or give this job a state of its own",
                written.bytes
            )));
        }
        (self.length, self.beyond) = (written.bytes, Beyond::Repeated(size - written.bytes));
        self.protected_length = written.protected_bytes.unwrap_or(0).min(size);
        Ok(())
    }

    /// Resumes from a savepoint of the newest checkpoint. A file that has been replaced since is appended to.
    pub fn upgrade(&mut self, written: &Written) -> io::Result<()> {
        if !self.starts_with(written)? {
            return self.append(written);
        }
        self.resume(written)?;
        self.protected_length = self.find_last_line_end(written.bytes)?;
        Ok(())
    }

    /// Goes on after all that the file has, but for a line that a crash of this job has cut off.
    pub fn append(&mut self, written: &Written) -> io::Result<()> {
        self.length = match self.starts_with(written)? {
            true => self.find_last_line_end(written.bytes)?,
            false => self.file.metadata()?.len(),
        };
        Ok(())
    }

    /// The offset after the file's last newline, but at least `min_offset`.
    fn find_last_line_end(&mut self, min_offset: u64) -> io::Result<u64> {
        let mut end = self.file.metadata()?.len();
        while end > min_offset {
            let start = end.saturating_sub(TAIL_BYTES).max(min_offset);
            if let Some(index) = memchr::memrchr(b'\n', &self.read(start, end)?) {
                return Ok(start + index as u64 + 1);
            }
            end = start;
        }
        Ok(min_offset)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if let Beyond::Repeated(left) = self.beyond {
            let existing = self.read(self.length, self.length + left.min(bytes.len() as u64))?;
            let matched = existing.iter().zip(bytes).take_while(|(old, new)| old == new).count();
            (self.length, self.beyond) =
                (self.length + matched as u64, Beyond::Repeated(left - matched as u64));
            bytes = &bytes[matched..];
        }
        if !bytes.is_empty() {
            self.cut_off()?;
            self.file.seek(SeekFrom::Start(self.length))?;
            self.file.write_all(bytes)?;
            self.length += bytes.len() as u64;
        }
        Ok(())
    }

    /// Drops whatever this job has not written.
    pub fn cut_off(&mut self) -> io::Result<()> {
        if self.length < self.protected_length {
            return Err(io::Error::other(format!(
                "the upgraded job's results differ, at byte {}, from lines that were written after the savepoint. The \
                 file is unchanged. To keep those lines and append the new results, make this a rollback: `tidewheel \
                 state restore STATE SAVEPOINT --rollback`. Or restore it again, run the previous version, stop that \
                 with SIGTERM, and upgrade from there",
                self.length
            )));
        }
        match std::mem::replace(&mut self.beyond, Beyond::Nothing) {
            Beyond::Nothing | Beyond::Repeated(0) => Ok(()),
            _ => self.file.set_len(self.length),
        }
    }

    /// What has been written, and a handle to make it durable with.
    pub fn written(&mut self) -> io::Result<(Written, File)> {
        Ok((
            Written {
                bytes: self.length,
                tail_checksum: self.tail_checksum(self.length)?,
                protected_bytes: Some(self.protected_length).filter(|bytes| *bytes > self.length),
            },
            self.file.try_clone()?,
        ))
    }
}
