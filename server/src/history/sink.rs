//! Writes revisions to the history.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tidewheel_dataflow::{Bookmark, Result, Resume, Sink, Tick};
use tidewheel_leaderboard::Revision;

use super::volume::{Draft, Volume};
use super::{History, Shelf};

/// Volumes that are being written again. Meanwhile others are only added behind them.
type Tidying = (Range<usize>, JoinHandle<Result<Option<Volume>>>);

pub struct HistorySink {
    shelf: Shelf,
    draft: Draft,
    tidying: Arc<Mutex<Option<Tidying>>>,
}

impl HistorySink {
    pub fn new(history: &Arc<History>) -> Self {
        let shelf = Shelf::new(history, None).expect("an empty one reads nothing");
        Self { shelf, draft: Draft::default(), tidying: Arc::default() }
    }
}

impl Sink<Revision> for HistorySink {
    fn awaits_commits(&self) -> bool {
        true
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            self.shelf = Shelf::new(&self.shelf.history, Some(&bookmark))?;
        }
        Ok(())
    }

    fn write(&mut self, revision: Revision) -> Result<()> {
        self.draft.add(revision)
    }

    fn end_tick(&mut self, tick: Tick) {
        self.shelf.tick = self.shelf.tick.max(Some(tick));
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        if let Some((places, thread)) = self.tidying.lock().take_if(|(_, thread)| thread.is_finished()) {
            match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(volume) => drop(self.shelf.volumes.splice(places, volume)),
                // Counting need not stop for it.
                Err(error) => tracing::warn!("cannot tidy the stored boards: {error}"),
            }
        }
        let added = std::mem::take(&mut self.draft).finish(&self.shelf.history, self.shelf.next_review())?;
        self.shelf.volumes.extend(added);
        let (shelf, tidying) = (self.shelf.clone(), Arc::clone(&self.tidying));
        Ok(self.shelf.bookmark()?.then(move || {
            let mut tidying = tidying.lock();
            if let Some(places) = shelf.untidy().filter(|_| tidying.is_none()) {
                *tidying = Some((places.clone(), thread::spawn(move || shelf.rewrite(places))));
            }
            Ok(())
        }))
    }
}
