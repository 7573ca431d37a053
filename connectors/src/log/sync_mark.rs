//! The file that records how far the log was synced, so that damage is told from a torn write.
//!
//! It is overwritten in place before each acknowledgement, and synced when the writer is next idle. So it may
//! trail the log after a power failure, but is never ahead of it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tidewheel_dataflow::checkpoint::{open_private_file, sync_name};

const FILE_NAME: &str = "synced";
const FORMAT: u32 = 1;

fn format_mark(log_id: &str, offset: u64) -> String {
    let line = format!("tidewheel-log-synced {FORMAT} {log_id} {offset:020}");
    format!("{line} {:08x}\n", crc32fast::hash(line.as_bytes()))
}

/// The offset up to which the log `log_id` is known to be durable. A damaged mark says nothing.
pub(super) fn read_synced_offset(directory: &Path, log_id: &str) -> Option<u64> {
    let mark = std::fs::read_to_string(directory.join(FILE_NAME)).ok()?;
    mark.split(' ').nth(3)?.parse().ok().filter(|offset| format_mark(log_id, *offset) == mark)
}

pub(super) struct SyncMark {
    path: PathBuf,
    /// Opened at the first write, so that a log on a full disk still opens.
    file: Option<File>,
    is_dirty: bool,
}

impl SyncMark {
    pub fn new(directory: &Path) -> Self {
        Self { path: directory.join(FILE_NAME), file: None, is_dirty: false }
    }

    pub fn write(&mut self, log_id: &str, offset: u64) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = open_private_file(&self.path)?;
                sync_name(&self.path)?;
                self.file.insert(file)
            }
        };
        self.is_dirty = true;
        file.rewind().and_then(|()| file.write_all(format_mark(log_id, offset).as_bytes()))
    }

    /// A failure only leaves the mark on disk behind, and the next call tries again.
    pub fn sync(&mut self) {
        self.is_dirty = self.is_dirty && self.file.as_ref().is_some_and(|file| file.sync_data().is_err());
    }
}
