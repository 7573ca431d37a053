//! What a stage may ask of its chain, its worker and its checkpoints.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use serde::de::DeserializeOwned;
use timely::dataflow::Scope;
use timely::dataflow::operators::generic::OperatorInfo;
use timely::scheduling::{Activator, SyncActivator};

use super::cut::Horizon;
use super::notes::Note;
use super::worker::WorkerContext;
use super::{PortId, Reading};
use crate::checkpoint::{Bundler, Durability, Extent, Manifest, Occasion, Piece, Share};
use crate::key::KeyRange;
use crate::stamp::Moment;
use crate::wire::FieldCheck;
use crate::{Attachment, Error, EventTime, LatenessSchedule, Result, Stamp};

/// How long a chain may close tick after tick before the worker gets to its other duties.
const TURN: Duration = Duration::from_millis(10);
/// How many pings may be on their way to each worker.
const PINGS: usize = 2;
const CLUSTER_TURN: usize = 6;
/// About how much memory each chunk of a turn keeps in flight.
const CHUNK_ALLOWANCE: usize = 8 << 20;

/// An operator's view of its chain and its worker.
#[derive(Clone)]
pub(crate) struct ChainContext {
    name: Arc<str>,
    pub(super) chain: usize,
    pub(super) worker: Rc<WorkerContext>,
    pub(super) activator: Activator,
    waker: Waker,
}

impl ChainContext {
    pub(super) fn new(
        worker: Rc<WorkerContext>,
        chain: usize,
        scope: Scope<'_, Stamp>,
        operator: &OperatorInfo,
    ) -> Self {
        let waker = Arc::new(ChainWaker(scope.worker().sync_activator_for(operator.address.to_vec()))).into();
        Self {
            name: "".into(),
            chain,
            worker,
            activator: scope.activator_for(Rc::clone(&operator.address)),
            waker,
        }
    }

    pub(super) fn of_operator(&self, name: &Arc<str>) -> Self {
        Self { name: Arc::clone(name), ..self.clone() }
    }

    /// Runs the operator's own code, so that a panic in it is reported under its name.
    pub fn run<R>(&self, code: impl FnOnce() -> R) -> R {
        let outer = self.worker.running.replace(Some(Arc::clone(&self.name)));
        let result = code();
        self.worker.running.set(outer);
        result
    }
}

/// Flow.
impl ChainContext {
    /// Everything that this chain has sent below this stamp has been dealt with.
    pub fn drained(&self) -> Stamp {
        self.worker.topology.borrow().drained(self.chain).unwrap_or_else(|| self.worker.sinks())
    }

    /// Everything below this stamp has reached the sinks.
    pub fn sinks(&self) -> Stamp {
        self.worker.sinks()
    }

    /// How many chunks a source reads before it sends their rows on. Within a process, rows go on while
    /// they are in the cache. Between processes, each message wakes threads, so fewer are faster.
    pub fn chunks_per_turn(&self) -> usize {
        let affordable = self.worker.limits.shard / CHUNK_ALLOWANCE;
        if self.worker.process.seat.processes == 1 { 1 } else { affordable.clamp(1, CLUSTER_TURN) }
    }

    /// Whether waiting can make more drain.
    pub(super) fn can_drain(&self) -> bool {
        !matches!(self.worker.horizon.get(), Horizon::At { undrainable, .. } if self.drained() >= undrainable)
    }

    /// Notes the frontier at the start of the chain.
    pub fn starts_at(&self, frontier: Stamp) {
        if self.worker.topology.borrow_mut().reach(self.chain, frontier) {
            self.worker.wake_held_back();
        }
    }

    /// Says that this chain lets ticks pile up on disk, so that none before it waits for its results.
    pub(super) fn lags(&self) {
        if self.worker.topology.borrow_mut().lag(self.chain) {
            self.worker.broadcast(&Note::Lags(self.chain));
        }
    }

    /// Asks all workers to answer once they have taken in what was sent before.
    pub(super) fn ping(&self) {
        self.worker.unanswered_pings.update(|pings| pings + self.worker.peers);
        self.worker.broadcast(&Note::Ping(self.worker.index));
    }

    /// Whether answers are overdue. They count as more having drained.
    pub(super) fn is_congested(&self) -> bool {
        self.worker.unanswered_pings.get() > PINGS * self.worker.peers
    }

    /// Whether the chain should return for now. If so, it is run again soon.
    pub(super) fn has_had_its_turn(&self) -> bool {
        let is_over = self.worker.chain_started.get().elapsed() > TURN;
        if is_over {
            self.activator.activate();
        }
        is_over
    }

    /// Runs the chain again once the others have nothing to do. What a source has read so goes as
    /// far as it can while it is in the cache, before more is read.
    pub fn wake_when_idle(&self) {
        self.worker.next_in_line.borrow_mut().push(self.activator.clone());
    }

    /// Runs the chain again after a while.
    pub fn wake_after(&self, delay: Duration) {
        self.activator.activate_after(delay);
    }

    /// Runs the chain again when more has drained.
    pub fn wake_when_drained(&self) {
        self.worker.held_back.borrow_mut().insert(self.chain, self.activator.clone());
    }

    /// Runs the chain again, from any thread.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Tells the other processes how far this one has read a source.
    pub fn share_reading(&self, part: usize, reading: &Reading) {
        let workers = self.worker.process.deployment.workers;
        for other in (0..self.worker.peers).filter(|other| other / workers != reading.process) {
            self.worker.send(other, Note::Read(part, Box::new(reading.clone())));
        }
    }
}

/// Cuts and checkpoints.
impl ChainContext {
    /// Whether a cut is being made, so that sources must not read.
    pub fn is_paused(&self) -> bool {
        self.worker.horizon.get() != Horizon::Open
    }

