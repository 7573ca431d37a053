//! Checks a whole log that is not in use, and replaces damaged frames on request.

use std::fs;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use tidewheel_dataflow::checkpoint::open_private_file;
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result};

use super::frame::{HEADER_BYTES, Header, MAGIC};
use super::segments::{self, TITLE_BYTES, create_damage_error, path_of};
use super::sync_mark::read_synced_offset;
use super::{Log, Place};

/// What [`Log::verify`] does about a frame that fails its checksum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDamage {
    /// Fails, naming the file.
    Refuse,
    /// Copies the frame to a file beside its segment, and overwrites it with blank lines. Its records are lost.
    Discard,
}

impl Log {
    /// Fails unless the log in `directory` has everything after the reader's bookmark `from`, or without one,
    /// everything that it ever had. Returns the number of bytes that it has discarded.
    pub fn verify(directory: &Path, from: Option<&Bookmark>, on_damage: OnDamage) -> Result<u64> {
        let to_error = |cause| Error::Write { name: format!("the log in {}", directory.display()), cause };
        let from = from.map(Bookmark::read::<Place>).transpose()?;
        let found = segments::list(directory).unwrap_or_default();
        let Some((&last_start, _)) = found.last_key_value() else {
            return Err(segments::refusal(directory, "is missing"));
        };
        let _lock = segments::lock(directory).map_err(to_error)?;
        let (first_offset, mut discarded_bytes) = (from.as_ref().map_or(0, |from| from.read), 0);
        for (&start, _) in found.iter().filter(|(start, file)| *start + file.len() >= first_offset) {
            let (path, bytes) =
                (path_of(directory, start), fs::read(path_of(directory, start)).map_err(to_error)?);
            let durable_length = if start == last_start {
                let id = segments::id_in(&bytes).map_err(|problem| segments::refusal(directory, &problem))?;
                let synced = read_synced_offset(directory, &id).max(from.as_ref().map(|from| from.synced));
                let first = *found.keys().next().expect("there is a last one");
                let whole_log = Place { log: id.clone(), read: 0, synced: 0, clock: EventTime::MIN };
                from.as_ref().unwrap_or(&whole_log).check(
                    directory,
                    &id,
                    (first, start + bytes.len() as u64),
                )?;
                synced.unwrap_or(0).saturating_sub(start) as usize
            } else {
                bytes.len()
            };
            for (range, received) in find_damaged_ranges(&bytes, durable_length) {
                if on_damage == OnDamage::Refuse {
                    return Err(create_damage_error(directory, start, range.start as u64));
                }
                discarded_bytes += range.len() as u64;
                discard_range(&path, &bytes, range, received).map_err(to_error)?;
            }
        }
        Ok(discarded_bytes)
    }
}

/// The ranges between valid frames that start below `durable_length`, each with the time of the frame before it.
fn find_damaged_ranges(segment: &[u8], durable_length: usize) -> Vec<(Range<usize>, EventTime)> {
    let (mut offset, mut received, mut ranges) = (TITLE_BYTES as usize, None, Vec::new());
    let parse_frame = |offset: usize| Header::of_whole_frame(segment.get(offset..)?);
    while offset < durable_length {
        if let Some(header) = parse_frame(offset) {
            (offset, received) = (offset + HEADER_BYTES + header.length as usize, Some(header.received));
            continue;
        }
        let candidates = memchr::memmem::find_iter(segment.get(offset..).unwrap_or_default(), &MAGIC);
        let next = candidates.map(|index| offset + index).find(|next| parse_frame(*next).is_some());
        let end = next.unwrap_or(durable_length).max(offset + HEADER_BYTES);
        ranges.push((offset..end, received.unwrap_or(EventTime::from_millis(0))));
        offset = end;
    }
    ranges
}

/// The replacement has the same length, so that all offsets stay valid.
fn discard_range(path: &Path, segment: &[u8], range: Range<usize>, received: EventTime) -> io::Result<()> {
    let mut copy = open_private_file(&path.with_extension(format!("damaged-{}", range.start)))?;
    copy.write_all(&segment[range.start.min(segment.len())..range.end.min(segment.len())])?;
    copy.sync_all()?;
    let (blank_lines, mut file) = (vec![b'\n'; range.len() - HEADER_BYTES], open_private_file(path)?);
    file.seek(SeekFrom::Start(range.start as u64))?;
    file.write_all(&[Header::new(&[&blank_lines], received, 0).to_bytes(), blank_lines].concat())?;
    file.sync_all()
}
