//! Writes a stream to an archive, and lets another thread find out what late rows have touched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result, Resume, Sink, Span, Stream, Tick, Updates};

use super::encoding::{Encoder, PackingOf, Piece};
use super::preparation::Preparation;
use super::publishing::{Notes, Publisher, pack};
use super::{Archive, DAY, File, Stretches, Table};
use crate::Health;
use crate::delivery::{Destination, Outbox, Route};

/// How many stretches a checkpoint notes. Beyond that, near ones are joined.
const STRETCHES: usize = 500;

/// How a stream is archived.
#[derive(Clone)]
pub struct Writing {
    /// The name of the operator.
    pub name: &'static str,
    /// About how much wall time the rows of one file span.
    pub every: Duration,
    /// If the archive is new: the time from which on it will have all of the job's rows.
    pub complete_from: EventTime,
    /// Is asked just after a checkpoint that has archived all its rows, for [`Archive::end`].
    pub end: Option<Arc<dyn Fn() -> Result<Value> + Send + Sync>>,
    /// Is told how the writing goes.
    pub health: Health,
}

/// An archive while one run writes to it, in process 0. Clones share it.
#[derive(Clone)]
pub struct Archiving {
    archive: Archive,
    shared: Arc<(Mutex<Shared>, Condvar)>,
    is_prepared: Arc<AtomicBool>,
}

#[derive(Default)]
struct Shared {
    route: Option<Arc<Route<Publisher>>>,
    has_ended: bool,
    touched: Stretches,
    claimed: Stretches,
    flushes_asked: u64,
    /// The last flush that has been committed, with its batch and its last complete tick.
    flushed: (u64, u64, Option<Tick>),
}

/// A flush that has been asked for.
#[must_use]
pub struct Flush<'a>(&'a Archiving, u64);

impl Archive {
    /// Archives each row of a stream once, whatever crashes. Its [`Table`] decides what to make of retractions.
    pub fn write<T: Table>(&self, stream: Stream<T::Record>, table: T, writing: Writing) -> Archiving {
        let archiving =
            Archiving { archive: self.clone(), shared: Arc::default(), is_prepared: Arc::default() };
        let table = Arc::new(table);
        let packing: PackingOf = {
            let table = Arc::clone(&table);
            Arc::new(move |column| table.packing(column))
        };
        let encoder = Encoder { table, packing: Arc::clone(&packing), timing: stream.timing() };
        let outbox = Outbox::new(format!("the archive in {}", self.location()), writing.health.clone());
        let name = writing.name;
        let sink = ArchiveSink {
            archiving: archiving.clone(),
            writing,
            packing,
            refresh: stream.timing().refresh(),
            published: 0,
            end: Arc::default(),
            outbox,
            sealed: Instant::now(),
            tick: None,
            is_ending: false,
        };
        stream
            .operator(name, |rows| rows.apply("pieces", encoder).with_updates(Updates::Appends).write(sink));
        archiving
    }
}

impl Archiving {
    /// The archive.
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// Whether the run has opened it, and made it what it was at the checkpoint.
    pub fn is_open(&self) -> bool {
        self.is_prepared.load(Ordering::Acquire) && self.shared.0.lock().route.is_some()
    }

    /// Asks for all rows that have come so far to be put into files with the next checkpoint.
    pub fn flush(&self) -> Flush<'_> {
        let mut shared = self.shared.0.lock();
        shared.flushes_asked += 1;
        Flush(self, shared.flushes_asked)
    }

    /// The panes that rows have [touched](super::Fate::Touches), and that are not settled.
    pub fn touched(&self) -> Stretches {
        let shared = self.shared.0.lock();
        shared.touched.union(&shared.claimed)
    }

    /// The same, for whoever is going to deal with them. Checkpoints keep them until they are settled.
    pub fn claim(&self) -> Stretches {
        let mut shared = self.shared.0.lock();
        shared.claimed = std::mem::take(&mut shared.touched).union(&shared.claimed);
        shared.claimed.clone()
    }

    /// Says that all that was claimed has been dealt with for good, but for `rest`.
    pub fn settle(&self, rest: Stretches) {
        self.shared.0.lock().claimed = rest;
    }
}

impl Flush<'_> {
    /// Waits for the files, and gives the last tick that they have all of.
    pub fn wait(self) -> Result<Option<Tick>> {
        let (shared, changed) = &*self.0.shared;
        let mut shared = shared.lock();
        changed.wait_while(&mut shared, |shared| shared.flushed.0 < self.1 && !shared.has_ended);
        let (route, (_, batch, tick)) = (shared.route.clone(), shared.flushed);
        drop(shared);
        route.ok_or(Error::connector("the pipeline has stopped"))?.await_delivery(batch).map(|()| tick)
    }
}

