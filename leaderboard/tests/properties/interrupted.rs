//! A replay that is stopped again and again, and resumed on other workers and with other memory.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use rand::prelude::*;
use tidewheel_connectors::files::Files;
use tidewheel_dataflow::source::{Chunk, Decoded, Partition};
use tidewheel_dataflow::{Deployment, Error, Result};
use tidewheel_leaderboard::ViewSchema;
use tidewheel_operators::Emit;

use crate::model::Rules;
use crate::{Written, run, settings};

/// Gives a partition a few lines at a time, and asks the run to stop after some. It has no bookmark.
struct Dribble<P: Partition> {
    partition: P,
    rest: Option<Slice<P::Chunk>>,
    lines: u32,
    stop: (Arc<AtomicUsize>, Arc<AtomicBool>),
}

struct Slice<C>(Arc<std::sync::Mutex<C>>, Range<u32>);

impl<P: Partition> Partition for Dribble<P> {
    type Chunk = Slice<P::Chunk>;

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Self::Chunk>>> {
        if self.stop.0.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.stop.1.store(true, Ordering::Relaxed);
        }
        let Slice(chunk, lines) = match self.rest.take().filter(|rest| !rest.1.is_empty()) {
            Some(rest) => rest,
            None => {
                let Some(chunk) = ready!(self.partition.read(waker))? else { return Poll::Ready(Ok(None)) };
                let Decoded { records, positions, .. } = chunk.decode();
                // The last line may have no end.
                let lines = 0..records.last().map_or(0, |last| last.position).max(positions);
                Slice(Arc::new(chunk.into()), lines)
            }
        };
        let middle = lines.end.min(lines.start + self.lines);
        self.rest = Some(Slice(Arc::clone(&chunk), middle..lines.end));
        Poll::Ready(Ok(Some(Slice(chunk, lines.start..middle))))
    }
}

impl<C: Chunk> Chunk for Slice<C> {
    type Record = C::Record;

    fn decode(&self) -> Decoded<C::Record> {
        let mut decoded = self.0.lock().unwrap().decode();
        decoded.records.retain(|parsed| self.1.contains(&(parsed.position - 1)));
        decoded.records.iter_mut().for_each(|parsed| parsed.position -= self.1.start);
        Decoded { positions: self.1.len() as u32, ..decoded }
    }

    fn raw(&self, extent: Range<u32>) -> String {
        self.0.lock().unwrap().raw(extent)
    }
}

pub fn replay(paths: &[PathBuf], rules: &Rules, rng: &mut impl Rng) -> Written {
    let (folder, mut all) =
        (tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap(), Written::default());
    let lines: usize =
        paths.iter().map(|path| std::fs::read(path).unwrap().split(|byte| *byte == b'\n').count()).sum();
    for attempt in 1.. {
        let mut deployment = Deployment::new(rng.random_range(1..=4));
        deployment.state = Some(folder.path().display().to_string());
        deployment.checkpoint_every = Duration::from_millis(*[0, 2, 10_000].choose(rng).unwrap());
        deployment.memory = *[lines as u64 * 20, lines as u64 * 500, u64::MAX].choose(rng).unwrap();
        // Each attempt reads further, and the later ones are stopped only when the input has ended.
        let chunks = Arc::new(AtomicUsize::new(attempt * 8 + rng.random_range(0..8)));
        let dribble = |partition| Dribble {
            partition,
            rest: None,
            lines: lines as u32 / rng.random_range(25..40) + 1,
            stop: (Arc::clone(&chunks), Arc::clone(&deployment.stop)),
        };
        let (_, partitions) = Files::open(paths, ViewSchema::new(&settings(rules, Emit::All))).unwrap();
        let (outcome, (revisions, rejects, summary)) =
            run(partitions.into_iter().map(dribble).collect(), (rules, Emit::All), deployment);
        all = ([all.0, revisions].concat(), [all.1, rejects].concat(), summary);
        match outcome {
            Err(Error::Stopped(_)) => {}
            other => return other.map(|()| all).unwrap(),
        }
    }
    unreachable!()
}
