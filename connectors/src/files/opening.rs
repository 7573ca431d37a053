//! Opens a file, and undoes its compression and its encoding.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use tidewheel_dataflow::{Error, Result};

use super::cutter::Cutter;
use super::{Reading, expand};
use crate::binary::delimited_as_lines;

const COMPRESSED_BUFFER_BYTES: usize = 64 << 10;

pub(super) type Bytes = Box<dyn Read + Send>;

/// Adds up the bytes that pass, before any decompression.
pub(super) struct Metered<R> {
    pub reader: R,
    pub bytes: Arc<AtomicU64>,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.bytes.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// A file that is not a pipe.
pub(super) struct OnDisk {
    pub file: Arc<File>,
    pub size: u64,
    pub modified: Option<SystemTime>,
    pub bytes_read: Arc<AtomicU64>,
}

/// A file of which only the first bytes have been read.
pub(super) struct Opened<'a> {
    pub path: &'a Path,
    pub name: String,
    pub on_disk: Option<OnDisk>,
    magic: Vec<u8>,
    bytes: Bytes,
}

/// Opens each file that the paths stand for, and gives it to `start`.
pub(super) fn open_all<P>(
    paths: &[PathBuf],
    bytes_read: &Arc<AtomicU64>,
    mut start: impl FnMut(Opened<'_>) -> io::Result<P>,
) -> Result<Vec<P>> {
    // Two readers would each get some of its lines.
    static STANDARD_INPUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if paths.iter().any(|path| path == "-" && STANDARD_INPUT_IS_TAKEN.swap(true, Ordering::Relaxed)) {
        return Err(Error::Plan("standard input (`-`) can be read only once".into()));
    }
    let open = |path: &PathBuf| {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        Opened::new(path, name.clone(), bytes_read)
            .and_then(&mut start)
            .map_err(|cause| Error::Read { name, cause })
    };
    expand(paths)?.iter().map(open).collect()
}

/// The first bytes, and all of them.
fn peek(mut bytes: impl Read + Send + 'static) -> io::Result<(Vec<u8>, Bytes)> {
    let mut magic = Vec::new();
    bytes.by_ref().take(5).read_to_end(&mut magic).map_err(cut_off)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(bytes))))
}

/// Says so, if the error means that.
pub(super) fn cut_off(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other(format!("it is cut off ({error})")),
        _ => error,
    }
}

fn is_parquet(magic: &[u8]) -> bool {
    matches!(magic, [b'P', b'A', b'R', b'1'] | [b'P', b'A', b'R', b'1', ..b' '])
}

impl<'a> Opened<'a> {
    pub fn new(path: &'a Path, name: String, bytes_read: &Arc<AtomicU64>) -> io::Result<Self> {
        let (reader, on_disk): (Bytes, _) = if path == "-" {
            (Box::new(io::stdin()), None)
        } else {
            let file = Arc::new(File::open(path)?);
            // This keeps sinks from emptying the file, where the file system has locks.
            file.try_lock_shared().ok();
            let (metadata, bytes_read) = (file.metadata()?, Arc::clone(bytes_read));
            let (size, modified) = (metadata.len(), metadata.modified().ok());
            (
                Box::new(Arc::clone(&file)),
                metadata.is_file().then_some(OnDisk { file, size, modified, bytes_read }),
            )
        };
        let (magic, bytes) = peek(Metered { reader, bytes: Arc::clone(bytes_read) })?;
        Ok(Self { path, name, on_disk, magic, bytes })
    }

    /// The file, if it is Parquet.
    pub fn parquet(&self) -> Option<&OnDisk> {
        self.on_disk.as_ref().filter(|_| is_parquet(&self.magic))
    }

    /// Its text, decompressed and in UTF-8. Binary records become JSON Lines.
    pub fn text(&mut self, reading: &Reading) -> io::Result<Cutter> {
        let unread = |kind| Err(io::Error::other(format!("it is {kind}")));
        let packed = std::mem::replace(&mut self.bytes, Box::new(io::empty()));
        let (magic, bytes) = match self.magic[..] {
            [0x1f, 0x8b, ..] => {
                peek(MultiGzDecoder::new(BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, packed)))?
            }
            // A frame, or a skippable frame as pzstd writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(packed)?;
                // The most that `zstd --long` writes.
                decoder.window_log_max(31)?;
                peek(decoder)?
            }
            _ => (self.magic.clone(), packed),
        };
        let mut is_verbatim = false;
        let text: Bytes = match (&magic[..], &reading.encoding) {
            ([0xfd, b'7', b'z', b'X', ..], _) => {
                return unread("xz; unpack it, or pack it with gzip or zstd");
            }
            ([b'B', b'Z', b'h', b'1'..=b'9', b'1'], _) => {
                return unread("bzip2; unpack it, or pack it with gzip or zstd");
            }
            ([b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..], _) => {
                return unread("a zip archive or a workbook; unpack it, or save it as CSV");
            }
            ([b'O', b'R', b'C', ..b' ' | 0x80.., _] | b"ARROW", _) => {
                return unread("ORC or Arrow; export it as Parquet");
            }
            _ if is_parquet(&magic) && self.parquet().is_some() => {
                return unread("Parquet, which `files::records` reads");
            }
            _ if is_parquet(&magic) => {
                return unread(
                    "Parquet, which cannot be read from a pipe or compressed as a whole; give the plain file",
                );
            }
            #[cfg(feature = "avro")]
            ([b'O', b'b', b'j', 1, ..], _) => {
                Box::new(crate::binary::container_as_lines(bytes).map_err(cut_off)?)
            }
            #[cfg(not(feature = "avro"))]
            ([b'O', b'b', b'j', 1, ..], _) => return unread("Avro, which needs the Cargo feature `avro`"),
            (_, Some(encoding)) => Box::new(delimited_as_lines(bytes, Arc::clone(encoding))),
            _ => {
                // Any byte-order mark starts with a byte beyond ASCII.
                is_verbatim = magic == self.magic && magic.first().is_some_and(u8::is_ascii);
                Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
            }
        };
        Ok(Cutter::new(text, self.on_disk.is_none(), is_verbatim))
    }
}
