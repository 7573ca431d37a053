//! The thread that writes a log, a group of appends at a time, and deletes what is no longer kept.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use tidewheel_dataflow::EventTime;

use super::frame::{HEADER_BYTES, Header};
use super::segments::{TITLE_BYTES, Tail, path_of};
use super::sync_mark::SyncMark;
use super::{Refusal, Shared};

/// A frame is decoded as one chunk, which should fit in the cache.
const FRAME_BYTES: usize = 256 << 10;
const SEGMENT_BYTES: u64 = 64 << 20;
/// Retention goes by whole segments, so each is at most this part of what is kept.
const SEGMENTS_KEPT: u32 = 8;
const RETENTION_CHECK: Duration = Duration::from_secs(1);

pub(super) fn write_until_closed(log: &Shared, mut tail: Tail) {
    // After a failure, the file may hold more than its length says.
    let (mut is_torn, mut sync_mark) = (false, SyncMark::new(&log.folder));
    loop {
        let mut state = log.state.lock();
        if state.waiting.is_empty() && state.is_closed {
            return sync_mark.sync();
        } else if state.waiting.is_empty() {
            log.has_work.wait_for(&mut state, RETENTION_CHECK);
        }
        let ((batches, dones), received): ((Vec<_>, Vec<_>), _) =
            (state.waiting.drain(..).unzip(), state.now());
        state.writing = Some(received);
        drop(state);

        let mended = if is_torn { tail.cut_back() } else { Ok(()) };
        let written =
            mended.and_then(|()| roll(log, &mut tail)).and_then(|()| write(&mut tail, &batches, received));
        is_torn = written.is_err() && tail.cut_back().is_err();
        // If this fails, the lines are durable but not acknowledged, which a failed append allows.
        let written = match batches.is_empty() {
            true => written.map(|()| sync_mark.sync()),
            false => written.and_then(|()| sync_mark.write(&log.id, tail.end())),
        };

        let mut state = log.state.lock();
        (state.synced, state.writing) = (tail.end(), None);
        if !batches.is_empty() {
            state.segments.insert(tail.start, Some(SystemTime::now()));
        }
        let reader = state.reader.take_if(|_| !batches.is_empty());
        drop(state);
        reader.into_iter().for_each(std::task::Waker::wake);
        let outcome = written
            .map(|()| received)
            .map_err(|cause| Refusal::Failed(format!("cannot write the log: {cause}")));
        dones.into_iter().zip(batches).for_each(|(done, lines)| done(&lines, outcome.clone()));
        delete_old(log);
    }
}

fn roll(log: &Shared, tail: &mut Tail) -> io::Result<()> {
    let is_full = tail.length >= SEGMENT_BYTES.min(log.retention.bytes / u64::from(SEGMENTS_KEPT));
    if tail.length > TITLE_BYTES && (is_full || tail.opened.elapsed() > log.retention.age / SEGMENTS_KEPT) {
        *tail = Tail::create(&log.folder, &log.id, tail.end())?;
        let mut state = log.state.lock();
        state.segments.insert(tail.start, None);
        state.synced = tail.end();
        // A reader that is not told would seem to have something left to read.
        state.reader.take().into_iter().for_each(std::task::Waker::wake);
    }
    Ok(())
}

fn write(tail: &mut Tail, batches: &[Vec<u8>], received: EventTime) -> io::Result<()> {
    let (mut file, mut written) = (BufWriter::with_capacity(FRAME_BYTES / 8, &tail.file), 0);
    let mut parts = batches.iter().flat_map(|batch| parts_of(batch)).peekable();
    while parts.peek().is_some() {
        let (mut frame, mut bytes) = (Vec::new(), 0);
        while let Some(part) = parts.next_if(|part| bytes == 0 || bytes + part.len() <= FRAME_BYTES) {
            bytes += part.len();
            frame.push(part);
        }
        file.write_all(&Header::new(&frame, received, tail.end()).to_bytes())?;
        frame.iter().try_for_each(|part| file.write_all(part))?;
        written += HEADER_BYTES + bytes;
    }
    file.into_inner()?;
    if written > 0 {
        tail.file.sync_data()?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::nlink(&tail.file.metadata()?) == 0 {
            return Err(io::Error::other("its file has been deleted"));
        }
    }
    tail.length += written as u64;
    Ok(())
}

/// Runs of whole lines that each about fill a frame.
fn parts_of(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = lines.get(FRAME_BYTES..).and_then(|rest| memchr::memchr(b'\n', rest));
        lines
            .split_off(..end.map_or(lines.len(), |end| FRAME_BYTES + end + 1))
            .filter(|part| !part.is_empty())
    })
}

fn delete_old(log: &Shared) {
    loop {
        let mut state = log.state.lock();
        let mut oldest = state.segments.iter().map(|(start, written)| (*start, *written));
        let (Some((start, written)), Some((end, _))) = (oldest.next(), oldest.next()) else { return };
        let is_old = written.and_then(|at| at.elapsed().ok()).is_some_and(|age| age > log.retention.age);
        let is_read = end <= state.released || !log.retention.has_reader;
        if !(is_read && (is_old || state.synced - start > log.retention.bytes)) {
            return;
        }
        state.segments.remove(&start);
        drop(state);
        match std::fs::remove_file(path_of(&log.folder, start)) {
            // Deleting a later one would leave a gap.
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                log.state.lock().segments.insert(start, written);
                return;
            }
            _ => {}
        }
    }
}
