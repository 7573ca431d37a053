//! Runs a pipeline one step of event time after another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Input;
use super::input::Signal;
use crate::source::Watermarks;
use crate::{
    Change, Collected, Data, Deployment, Era, Error, EventTime, Pipeline, Result, Span, Stamp, Stream,
    Timing, canonical,
};

/// An input, whatever its records are.
type Control = Box<dyn Fn(Signal)>;

/// A [`Pipeline`] whose inputs and time are in the hands of a test. It runs on real workers.
///
/// ```
/// use tidewheel::{prelude::*, testing::Harness};
///
/// let at = EventTime::from_seconds;
/// let test = Harness::new(Span::seconds(1));
/// let (input, times) = test.input(|time| *time, Watermarks::default().allowed_lateness(Span::minutes(1)));
/// let minutes = times.key_by(|_| ()).window(Windows::tumbling(Span::minutes(1)));
/// let counts = test.observe(minutes.count().map(|count| count.value));
/// let mut run = test.start();
///
/// input.send([at(1), at(2)]);
/// run.advance_to(at(59));
/// assert!(counts.current().is_empty());
/// run.advance_to(at(60));
/// assert_eq!(counts.take_changes(), [Change { diff: 1, value: 2 }]);
///
/// input.send([at(3)]);
/// run.advance_to(at(61));
/// assert_eq!(counts.take_changes(), [Change { diff: -1, value: 2 }, Change { diff: 1, value: 3 }]);
/// ```
pub struct Harness {
    pipeline: Pipeline,
    deployment: Deployment,
    inputs: RefCell<Vec<Control>>,
}

impl Deref for Harness {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl Harness {
    /// An empty pipeline with this refresh, to be run on two workers.
    pub fn new(refresh: Span) -> Self {
        Self { pipeline: Pipeline::new(refresh), deployment: Deployment::new(2), inputs: RefCell::default() }
    }

    /// Runs on another number of workers.
    pub fn with_workers(mut self, workers: usize) -> Self {
        self.deployment.workers = workers;
        self
    }

    /// Keeps checkpoints in a folder, and resumes from the one that [`Running::stop`] left there.
    ///
    /// ```
    /// use tidewheel::{prelude::*, testing::Harness};
    ///
    /// let (folder, mut totals) = (tempfile::tempdir().unwrap(), Vec::new());
    /// for (second, workers) in [(0, 1), (5, 3)] {
    ///     let test = Harness::new(Span::seconds(1)).with_workers(workers).with_state(folder.path());
    ///     let (input, seconds) = test.input(|second| EventTime::from_seconds(*second), Watermarks::default());
    ///     let counts = test.observe(seconds.key_by(|_| ()).count());
    ///     let mut run = test.start();
    ///     input.send([second]);
    ///     run.advance_to(EventTime::from_seconds(second + 1));
    ///     run.stop();
    ///     totals.extend(counts.take_changes().iter().map(|change| (change.diff, change.value.value)));
    /// }
    /// assert_eq!(totals, [(1, 1), (-1, 1), (1, 2)]);
    /// ```
    pub fn with_state(mut self, folder: &Path) -> Self {
        self.deployment.state = Some(folder.display().to_string());
        self
    }

    /// Changes anything else about how it runs, such as its budget of memory.
    pub fn deployed(mut self, change: impl FnOnce(&mut Deployment)) -> Self {
        change(&mut self.deployment);
        self
    }

    /// A source for [`Pipeline::read`], which must be read once. Keep a clone to send records with.
    pub fn source<T: Data>(&self) -> Input<T> {
        let (input, mut inputs) = (Input::new(), self.inputs.borrow_mut());
        let clock = input.clone();
        inputs.push(Box::new(move |signal| clock.signal(signal)));
        input
    }

    /// A stream, and the way to feed it. A late record fails the test; use [`Harness::source`] to allow one.
    pub fn input<T: Data>(
        &self,
        time: impl Fn(&T) -> EventTime + Send + Sync + 'static,
        watermarks: Watermarks,
    ) -> (Input<T>, Stream<T>) {
        let input = self.source();
        (input.clone(), self.read(input).event_time(time, watermarks).fail_on_rejects())
    }

    /// Watches a stream, whether it is revised or not.
    pub fn observe<T: Data>(&self, stream: Stream<T>) -> Observed<T> {
        Observed { incoming: stream.changes().collect(), seen: RefCell::default() }
    }

