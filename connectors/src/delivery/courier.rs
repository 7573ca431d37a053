//! The thread that delivers a sink's batches, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tidewheel_dataflow::{Error, Result};

use super::{Destination, Health};

const PAUSE: Duration = Duration::from_secs(1);
/// How long the start of a run waits for the first answer.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
/// How long a wait for a batch lasts while its delivery keeps failing.
const FAILING_PATIENCE: Duration = Duration::from_secs(60);
/// And while there is no answer at all.
const SILENT_PATIENCE: Duration = Duration::from_secs(600);
/// How long a run that is stopped waits.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// The thread ends when this is dropped.
pub(crate) struct Courier<D: Destination>(pub Arc<Route<D>>);

pub(crate) struct Route<D: Destination> {
    /// Such as "the topic views". It has no password.
    name: String,
    health: Health,
    queue: Mutex<Queue<D>>,
    changed: Condvar,
}

pub(crate) struct Queue<D: Destination> {
    pub batches: VecDeque<(u64, D::Batch)>,
    pub notes: D::Notes,
    /// Batches up to this number may be delivered.
    committed: u64,
    check: Option<Result<()>>,
    /// Whether trying again is of no use.
    is_stuck: bool,
    is_closed: bool,
}

impl<D: Destination> Queue<D> {
    fn next(&self) -> Option<&(u64, D::Batch)> {
        self.batches.front().filter(|(number, _)| *number <= self.committed)
    }
}

impl<D: Destination> Courier<D> {
    /// `batches` are committed. It fails if the destination's check does, unless that has worked before: in this
    /// process, or if it `is_known` and now merely does not answer.
    pub fn start(
        destination: D,
        (name, health, is_known): (String, Health, bool),
        (batches, notes): (VecDeque<(u64, D::Batch)>, D::Notes),
    ) -> Result<Self> {
        let committed = batches.back().map_or(0, |(number, _)| *number);
        let queue = Queue { batches, notes, committed, check: None, is_stuck: false, is_closed: false };
        let has_answered = health.0.lock().has_answered;
        let courier =
            Self(Arc::new(Route { name, health, queue: Mutex::new(queue), changed: Condvar::new() }));
        let (route, thread) = (Arc::clone(&courier.0), std::thread::Builder::new().name("courier".into()));
        thread.spawn(move || route.run(destination)).map_err(|cause| Error::Start(cause.to_string()))?;
        let mut queue = courier.0.queue.lock();
        courier.0.changed.wait_while_for(
            &mut queue,
            |it| it.check.is_none() && !has_answered,
            FIRST_PATIENCE,
        );
        let check = queue.check.take().unwrap_or(Err(Error::Unreachable("it does not answer".into())));
        queue.is_closed = check
            .as_ref()
            .is_err_and(|error| !(has_answered || is_known && matches!(error, Error::Unreachable(_))));
        let failure = check.err().filter(|_| queue.is_closed);
        drop(queue);
        match failure {
            Some(error) => Err(Error::Input(format!("cannot use {}: {error}", courier.0.name))),
            None => Ok(courier),
        }
    }
}

impl<D: Destination> Drop for Courier<D> {
    fn drop(&mut self) {
        self.0.linger();
        self.0.with_queue(|queue| queue.is_closed = true);
    }
}

impl<D: Destination> Route<D> {
    pub fn with_queue<R>(&self, change: impl FnOnce(&mut Queue<D>) -> R) -> R {
        let mut queue = self.queue.lock();
        let result = change(&mut queue);
        self.health.0.lock().backlog = queue.batches.len();
        self.changed.notify_all();
        result
    }

    /// Lets the batches up to `number` go. It waits for them if it `is_last`.
    pub fn commit(&self, number: u64, is_last: bool) -> Result<()> {
        let is_stuck = self.with_queue(|queue| {
            queue.committed = number;
            queue.is_stuck
        });
        if is_last || is_stuck { self.await_delivery(number) } else { Ok(()) }
    }

    /// Waits a little for what is committed, unless its delivery is failing, and says whether it has all gone.
    pub fn linger(&self) -> bool {
        let is_under_way =
            |it: &mut Queue<D>| it.next().is_some() && !it.is_closed && self.health.problem().is_none();
        let mut queue = self.queue.lock();
        self.changed.wait_while_for(&mut queue, is_under_way, STOP_PATIENCE);
        queue.next().is_none()
    }

    /// Waits until the batches up to `last` are delivered.
    pub fn await_delivery(&self, last: u64) -> Result<()> {
        let (mut queue, mut waiting) = (self.queue.lock(), (0, Instant::now()));
        while let Some(number) = queue.batches.front().map(|(number, _)| *number).filter(|it| *it <= last) {
            if number != waiting.0 {
                waiting = (number, Instant::now());
            }
            let problem = self.health.problem();
            let patience = if problem.is_some() { FAILING_PATIENCE } else { SILENT_PATIENCE };
            if queue.is_stuck || queue.is_closed || waiting.1.elapsed() > patience {
                let error = if queue.is_stuck { Error::Input } else { Error::Unreachable };
                let cause = problem.unwrap_or("it does not answer".into());
                return Err(error(format!("cannot deliver to {}: {cause}", self.name)));
            }
            self.changed.wait_for(&mut queue, PAUSE);
        }
        Ok(())
    }

    fn run(&self, mut destination: D) {
        self.health.start_attempt();
        let check = destination.check();
        let mut queue = self.queue.lock();
        if check.is_ok() {
            self.health.note(&self.name, Ok(()));
        }
        queue.check = Some(check);
        while !queue.is_stuck {
            self.changed.notify_all();
            self.changed.wait_while_for(&mut queue, |it| it.next().is_none() && !it.is_closed, PAUSE);
            if queue.is_closed {
                return;
            }
            let (next, mut notes) = (queue.next().cloned(), queue.notes.clone());
            self.health.start_attempt();
            let outcome = MutexGuard::unlocked(&mut queue, || match &next {
                Some((number, batch)) => destination.deliver(*number, batch, &mut notes),
                None => destination.idle(),
            });
            self.health.note(&self.name, outcome.as_ref().copied());
            match (outcome, next) {
                (Ok(()), None) => {}
                (Ok(()), Some((number, _))) => {
                    queue.batches.pop_front_if(|(first, _)| *first == number);
                    (queue.notes, self.health.0.lock().backlog) = (notes, queue.batches.len());
                }
                (Err(error), _) => {
                    queue.is_stuck = matches!(error, Error::Input(_));
                    self.changed.notify_all();
                    self.changed.wait_while_for(&mut queue, |it| !it.is_closed, PAUSE);
                }
            }
        }
    }
}
