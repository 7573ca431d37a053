//! Writes blocks to the store while the workers go on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};

use crossbeam_channel::Sender;
use xxhash_rust::xxh3::xxh3_64;

use super::{Extent, Store, crash_point};
use crate::runtime::Failure;
use crate::{Error, Result};

/// How many files a process writes at once. As many again may wait; then workers do.
const THREADS: usize = 4;

const EXTENSION: &str = ".blocks";

/// The instance that wrote a file, unless the file is someone else's.
pub(super) fn instance_of(file: &str) -> Option<u64> {
    let numbers: Vec<u64> =
        file.strip_suffix(EXTENSION)?.split('-').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    (numbers.len() == 3).then(|| numbers[0])
}

struct Upload {
    file: String,
    bytes: Vec<u8>,
    pending: Arc<AtomicUsize>,
    worker: Thread,
}

/// A process's threads that write files. They end when this is dropped.
pub(crate) struct Uploads(Sender<Upload>);

impl Uploads {
    pub fn start(store: &Store, failure: &Failure) -> Result<Self> {
        let (sender, uploads) = crossbeam_channel::bounded::<Upload>(THREADS);
        for _ in 0..THREADS {
            let (uploads, store, failure) = (uploads.clone(), store.clone(), failure.clone());
            let work = move || {
                for Upload { file, bytes, pending, worker } in
                    uploads.iter().filter(|_| !failure.has_happened())
                {
                    match store.put(&file, bytes) {
                        Ok(()) => drop(pending.fetch_sub(1, Ordering::Release)),
                        Err(error) => failure.set(error),
                    }
                    crash_point("upload");
                    worker.unpark();
                }
            };
            thread::Builder::new()
                .name("upload".into())
                .spawn(work)
                .map_err(|cause| Error::Start(cause.to_string()))?;
        }
        Ok(Self(sender))
    }
}

/// Gathers one worker's blocks into files.
pub(crate) struct Bundler {
    uploads: Sender<Upload>,
    /// Starts with the instance's number, which tells clean-up whose file it is.
    prefix: String,
    file_bytes: usize,
    files: u64,
    bytes: Vec<u8>,
    pending: Arc<AtomicUsize>,
}

impl Bundler {
    pub fn new(uploads: &Uploads, instance: u64, worker: usize, file_bytes: usize) -> Self {
        let (uploads, prefix) = (uploads.0.clone(), format!("{instance}-{worker}"));
        Self { uploads, prefix, file_bytes, files: 0, bytes: Vec::new(), pending: Arc::default() }
    }

    fn file(&self) -> String {
        format!("{}-{}{EXTENSION}", self.prefix, self.files)
    }

    pub fn add(&mut self, block: Vec<u8>) -> Extent {
        if block.len() >= self.file_bytes {
            self.flush();
        }
        let (offset, length) = (self.bytes.len() as u64, block.len() as u64);
        let extent = Extent { file: self.file(), offset, length, checksum: xxh3_64(&block) };
        if self.bytes.is_empty() {
            self.bytes = block
        } else {
            self.bytes.extend(block)
        }
        if self.bytes.len() >= self.file_bytes {
            self.flush();
        }
        extent
    }

    pub fn flush(&mut self) {
        if !self.bytes.is_empty() {
            self.pending.fetch_add(1, Ordering::Relaxed);
            let (file, bytes) = (self.file(), std::mem::take(&mut self.bytes));
            let upload =
                Upload { file, bytes, pending: Arc::clone(&self.pending), worker: thread::current() };
            self.uploads.send(upload).expect("the threads outlive every sender");
            self.files += 1;
        }
    }

    /// Whether all that was flushed is durable.
    pub fn is_done(&self) -> bool {
        self.pending.load(Ordering::Acquire) == 0
    }
}