    /// Starts the workers.
    ///
    /// # Panics
    ///
    /// If the pipeline has a mistake. [`Pipeline::check`] returns it instead.
    #[track_caller]
    pub fn start(self) -> Running {
        let job = or_panic(self.pipeline.plan.open(&self.deployment));
        let stop = self.deployment.state.as_ref().map(|_| Arc::clone(&self.deployment.stop));
        let (sender, progress) = mpsc::channel();
        let workers = thread::spawn(move || {
            job.run(self.deployment, move |drained| sender.send(drained).unwrap_or(()))
        });
        let timing = Timing::new(self.pipeline.refresh, Span::ZERO);
        Running {
            inputs: self.inputs.take(),
            timing,
            drained: Stamp::START,
            progress,
            stop,
            workers: Some(workers),
        }
    }
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// A started [`Harness`]. Its methods panic if the pipeline fails.
pub struct Running {
    inputs: Vec<Control>,
    timing: Timing,
    drained: Stamp,
    progress: Receiver<Stamp>,
    stop: Option<Arc<AtomicBool>>,
    workers: Option<JoinHandle<Result<()>>>,
}

impl Running {
    /// Moves the watermark of every input to `time`, and returns once the results of all ticks up
    /// to it have reached the sinks. Records sent before this call are among those of the next tick.
    #[track_caller]
    pub fn advance_to(&mut self, time: EventTime) {
        self.inputs.iter().for_each(|input| input(Signal::Watermark(time)));
        while self.drained < Stamp::start_of((Era::Live, self.timing.tick_after(time))) {
            match self.progress.recv() {
                Ok(drained) => self.drained = drained.max(self.drained),
                Err(_) => return or_panic(self.end()),
            }
        }
    }

    /// Ends the inputs, and returns once every window has closed and every timer has fired.
    #[track_caller]
    pub fn finish(mut self) {
        or_panic(self.end());
    }

    /// Takes a checkpoint and ends the run, with nothing finalized. See [`Harness::with_state`].
    /// The checkpoint holds all records that have been sent.
    #[track_caller]
    pub fn stop(mut self) {
        let stop = self.stop.take().expect("only a harness with a state can be stopped");
        let (is_read, all_read) = mpsc::channel::<()>();
        self.inputs.drain(..).for_each(|input| input(Signal::Tell(is_read.clone())));
        drop(is_read);
        while self.workers.as_ref().is_some_and(|workers| !workers.is_finished())
            && all_read.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout)
        {
        }
        stop.store(true, Ordering::Relaxed);
        match self.end() {
            Err(Error::Stopped(_)) => {}
            other => or_panic(other),
        }
    }

    /// As [`Running::finish`], for a test that expects the pipeline to fail.
    pub fn try_finish(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        self.inputs.drain(..).for_each(|input| input(Signal::End));
        self.workers.take().map_or(Ok(()), |workers| workers.join().expect("workers catch their panics"))
    }
}

/// A failure after the test's last look must not go unnoticed.
impl Drop for Running {
    fn drop(&mut self) {
        let outcome = self.end();
        if !thread::panicking() {
            or_panic(outcome);
        }
    }
}

/// A stream that a test watches.
pub struct Observed<T> {
    incoming: Collected<Change<T>>,
    seen: RefCell<Seen<T>>,
}

struct Seen<T> {
    untaken: Vec<Change<T>>,
    net: BTreeMap<Vec<u8>, Change<T>>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self { untaken: Vec::new(), net: BTreeMap::new() }
    }
}

impl<T: Data> Observed<T> {
    fn seen(&self) -> std::cell::RefMut<'_, Seen<T>> {
        let mut seen = self.seen.borrow_mut();
        for change in self.incoming.take() {
            let blank = || Change { diff: 0, value: change.value.clone() };
            seen.net.entry(canonical::bytes(&change.value)).or_insert_with(blank).diff += change.diff;
            seen.untaken.push(change);
        }
        seen
    }

    /// The records that came or went since the last call.
    pub fn take_changes(&self) -> Vec<Change<T>> {
        std::mem::take(&mut self.seen().untaken)
    }

    /// All records emitted so far and not taken back, ordered by their fields.
    pub fn current(&self) -> Vec<T> {
        let copies = |change: &Change<T>| {
            let count = change.diff.try_into().expect("a record was taken back that had not been emitted");
            std::iter::repeat_n(change.value.clone(), count)
        };
        self.seen().net.values().flat_map(copies).collect()
    }
}
