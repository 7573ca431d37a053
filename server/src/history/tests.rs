use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::time::Duration;

use jiff::tz::TimeZone;
use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use tidewheel_dataflow::checkpoint::Store;
use tidewheel_dataflow::source::{Partition, Records, Watermarks};
use tidewheel_dataflow::{Deployment, Pipeline, Result, Span, Text};
use tidewheel_leaderboard::{Revision, Scope};
use tidewheel_operators::{Emit, Rank, Revisions, TopK};

use super::*;

const TICKS: i64 = 150;
const KEEPING: BoardRetention = BoardRetention { revisions: Span::seconds(20), boards: Span::seconds(50) };

/// A second, a video and a region.
type View = (i64, u8, u8);

/// Gives a tick's views each time that the last has been committed.
struct Paced(mpsc::Receiver<Records<View>>);

impl Partition for Paced {
    type Chunk = Records<View>;
    const IS_TIMED_BY_RECORDS: bool = false;

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Records<View>>>> {
        waker.wake_by_ref();
        self.0
            .recv_timeout(Duration::from_millis(1))
            .map_or(Poll::Pending, |views| Poll::Ready(Ok(Some(views))))
    }
}

fn scope(region: u8) -> Scope {
    Scope { region: Text::new(&region.to_string()), ..Scope::default() }
}

/// Holds a shelf to the rules, given all revisions up to its tick.
fn check(shelf: &Shelf, all: &[Revision]) {
    let now = shelf.tick.unwrap().time();
    for (at, revision) in all.iter().enumerate() {
        let (board, boards) = (&revision.board, (revision.board.series, &revision.board.group));
        let next = all[at + 1..].iter().find(|later| later.board == *board);
        let expected = match () {
            () if board.series == 0 && board.window.end + Span::seconds(3) + KEEPING.boards < now => {
                Err(Missing::BoardGone)
            }
            () if next.is_some_and(|next| next.as_of.time() + KEEPING.revisions < now) => {
                Err(Missing::RevisionGone)
            }
            () => Ok(revision.clone()),
        };
        let number = next.is_some().then_some(revision.number);
        assert_eq!(shelf.find(boards, Some(board.window.end), number).unwrap(), expected);
    }
    let (mut place, mut streamed) = (shelf.start(), Vec::new());
    while place < shelf.end() {
        let (more, next) = shelf.after((0, &scope(0)), place, EventTime::MIN, 3).unwrap();
        streamed.extend(more);
        place = next;
    }
    let recent = all
        .iter()
        .filter(|it| (it.board.series, &it.board.group) == (0, &scope(0)) && Cursor::of(it) > shelf.start());
    assert_eq!(streamed, Vec::from_iter(recent.cloned()));
}

#[test]
fn just_what_is_kept_can_be_read_from_few_volumes_of_bounded_size() {
    let (folder, second) = (tempfile::tempdir().unwrap(), Span::seconds(1));
    let series = ["4s/2s", "1d"].map(|name| Series::parse(name, second, &TimeZone::UTC).unwrap());
    let timing = Timing::new(second, Span::seconds(3));
    let history = History::of(series.to_vec(), timing, timing.into(), KEEPING);
    let mut deployment = Deployment::new(1);
    let state = deployment.state.insert(folder.path().display().to_string()).clone();
    let (monitor, stop, store) =
        (deployment.monitor.clone(), deployment.stop.clone(), Store::open(&state).unwrap());
    let ((views, paced), (collected, revisions), own) =
        (mpsc::channel(), mpsc::channel(), Arc::clone(&history));
    let run = std::thread::spawn(move || {
        let (pipeline, watermarks) =
            (Pipeline::new(second), Watermarks::default().allowed_lateness(Span::seconds(3)));
        let views =
            pipeline.read(vec![Paced(paced)]).event_time(|view| EventTime::from_seconds(view.0), watermarks);
        let top = TopK { k: 3, series: series.map(|series| series.windows).to_vec(), provisional: true };
        let cells = views.fail_on_rejects().map(|(_, video, region)| (Text::new(&video.to_string()), region));
        let all = cells.top_k(top, |region| [scope(*region)]).revisions(None, Emit::All);
        collected.send(all.clone().collect()).unwrap();
        all.operator(OPERATOR, |all| all.write(HistorySink::new(&own)));
        pipeline.run_with(deployment).unwrap_err()
    });

    let (revisions, mut rng) = (revisions.recv().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut all, mut known, mut sizes) = (Vec::new(), 0, Vec::new());
    for tick in 10..TICKS {
        // The last region falls silent, and its board of the day must stay.
        let regions = if tick < 20 { 4 } else { 3 };
        let view = |_| (tick - rng.random_range(1..4), rng.random_range(0..5), rng.random_range(0..regions));
        views
            .send((0..6).map(view).collect::<Records<_>>().then_watermark(EventTime::from_seconds(tick)))
            .unwrap();
        let shelf = loop {
            known =
                monitor.next_commit(known, Duration::from_secs(60)).expect("each tick is committed").number;
            let bookmark = store.checkpoint(known).unwrap().and_then(|it| store.bookmark(&it, OPERATOR));
            let shelf = Shelf::new(&history, bookmark.as_ref()).unwrap();
            if shelf.tick.is_some_and(|last| last.time() == EventTime::from_seconds(tick)) {
                break shelf;
            }
        };
        all.extend(revisions.take());
        sizes.push((shelf.volumes.len(), shelf.volumes.iter().map(|volume| volume.bytes()).sum::<usize>()));
        if tick % 20 == 9 {
            check(&shelf, &all);
            shelf.forget_others();
            // The tidying may just have read one that has come since.
            assert!(history.indexes.len() <= shelf.volumes.len() + 1, "indexes of deleted volumes are kept");
        }
    }
    stop.store(true, std::sync::atomic::Ordering::Relaxed);
    run.join().unwrap();
    let (volumes, bytes) = *sizes[sizes.len() - 20..].iter().min_by_key(|(_, bytes)| *bytes).unwrap();
    assert!(volumes < 40 && bytes < sizes[19].1 * 4, "{sizes:?}");
}
