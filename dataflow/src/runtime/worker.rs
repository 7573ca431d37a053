//! One worker's loop.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use timely::dataflow::ProbeHandle;
use timely::scheduling::Activator;
use timely::worker::Worker;

use super::Assembly;
use super::budget::{Budget, Limits};
use super::coordinator::Coordinator;
use super::cut::{Cut, Horizon};
use super::job::Process;
use super::notes::{Mail, Note};
use super::topology::Topology;
use crate::checkpoint::{Bundler, Durability};
use crate::stamp::Moment;
use crate::{Error, Result, Stamp};

/// How long an idle worker sleeps before it looks whether another has failed.
const FAILURE_CHECK: Duration = Duration::from_millis(50);

/// Works until the run has ended or failed.
pub(super) fn work(timely: &mut Worker, process: &Arc<Process>) {
    let context = Rc::new(WorkerContext::new(timely, process));
    let error = catch_unwind(AssertUnwindSafe(|| context.work(timely).err())).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into();
        let operator = context
            .running
            .take()
            .map_or_else(|| context.foreign.take().join("` or `"), |name| name.to_string());
        Some(Error::Panic { operator, message })
    });
    error.into_iter().for_each(|error| process.failure.set(error));
    // Otherwise timely would wait for peers that have stopped.
    timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
}

/// What the chains of one worker share.
pub(super) struct WorkerContext {
    pub process: Arc<Process>,
    pub index: usize,
    pub peers: usize,
    pub limits: Limits,
    /// How much of the memory for resident states was free at the last look.
    pub room: Cell<usize>,
    /// The frontier behind all sinks, on all workers.
    pub probe: ProbeHandle<Stamp>,
    pub topology: RefCell<Topology>,
    mail: OnceCell<RefCell<Mail>>,
    pub unanswered_pings: Cell<usize>,

    /// Chains to wake when more has drained, by their numbers, since a live source asks at every turn.
    pub held_back: RefCell<BTreeMap<usize, Activator>>,
    /// Chains to wake after a step in which no other has run.
    pub next_in_line: RefCell<Vec<Activator>>,
    pub has_run_a_chain: Cell<bool>,
    pub chain_started: Cell<Instant>,
    /// The operator whose code is running, to name in a panic.
    pub running: Cell<Option<Arc<str>>>,
    /// The operators whose code timely runs directly; a panic outside all chains is in one of them.
    pub foreign: RefCell<Vec<String>>,

    pub cut: RefCell<Cut>,
    /// The sinks that have ended a tick since their last bookmark, and publish it only once it is committed.
    pub awaiting_commit: RefCell<BTreeSet<usize>>,
    pub horizon: Cell<Horizon>,
    /// The latest tick that an operator is in, not counting those that have ended without a trace.
    pub reached: Cell<Moment>,
    /// How many operators are in the middle of a shard from disk, and cannot yet tell what they reach.
    pub open_shards: Cell<usize>,
    pub bundler: RefCell<Option<Bundler>>,
    pub durabilities: RefCell<Vec<Durability>>,
}

impl WorkerContext {
    fn new(timely: &Worker, process: &Arc<Process>) -> Self {
        let (index, limits) = (timely.index(), Limits::new(&process.deployment));
        let bundler = (process.checkpoints.as_ref()).map(|checkpoints| {
            Bundler::new(&checkpoints.uploads, checkpoints.resumed.instance, index, limits.block)
        });
        Self {
            process: Arc::clone(process),
            index,
            peers: timely.peers(),
            limits,
            room: Cell::new(0),
            probe: ProbeHandle::new(),
            topology: RefCell::default(),
            mail: OnceCell::new(),
            unanswered_pings: Cell::new(0),
            held_back: RefCell::default(),
            next_in_line: RefCell::default(),
            has_run_a_chain: Cell::new(false),
            chain_started: Cell::new(Instant::now()),
            running: Cell::new(None),
            foreign: RefCell::default(),
            cut: RefCell::default(),
            awaiting_commit: RefCell::default(),
            horizon: Cell::default(),
            reached: Cell::new(Stamp::START.moment()),
            open_shards: Cell::new(0),
            bundler: RefCell::new(bundler),
            durabilities: RefCell::default(),
        }
    }