    /// The tick that an operator may go on to, when its input is complete before `wanted`.
    pub(super) fn within_horizon(&self, wanted: Moment) -> Moment {
        match self.worker.horizon.get() {
            Horizon::Open => wanted,
            Horizon::Pending => Stamp::START.moment(),
            Horizon::At { moment, .. } => wanted.min(moment),
        }
    }

    /// Says that no cut can have a horizon before `moment` any more.
    pub(super) fn has_reached(&self, moment: Moment) {
        self.worker.reached.update(|reached| reached.max(moment));
    }

    /// Why the cut that is being made is.
    pub fn occasion(&self) -> Option<Occasion> {
        self.worker.cut.borrow().occasion
    }

    pub fn is_checkpointed(&self) -> bool {
        self.worker.process.checkpoints.is_some()
    }

    pub fn rollbacks(&self) -> u32 {
        self.worker.process.checkpoints.as_ref().map_or(0, |checkpoints| checkpoints.resumed.rollbacks)
    }

    /// The key groups that this worker owns.
    pub fn groups(&self) -> KeyRange {
        KeyRange::ALL.part(self.worker.index, self.worker.peers)
    }

    /// What the run resumes from, of one part.
    pub fn resumed(&self, part: usize) -> Option<&Share> {
        let process = &self.worker.process;
        Some(&process.checkpoints.as_ref()?.resumed.parts.get(&process.description.parts[part].name)?.share)
    }

    /// The marks of all workers in that.
    pub fn resumed_marks<Mark: DeserializeOwned>(&self, part: usize) -> Result<Vec<Mark>> {
        let marks = self.resumed(part).into_iter().flat_map(|share| &share.marks).map(Mark::deserialize);
        marks.collect::<Result<_, _>>().map_err(|cause| self.unusable(Error::connector(cause)))
    }

    /// The error for stored state that the operator's types do not read.
    pub fn unusable(&self, error: Error) -> Error {
        // The type that failed is the runtime's wrapper around the user's, so its name would not help.
        let cause = if let Error::Encoding { cause, .. } = error { cause } else { error.to_string() };
        Error::State(format!("the stored state of `{}` does not fit its types: {cause}", self.name))
    }

    pub fn fetch(&self, extent: &Extent) -> Result<Vec<u8>> {
        self.worker.process.checkpoints.as_ref().expect("only checkpoints have extents").store.block(extent)
    }

    /// Adds a block to the checkpoint that is being taken.
    pub fn upload(&self, block: Vec<u8>) -> Piece {
        let extent = self.worker.bundler.borrow_mut().as_mut().expect("only for checkpoints").add(block);
        Piece { groups: self.groups(), extent }
    }

    /// Adds an attachment to it, in a file of its own, since it will outlast the blocks around it.
    pub fn attach(&self, attachment: &Attachment) -> Piece {
        let flush = || self.worker.bundler.borrow_mut().iter_mut().for_each(Bundler::flush);
        attachment.save(
            &self.worker.process.checkpoints.as_ref().expect("only for checkpoints").store,
            |bytes| {
                flush();
                let piece = self.upload(bytes);
                flush();
                piece
            },
        )
    }

    /// For a sink: has a checkpoint taken as soon as may be.
    pub fn want_checkpoint_of(&self, part: usize) {
        self.worker.awaiting_commit.borrow_mut().insert(part);
    }

    /// For a sink: says that the checkpoint being taken has all that it has been given.
    pub fn has_checkpoint_of(&self, part: usize) {
        self.worker.awaiting_commit.borrow_mut().remove(&part);
    }

    /// Gives this worker's share of a part to the checkpoint that is being taken.
    pub fn record(&self, part: usize, share: Share, durability: Option<Durability>) {
        self.worker.cut.borrow_mut().shares.push((part, share));
        self.worker.durabilities.borrow_mut().extend(durability);
    }
}

/// What upgrades have changed.
impl ChainContext {
    fn resumed_manifest(&self) -> Option<&Manifest> {
        Some(&self.worker.process.checkpoints.as_ref()?.resumed)
    }

    pub fn get_lateness_schedule(&self, port: PortId) -> LatenessSchedule {
        self.worker.process.description.get_lateness_schedule(port, self.resumed_manifest())
    }

    pub(super) fn get_complete_from(&self, port: PortId) -> EventTime {
        let description = &self.worker.process.description;
        self.resumed_manifest()
            .map_or(EventTime::MIN, |manifest| description.get_complete_from(port, manifest))
    }

    pub(super) fn get_input_lower_bound(&self, port: PortId) -> Option<EventTime> {
        self.worker.process.description.get_input_lower_bound(port, self.resumed_manifest()?)
    }

    pub(super) fn get_emitted_before(&self, port: PortId) -> Result<EventTime> {
        let description = &self.worker.process.description;
        self.resumed_manifest()
            .map_or(Ok(EventTime::MIN), |manifest| description.get_emitted_before(port, manifest))
    }

    /// The check for a block in a checkpoint. Returns `None` if this run wrote it, with the same types.
    pub(super) fn create_field_check(&self, extent: &Extent) -> Option<FieldCheck> {
        let manifest =
            self.resumed_manifest().filter(|manifest| extent.precedes_instance(manifest.instance))?;
        let dropped =
            manifest.dropped_fields.iter().filter(|field| extent.precedes_instance(field.restored_at));
        Some(FieldCheck::new(dropped.map(|field| field.name.clone())))
    }
}

struct ChainWaker(SyncActivator);

impl Wake for ChainWaker {
    fn wake(self: Arc<Self>) {
        // It fails only when the worker has already ended.
        self.0.activate().ok();
    }
}