struct ArchiveSink {
    archiving: Archiving,
    writing: Writing,
    packing: PackingOf,
    refresh: Span,
    /// The last batch that is known to be in the archive.
    published: u64,
    end: Arc<Mutex<Option<(u64, Value)>>>,
    outbox: Outbox<Publisher>,
    sealed: Instant,
    tick: Option<Tick>,
    is_ending: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Mark {
    touched: Stretches,
    /// The last batch that is known to be in the archive.
    published: u64,
}

impl ArchiveSink {
    /// The mark and the notes to start from: those of the checkpoint, or else those of the adopted files.
    fn get_initial_state(&mut self) -> Result<Option<(Mark, Notes)>> {
        let (archive, resumed) =
            (&self.archiving.archive, self.outbox.resumed()?.zip(self.outbox.resumed()?));
        if resumed.is_some() || !archive.adopts_files {
            return Ok(resumed);
        }
        archive.load_marker()?;
        let (published, mut files) =
            (archive.end().map_or(0, |(batch, _)| batch), archive.files(&Stretches::all())?);
        files.retain(|file| file.batch <= published);
        self.outbox.continue_after(published);
        let mut notes = Notes::default();
        files
            .iter()
            .for_each(|file| *notes.rows.entry(file.first.floor(DAY).millis()).or_default() += file.rows);
        let mut touched = File::times(&files).rounded_out(self.refresh);
        touched.coarsen(STRETCHES);
        Ok(Some((Mark { touched, published }, notes)))
    }
}

impl Sink<(Piece, Stretches)> for ArchiveSink {
    fn is_ordered(&self) -> bool {
        false
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.outbox.resume(from)
    }

    fn open(&mut self) -> Result<()> {
        let initial_state = self.get_initial_state()?;
        let complete_from = initial_state.is_none().then_some(self.writing.complete_from);
        let (Mark { touched, published }, notes) = initial_state.unwrap_or_default();
        self.published = published;
        let mut publisher = Publisher {
            archive: self.archiving.archive.clone(),
            packing: Arc::clone(&self.packing),
            end: Arc::clone(&self.end),
            preparation: Preparation {
                published_batch: published,
                last_batch: self.outbox.last_batch(),
                row_counts: notes.rows.clone(),
                complete_from,
            },
            is_prepared: Arc::clone(&self.archiving.is_prepared),
        };
        // A new archive must work at the start, and S3's retries outlast the delivery thread's first timeout.
        if complete_from.is_some() {
            publisher.check()?;
        }
        self.outbox.open(publisher, |initial_notes, _| *initial_notes = notes)?;
        let mut shared = self.archiving.shared.0.lock();
        (shared.route, shared.touched) = (Some(Arc::clone(self.outbox.route())), touched);
        Ok(())
    }

    fn write(&mut self, (piece, touched): (Piece, Stretches)) -> Result<()> {
        if !touched.is_empty() {
            let all = &mut self.archiving.shared.0.lock().touched;
            *all = all.union(&touched);
            all.coarsen(STRETCHES);
        }
        pack(&piece, &mut self.outbox.gathered);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.outbox.flush(false)
    }

    fn awaits_commits(&self) -> bool {
        self.outbox.is_heavy()
    }

    fn end_tick(&mut self, tick: Tick) {
        self.tick = Some(tick);
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        let (shared, mut touched) = (Arc::clone(&self.archiving.shared), self.archiving.touched());
        let (asked, flushed) = {
            let shared = shared.0.lock();
            (shared.flushes_asked, shared.flushed.0)
        };
        touched.coarsen(STRETCHES);
        let is_due = asked > flushed || self.is_ending || self.sealed.elapsed() >= self.writing.every;
        if is_due {
            self.sealed = Instant::now();
        }
        let is_prepared = self.archiving.is_open();
        if is_prepared {
            self.published = self.archiving.archive.marker.lock().last_batch;
        }
        let (ask_end, end, tick) = (self.writing.end.clone(), Arc::clone(&self.end), self.tick);
        let closing = (self.is_ending && is_prepared)
            .then(|| (self.archiving.archive.clone(), Arc::clone(self.outbox.route())));
        self.outbox.bookmark(is_due, Mark { touched, published: self.published }, move |batch| {
            if is_due {
                *end.lock() = ask_end.map(|ask| ask().map(|said| (batch, said))).transpose()?;
                shared.0.lock().flushed = (asked, batch, tick);
                shared.1.notify_all();
            }
            let Some((archive, route)) = closing else { return Ok(()) };
            route.commit(batch, false)?;
            if route.linger() {
                // Without the update, readers only take the archive for one whose job was killed.
                archive
                    .change_marker(|marker| (marker.end, marker.is_closed) = (end.lock().clone(), true))
                    .ok();
            }
            Ok(())
        })
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        self.is_ending = true;
        self.outbox.end_run(is_finished);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.outbox.close()
    }
}

impl Drop for ArchiveSink {
    fn drop(&mut self) {
        let mut shared = self.archiving.shared.0.lock();
        (shared.route, shared.has_ended) = (None, true);
        self.archiving.shared.1.notify_all();
    }
}
