//! The files of a log. Each is named after the place of its start, and holds a title line and frames.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tidewheel_dataflow::checkpoint::{create_private_folder, open_private_file, sync_name};
use tidewheel_dataflow::{Cluster, Error, EventTime, Result};

use super::Place;
use super::frame::{HEADER_BYTES, Header, MAGIC};
use super::sync_mark::read_synced_offset;

const NAME: &str = "tidewheel-log";
const FORMAT: u32 = 1;
const ID_LETTERS: usize = 16;
/// The name, a format of one digit and the id, with two spaces and a line end.
pub(super) const TITLE_BYTES: u64 = (NAME.len() + ID_LETTERS + 4) as u64;
/// A process that has just been killed may hold the lock for a moment more.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn path_of(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start:020}.log"))
}

/// The segment that is being written.
pub(super) struct Tail {
    pub file: File,
    pub start: u64,
    pub length: u64,
    pub opened: Instant,
}

impl Tail {
    /// Makes a segment, which appears with its title or not at all.
    pub fn create(folder: &Path, id: &str, start: u64) -> io::Result<Self> {
        let draft = folder.join("next");
        let mut file = open_private_file(&draft)?;
        file.set_len(0)?;
        file.write_all(format!("{NAME} {FORMAT} {id}\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path_of(folder, start))?;
        sync_name(&path_of(folder, start))?;
        Ok(Self { file, start, length: TITLE_BYTES, opened: Instant::now() })
    }

    pub fn end(&self) -> u64 {
        self.start + self.length
    }

    /// Drops all that is beyond its length.
    pub fn cut_back(&mut self) -> io::Result<()> {
        self.file.set_len(self.length)?;
        self.file.seek(SeekFrom::Start(self.length))?;
        self.file.sync_all()
    }
}

pub(super) struct Opened {
    pub id: String,
    pub segments: BTreeMap<u64, Option<SystemTime>>,
    pub tail: Tail,
    pub last_received: Option<EventTime>,
    pub lock: File,
}

pub(super) fn refusal(folder: &Path, problem: &str) -> Error {
    Error::State(format!(
        "the log in {} {problem}. Going on would lose records that were acknowledged. Put the log back, or start \
         afresh with a new state and a new log",
        folder.display()
    ))
}

/// For a frame at `offset` in the segment that starts at `start`.
pub(super) fn create_damage_error(directory: &Path, start: u64, offset: u64) -> Error {
    Error::Damaged {
        path: path_of(directory, start).display().to_string(),
        cause: format!("the acknowledged write at byte {offset} is truncated, or fails its checksum"),
        remedy: "It is left as it is. Put a good copy back".into(),
    }
}

impl Place {
    /// Fails unless the log `id`, which has the places from `first` to `end`, has all that it had then.
    pub(super) fn check(&self, folder: &Path, id: &str, (first, end): (u64, u64)) -> Result<()> {
        let problem = match () {
            () if self.log != id => "is not the one that the checkpoint has read".into(),
            () if end < self.synced => {
                format!("is {} bytes shorter than the checkpoint expects", self.synced - end)
            }
            () if self.read < first => {
                format!("starts at offset {first}, after the offset {} to resume from", self.read)
            }
            () => return Ok(()),
        };
        Err(refusal(folder, &problem))
    }
}

pub(super) fn open(folder: &Path, expected: Option<&Place>) -> Result<Opened> {
    let failed = |cause| Error::Write { name: format!("the log in {}", folder.display()), cause };
    if expected.is_some() && !folder.is_dir() {
        return Err(refusal(folder, "is missing"));
    }
    create_private_folder(folder).map_err(failed)?;
    let lock = lock(folder).map_err(failed)?;
    let mut found = list(folder).map_err(failed)?;
    if found.is_empty() && expected.is_some() {
        return Err(refusal(folder, "is missing"));
    } else if found.is_empty() {
        Tail::create(folder, &Cluster::random_secret()?[..ID_LETTERS], 0).map_err(failed)?;
        found = list(folder).map_err(failed)?;
    }
    let mut ends = found.iter().map(|(start, file)| start + file.len()).zip(found.keys().skip(1));
    if let Some((end, _)) = ends.find(|(end, next)| end != *next) {
        return Err(refusal(folder, &format!("has a gap after byte {end}")));
    }

    let (first, start) =
        (*found.keys().next().expect("not empty"), *found.keys().next_back().expect("not empty"));
    let path = path_of(folder, start);
    let bytes = fs::read(&path).map_err(failed)?;
    let id = id_in(&bytes).map_err(|problem| refusal(folder, &problem))?;
    let (length, last_received) = whole_frames(&bytes);
    // Only an unsynced write can be torn. The sync mark, or a later frame, shows that an invalid one was synced.
    let later = memchr::memmem::find_iter(&bytes[length..], &MAGIC);
    let later =
        later.filter_map(|at| Header::of_whole_frame(&bytes[length + at..])).map(|header| header.synced);
    if later.chain(read_synced_offset(folder, &id)).any(|synced| synced > start + length as u64) {
        return Err(create_damage_error(folder, start, length as u64));
    }
    expected.map_or(Ok(()), |place| place.check(folder, &id, (first, start + length as u64)))?;
    if bytes.len() > length {
        tracing::warn!(
            "dropping the last {} bytes of {}, which are not a whole write",
            bytes.len() - length,
            path.display()
        );
    }
    let file = File::options().write(true).open(path).map_err(failed)?;
    let mut tail = Tail { file, start, length: length as u64, opened: Instant::now() };
    tail.cut_back().map_err(failed)?;
    let segments = found.into_iter().map(|(start, file)| (start, file.modified().ok())).collect();
    Ok(Opened { id, segments, tail, last_received, lock })
}

pub(super) fn lock(folder: &Path) -> io::Result<File> {
    let (file, began) = (open_private_file(&folder.join("lock"))?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                std::thread::sleep(LOCK_PATIENCE / 100)
            }
            Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process is using it")),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
    }
}

pub(super) fn list(folder: &Path) -> io::Result<BTreeMap<u64, fs::Metadata>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let start = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        if let Some(start) = start.filter(|start| path_of(folder, *start) == path) {
            found.insert(start, path.metadata()?);
        }
    }
    Ok(found)
}

pub(super) fn id_in(segment: &[u8]) -> Result<String, String> {
    let title = segment.lines().next().and_then(io::Result::ok).unwrap_or_default();
    match title.split(' ').collect::<Vec<_>>()[..] {
        [NAME, format, id] if format.parse() == Ok(FORMAT) && segment.len() as u64 >= TITLE_BYTES => {
            Ok(id.into())
        }
        [NAME, format, ..] if format.parse().is_ok_and(|format: u32| format > FORMAT) => {
            Err(format!("has format {format}, and this version of tidewheel reads up to {FORMAT}"))
        }
        _ => Err("has a last file that is not a segment".into()),
    }
}

/// How far a segment is undamaged, and when the last of that was received.
fn whole_frames(segment: &[u8]) -> (usize, Option<EventTime>) {
    let (mut length, mut received) = (TITLE_BYTES as usize, None);
    while let Some(header) = Header::of_whole_frame(&segment[length..]) {
        (length, received) = (length + HEADER_BYTES + header.length as usize, Some(header.received));
    }
    (length, received)
}