    fn work(self: &Rc<Self>, timely: &mut Worker) -> Result<()> {
        let process = &self.process;
        let residents = timely.dataflow(|scope| Assembly::build(scope, Rc::clone(self), &process.steps))?;
        self.mail.get_or_init(|| RefCell::new(Mail::new(timely)));
        let mut budget = Budget::restore(residents, self)?;
        process.deployment.monitor.change(|status| status.is_running = true);
        let mut coordinator = (self.index == 0).then(|| Coordinator::new(self));
        let (mut drained, mut unreported, mut may_stop) = (Stamp::START, None, process.checkpoints.is_some());
        while !process.failure.has_happened() {
            let is_busy = !self.next_in_line.borrow().is_empty() || !self.mail().unread.is_empty();
            let patience = coordinator.as_ref().and_then(|it| it.patience(self)).unwrap_or(FAILURE_CHECK);
            timely.step_or_park(Some(if is_busy { Duration::ZERO } else { patience.min(FAILURE_CHECK) }));
            if process.failure.has_happened() {
                break;
            }
            if !self.has_run_a_chain.take() {
                self.next_in_line.take().iter().for_each(Activator::activate);
            }
            if std::mem::replace(&mut drained, self.sinks()) != drained {
                self.wake_held_back();
                (process.on_drained)(drained);
            }
            if may_stop && process.deployment.stop.load(Ordering::Relaxed) {
                may_stop = false;
                self.send(0, Note::StopWanted);
            }
            if self.read_mail(coordinator.as_mut()) {
                break;
            }
            if let Some(shares) = self.cut.borrow_mut().proceed(self)? {
                unreported = Some(shares);
                coordinator.iter_mut().for_each(Coordinator::has_resumed);
            }
            if let Some(shares) = unreported.take_if(|_| self.bundler.borrow().iter().all(Bundler::is_done)) {
                self.send(0, Note::Saved { worker: self.index, shares });
            }
            coordinator.iter_mut().try_for_each(|coordinator| coordinator.proceed(self))?;
            budget.keep(self)?;
        }
        Ok(())
    }

    /// Acts on the notes that have come, and says whether the run is over.
    fn read_mail(&self, mut coordinator: Option<&mut Coordinator>) -> bool {
        self.fetch_mail();
        let notes = std::mem::take(&mut self.mail().unread);
        for note in notes {
            match note {
                Note::Ping(from) => self.send(from, Note::Pong),
                Note::Pong => {
                    self.unanswered_pings.update(|pings| pings - 1);
                    self.wake_held_back();
                }
                Note::Lags(chain) => {
                    self.topology.borrow_mut().lag(chain);
                    self.wake_held_back();
                }
                Note::StopWanted => coordinator.iter_mut().for_each(|it| it.is_stop_wanted = true),
                Note::Saved { worker, shares } => {
                    coordinator.as_mut().expect("sent to worker 0").has_saved(worker, shares)
                }
                Note::Committed(commit) => self.process.deployment.monitor.has_committed(*commit),
                Note::End(stopped) => {
                    self.process.end.get_or_init(|| stopped);
                    return true;
                }
                Note::Settled(_) => {
                    self.cut.borrow_mut().hear(note);
                    self.topology.borrow().wake_all();
                }
                _ => self.cut.borrow_mut().hear(note),
            }
        }
        false
    }

    /// Takes in at once what other processes have read, which operators may ask about at any tick.
    pub fn fetch_mail(&self) {
        let mut mail = self.mail();
        while let Some(note) = mail.receive() {
            match note {
                Note::Read(part, reading) => self.process.parts[&part].hear(*reading),
                other => mail.unread.push_back(other),
            }
        }
    }

    fn mail(&self) -> std::cell::RefMut<'_, Mail> {
        self.mail.get().expect("there from the first step on").borrow_mut()
    }

    pub fn send(&self, worker: usize, note: Note) {
        self.mail().send(worker, note);
    }

    pub fn broadcast(&self, note: &Note) {
        self.mail().broadcast(note);
    }

    pub fn wake_held_back(&self) {
        self.held_back.take().values().for_each(Activator::activate);
    }

    /// Everything below this stamp has reached the sinks.
    pub fn sinks(&self) -> Stamp {
        self.probe.with_frontier(|frontier| Stamp::of_frontier(&frontier))
    }
}
