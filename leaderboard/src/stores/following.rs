//! Tells a store which window of each series is the newest.

use std::sync::Arc;

use tidewheel_dataflow::source::Progress;
use tidewheel_dataflow::{Bookmark, Result, Resume, Sink, Tick, Timing};
use tidewheel_operators::Window;

use crate::{Revision, Series, newest_in_replay};

/// How a job goes on.
#[derive(Clone)]
pub enum Course {
    /// It replays this source.
    Replay(Progress),
    /// It is live. This gives the newest boards that it has committed, for a store that joins it now.
    Live(Arc<dyn Fn() -> Result<Vec<Revision>> + Send + Sync>),
}

/// A sink of boards.
pub(super) trait Shows: Sink<Self::Record> {
    type Record;

    fn revise(&mut self, revision: Revision, is_newest: bool) -> Result<()>;

    fn move_on(&mut self, series: usize, newest: Window) -> Result<()>;

    /// The newest window of a series, as far as it knows from a checkpoint.
    fn resumed_window(&self, _series: usize) -> Option<Window> {
        None
    }
}

pub(super) struct Following<S> {
    store: S,
    series: Vec<Series>,
    timing: Timing,
    course: Course,
    newest: Vec<Option<Window>>,
    /// Boards from before the store joined, and a failure that had no one to be told to.
    earlier: Vec<Revision>,
    outcome: Result<()>,
}

impl<S: Shows> Following<S> {
    pub fn new(store: S, series: &[Series], timing: Timing, course: &Course) -> Self {
        let (newest, course) = (vec![None; series.len()], course.clone());
        Self { store, series: series.into(), timing, course, newest, earlier: Vec::new(), outcome: Ok(()) }
    }

    /// The last window that may be the newest, if there is a limit.
    fn limit(&self, series: usize) -> Option<Window> {
        let Course::Replay(source) = &self.course else { return None };
        newest_in_replay(&self.series[series].windows, self.timing, source)
    }

    fn reach(&mut self, series: usize, window: Window) -> Result<()> {
        let window = self.limit(series).map_or(window, |limit| limit.min(window));
        if Some(window) > self.newest[series] {
            self.newest[series] = Some(window);
            self.store.move_on(series, window)?;
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        std::mem::replace(&mut self.outcome, Ok(()))?;
        std::mem::take(&mut self.earlier).into_iter().try_for_each(|revision| self.write(revision))
    }

    fn finish(&mut self) -> Result<()> {
        self.catch_up()?;
        (0..self.series.len())
            .try_for_each(|series| self.limit(series).map_or(Ok(()), |last| self.reach(series, last)))
    }
}

impl<S: Shows> Sink<Revision> for Following<S> {
    fn resume(&mut self, from: Resume) -> Result<()> {
        if let (Resume::Start, Course::Live(committed)) = (&from, &self.course) {
            self.earlier = committed()?;
        }
        self.store.resume(from)?;
        self.newest = (0..self.series.len()).map(|series| self.store.resumed_window(series)).collect();
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        self.store.open()
    }

    fn write(&mut self, revision: Revision) -> Result<()> {
        let (series, window) = (revision.board.series, revision.board.window);
        self.catch_up()?;
        if Some(window) > self.newest[series] {
            self.reach(series, window)?;
        }
        self.store.revise(revision, self.newest[series] == Some(window))
    }

    fn flush(&mut self) -> Result<()> {
        self.store.flush()
    }

    fn awaits_commits(&self) -> bool {
        self.store.awaits_commits()
    }

    fn end_tick(&mut self, tick: Tick) {
        let moved = self.catch_up().and_then(|()| {
            (0..self.series.len()).try_for_each(|series| {
                let (windows, pane) = (&self.series[series].windows, tick.time() - self.timing.refresh());
                self.reach(series, windows.window(windows.bucket_of(pane, self.timing), self.timing))
            })
        });
        self.outcome = moved.and_then(|()| self.store.flush());
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        std::mem::replace(&mut self.outcome, Ok(())).and_then(|()| self.store.bookmark())
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        if is_finished {
            self.finish()?;
        }
        self.store.end_run(is_finished)
    }

    fn close(&mut self) -> Result<()> {
        self.finish().and_then(|()| self.store.close())
    }
}
