use std::fs;
use std::task::Poll;

use tidewheel_dataflow::source::{Chunk, Partition};

use super::*;
use crate::{ByRecord, Json, by_format};

const KEEP_ALL: Retention = Retention { age: Duration::MAX, bytes: u64::MAX, has_reader: true };

type Numbers = LogPartition<ByRecord<Json<u64>>>;

fn append(log: &Log, numbers: std::ops::Range<u64>) -> Result<EventTime, Refusal> {
    let (done, outcome) = std::sync::mpsc::channel();
    log.append(numbers.map(|number| format!("{number}\n")).collect::<String>().into(), move |_, it| {
        done.send(it).unwrap()
    });
    outcome.recv().unwrap()
}

fn reader(log: &Log, from: Option<Bookmark>) -> Numbers {
    let mut reader = log.source(by_format(Json::default()), Span::ZERO).remove(0);
    reader.resume(from).unwrap();
    reader
}

fn read_all(reader: &mut Numbers) -> Vec<u64> {
    let mut numbers = Vec::new();
    while let Poll::Ready(chunk) = reader.read(Waker::noop()) {
        numbers.extend(
            chunk.unwrap().unwrap().decode().records.into_iter().map(|parsed| parsed.record.unwrap()),
        );
    }
    numbers
}

fn refusal(folder: &Path, bookmark: Option<&Bookmark>) -> String {
    Log::open(folder, KEEP_ALL, bookmark).err().expect("it is refused").to_string()
}

#[test]
fn a_write_that_is_torn_at_any_byte_loses_nothing_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (log, path) =
        (Log::open(folder.path(), KEEP_ALL, None).unwrap(), segments::path_of(folder.path(), 0));
    append(&log, 0..3).unwrap();
    let acknowledged = fs::read(&path).unwrap().len();
    let sync_mark = fs::read(folder.path().join("synced")).unwrap();
    append(&log, 3..6).unwrap();
    drop(log);
    let whole = fs::read(&path).unwrap();
    for length in acknowledged..whole.len() {
        fs::write(folder.path().join("synced"), &sync_mark).unwrap();
        fs::write(&path, &whole[..length]).unwrap();
        let log = Log::open(folder.path(), KEEP_ALL, None).unwrap();
        append(&log, 9..10).unwrap();
        assert_eq!(read_all(&mut reader(&log, None)), [0, 1, 2, 9]);
    }
}

#[test]
fn each_flipped_bit_in_an_acknowledged_write_is_refused_until_that_write_is_discarded() {
    let directory = tempfile::tempdir().unwrap();
    let (log, path) =
        (Log::open(directory.path(), KEEP_ALL, None).unwrap(), segments::path_of(directory.path(), 0));
    append(&log, 0..3).unwrap();
    let second_write = fs::read(&path).unwrap().len();
    append(&log, 3..6).unwrap();
    drop(log);
    let original = fs::read(&path).unwrap();
    for index in segments::TITLE_BYTES as usize..original.len() {
        let mut damaged = original.clone();
        damaged[index] ^= 1 << (index % 8);
        fs::write(&path, &damaged).unwrap();
        assert!(refusal(directory.path(), None).contains(&format!("{} is damaged", path.display())));
        assert!(Log::verify(directory.path(), None, OnDamage::Refuse).is_err());
        assert_eq!(fs::read(&path).unwrap(), damaged);

        assert_eq!(Log::verify(directory.path(), None, OnDamage::Discard).unwrap(), 34);
        let log = Log::open(directory.path(), KEEP_ALL, None).unwrap();
        assert_eq!(
            read_all(&mut reader(&log, None)),
            if index < second_write { [3, 4, 5] } else { [0, 1, 2] }
        );
    }
}

#[test]
fn a_log_that_is_short_missing_replaced_or_newer_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (log, path) =
        (Log::open(folder.path(), KEEP_ALL, None).unwrap(), segments::path_of(folder.path(), 0));
    append(&log, 0..3).unwrap();
    let bookmark = reader(&log, None).bookmark().unwrap();
    drop(log);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert!(refusal(folder.path(), None).contains("the acknowledged write at byte 33 is truncated"));
    fs::remove_file(folder.path().join("synced")).unwrap();
    assert!(
        refusal(folder.path(), bookmark.as_ref()).contains("34 bytes shorter than the checkpoint expects")
    );
    fs::write(&path, "tidewheel-log 2 anything\n").unwrap();
    assert!(refusal(folder.path(), None).contains("has format 2"));
    fs::remove_file(&path).unwrap();
    assert!(refusal(folder.path(), bookmark.as_ref()).contains("is missing"));
    drop(Log::open(folder.path(), KEEP_ALL, None).unwrap());
    assert!(refusal(folder.path(), bookmark.as_ref()).contains("is not the one"));
}

#[test]
fn only_what_a_committed_checkpoint_has_read_is_deleted_and_a_full_log_refuses() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path(), Retention { bytes: 4_000, ..KEEP_ALL }, None).unwrap();
    let taken =
        (0..).take_while(|batch| append(&log, batch * 100..(batch + 1) * 100).is_ok()).count() as u64 * 100;
    assert_eq!(append(&log, 0..1), Err(Refusal::Full));

    let mut first = reader(&log, None);
    assert_eq!(read_all(&mut first), Vec::from_iter(0..taken));
    let committed = first.bookmark().unwrap();
    assert_eq!(append(&log, 0..1), Err(Refusal::Full));
    first.bookmark().unwrap();
    append(&log, taken..taken + 300).and_then(|_| append(&log, taken + 300..taken + 301)).unwrap();
    drop(log);

    assert!(!segments::path_of(folder.path(), 0).exists());
    let log = Log::open(folder.path(), KEEP_ALL, committed.as_ref()).unwrap();
    assert_eq!(read_all(&mut reader(&log, committed)), Vec::from_iter(taken..taken + 301));
}

#[test]
fn a_batch_of_many_frames_is_read_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path(), KEEP_ALL, None).unwrap();
    append(&log, 0..200_000).unwrap();
    assert_eq!(read_all(&mut reader(&log, None)), Vec::from_iter(0..200_000));
}

#[test]
fn nothing_is_acknowledged_once_the_log_has_been_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path(), KEEP_ALL, None).unwrap();
    folder.close().unwrap();
    assert!(append(&log, 0..1).unwrap_err().to_string().contains("has been deleted"));
}
