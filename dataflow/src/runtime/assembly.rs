//! Builds one worker's dataflow from the steps of a plan.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use timely::dataflow::channels::pact::{Exchange, ParallelizationContract, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Concat, Probe};
use timely::dataflow::{Scope, StreamVec};

use super::budget::Resident;
use super::chain::Chain;
use super::exit::{Exit, Packer, Unrouted};
use super::parcel::{Parcel, Router};
use super::stage::Discard;
use super::worker::WorkerContext;
use super::{ChainContext, Port, Shell, Stage};
use crate::row::Segment;
use crate::{Data, Operator, Result, Stamp};

/// Adds one piece of a plan to a worker's dataflow.
pub(crate) type Step = Box<dyn Fn(&mut Assembly<'_>) -> Result<()> + Send + Sync>;

/// Names a stream in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId(pub usize);

pub(crate) struct Assembly<'scope> {
    scope: Scope<'scope, Stamp>,
    context: Rc<WorkerContext>,
    /// The name of the operator that is being built.
    name: Arc<str>,
    chains: Vec<(Chain, OperatorBuilder<'scope, Stamp>)>,
    /// The chain of each exit.
    exits: Vec<usize>,
    /// The exits that feed the chain that is entered next.
    feeds: Vec<usize>,
    /// Each stream's `Port<T>`, beside the index of its chain.
    ports: HashMap<PortId, (usize, Box<dyn Any>)>,
    /// For each port, a step that ends its stream if no other has read it.
    loose_ends: Vec<Step>,
    residents: Vec<Rc<RefCell<dyn Resident>>>,
}

impl<'scope> Assembly<'scope> {
    /// Builds the dataflow, and returns the operators' states.
    pub(super) fn build(
        scope: Scope<'scope, Stamp>,
        context: Rc<WorkerContext>,
        steps: &[(Arc<str>, Step)],
    ) -> Result<Vec<Rc<RefCell<dyn Resident>>>> {
        let mut assembly = Self {
            scope,
            context,
            name: "".into(),
            chains: Vec::new(),
            exits: Vec::new(),
            feeds: Vec::new(),
            ports: HashMap::new(),
            loose_ends: Vec::new(),
            residents: Vec::new(),
        };
        let mut outcome = steps.iter().try_for_each(|(name, step)| {
            assembly.name = Arc::clone(name);
            step(&mut assembly)
        });
        for step in std::mem::take(&mut assembly.loose_ends) {
            outcome = outcome.and_then(|()| step(&mut assembly));
        }
        // Timely wants every operator that was begun, even of a dataflow that will not run.
        assembly.chains.into_iter().for_each(|(chain, builder)| chain.build(builder));
        outcome.map(|()| assembly.residents)
    }

    pub fn worker(&self) -> usize {
        self.scope.index()
    }

    pub fn workers(&self) -> usize {
        self.scope.peers()
    }

    pub fn workers_in_process(&self) -> usize {
        self.context.process.deployment.workers
    }

    /// Notes that the operator being built has code that runs outside all chains.
    pub fn note_foreign_code(&self) {
        let mut foreign = self.context.foreign.borrow_mut();
        foreign.push(self.name.to_string());
        foreign.dedup();
    }

    /// The context for the operator being built, in the chain that a stream is in.
    pub fn context(&self, port: PortId) -> ChainContext {
        self.chains[self.ports[&port].0].0.context.of_operator(&self.name)
    }

    /// Starts a chain, and returns its index.
    pub fn start_chain(&mut self) -> usize {
        let (builder, feeds) =
            (OperatorBuilder::new(self.name.to_string(), self.scope), std::mem::take(&mut self.feeds));
        let context = ChainContext::new(
            Rc::clone(&self.context),
            self.chains.len(),
            self.scope,
            &builder.operator_info(),
        );
        self.context
            .topology
            .borrow_mut()
            .add(context.activator.clone(), feeds.iter().map(|exit| self.exits[*exit]));
        let (starts, exits) = (Vec::new(), Vec::new());
        let chain = Chain {
            context,
            drive: None,
            starts,
            feeds,
            is_fed_directly: true,
            received: 0,
            settled: 0,
            exits,
        };
        self.chains.push((chain, builder));
        self.chains.len() - 1
    }

    /// Sets what a chain with no input does each time that it is woken.
    pub fn drive(&mut self, chain: usize, mut drive: impl FnMut() -> Result<()> + 'static) {
        self.chains[chain].0.drive = Some(Box::new(move |_| drive().map(|()| 0)));
    }

    /// Opens a port at the start of a chain.
    pub fn start_port<T: Data>(&mut self, chain: usize, id: PortId) -> Port<T> {
        let port = self.open_port(chain, id);
        let start = port.clone();
        self.chains[chain].0.starts.push(Box::new(move || start.settle()));
        port
    }

    fn open_port<T: Data>(&mut self, chain: usize, id: PortId) -> Port<T> {
        let port = Port::default();
        self.ports.insert(id, (chain, Box::new(port.clone())));
        self.loose_ends.push(Box::new(move |assembly| {
            if !assembly.port::<T>(id).1.is_read() {
                assembly.end::<T, _>(id, Discard);
            }
            Ok(())
        }));
        port
    }

    fn port<T: Data>(&self, id: PortId) -> (usize, &Port<T>) {
        let (chain, port) = &self.ports[&id];
        (*chain, port.downcast_ref().expect("a stream's type is its port's"))
    }

    /// Adds a stage that reads `from` and feeds `to`.
    pub fn chain<T: Data, U: Data, S: Stage<T> + 'static>(
        &mut self,
        (from, to): (PortId, PortId),
        stage: impl FnOnce(ChainContext, Port<U>) -> Result<S>,
    ) -> Result<()> {
        let next = self.open_port(self.ports[&from].0, to);
        stage(self.context(from), next).map(|stage| self.port(from).1.attach(stage))
    }

    /// The same for an operator, whose state the worker then looks after.
    pub fn shell<O: Operator>(
        &mut self,
        (from, to): (PortId, PortId),
        shell: impl FnOnce(ChainContext, Port<O::Out>) -> Shell<O>,
    ) {
        let next = self.open_port(self.ports[&from].0, to);
        let shell = Rc::new(RefCell::new(shell(self.context(from), next)));
        self.port(from).1.attach(Rc::clone(&shell));
        self.residents.push(shell);
    }

    /// Adds a stage that ends a stream. It feeds a port with no rows, whose frontier tells the
    /// rest of the worker what has drained.
    pub fn end<T: Data, S: Stage<T> + 'static>(&mut self, from: PortId, stage: impl FnOnce(Port<()>) -> S) {
        let ((chain, port), drained) = (self.port(from), Port::default());
        port.attach(stage(drained.clone()));
        self.exit(chain, &drained, Unrouted(self.worker())).probe_with(&self.context.probe);
    }

    fn exit<T: Data, P: Packer<T>>(
        &mut self,
        chain: usize,
        port: &Port<T>,
        packer: P,
    ) -> StreamVec<'scope, Stamp, P::Item> {
        // The exit's capability follows the chain's frontier, so the inputs need no path to it.
        let (output, stream) = self.chains[chain].1.new_output_connection([]);
        let exit = Exit::new(packer, self.workers(), output);
        port.attach(Rc::clone(&exit));
        self.chains[chain].0.exits.push((self.exits.len(), exit));
        self.exits.push(chain);
        stream
    }

    fn leave_packed<T: Data, P: Packer<T>>(
        &mut self,
        from: PortId,
        packer: P,
    ) -> StreamVec<'scope, Stamp, P::Item> {
        self.feeds.push(self.exits.len());
        let (chain, port) = self.port::<T>(from);
        self.exit(chain, &port.clone(), packer)
    }

    /// A stream as a timely stream, which must feed the chain that is entered next.
    pub fn leave<T: Data>(&mut self, from: PortId) -> StreamVec<'scope, Stamp, Segment<T>> {
        self.leave_packed(from, Unrouted(self.worker()))
    }

    /// Starts a chain that reads a timely stream. `unpack` pushes a message's rows to the port.
    fn enter<I: 'static, T: Data>(
        &mut self,
        stream: StreamVec<'scope, Stamp, I>,
        pact: impl ParallelizationContract<Stamp, Vec<I>>,
        to: PortId,
        unpack: impl Fn(Vec<I>, &Port<T>) -> Result<()> + 'static,
    ) -> &mut Chain {
        let chain = self.start_chain();
        let port = self.start_port(chain, to);
        let (chain, builder) = &mut self.chains[chain];
        let mut input = builder.new_input(stream, pact);
        chain.drive = Some(Box::new(move |frontier| {
            let mut messages = Vec::new();
            input.for_each(|_, message| messages.push(std::mem::take(message)));
            let items = messages.iter().map(Vec::len).sum();
            messages.into_iter().try_for_each(|message| unpack(message, &port))?;
            port.advance(frontier).map(|()| items)
        }));
        chain
    }

    /// Starts a chain that reads what differential has made of the streams that left last.
    pub fn enter_from_differential<I: 'static, T: Data>(
        &mut self,
        stream: StreamVec<'scope, Stamp, I>,
        to: PortId,
        unpack: impl Fn(Vec<I>, &Port<T>) -> Result<()> + 'static,
    ) {
        self.enter(stream, Pipeline, to, unpack).is_fed_directly = false;
    }

    pub fn exchange<T: Data>(&mut self, from: PortId, to: PortId, route: impl Fn(&T) -> usize + 'static) {
        let parcels = self.leave_packed(from, Router::new(route, self.context(from)));
        let pact = Exchange::new(|parcel: &Parcel<T>| parcel.worker as u64);
        self.enter(parcels, pact, to, |parcels, port| {
            parcels.into_iter().try_for_each(|parcel| parcel.unpack(|segment| port.push(segment)))
        });
    }

    pub fn union<T: Data>(&mut self, from: [PortId; 2], to: PortId) {
        let both = self.leave::<T>(from[0]).concat(self.leave(from[1]));
        self.enter(both, Pipeline, to, |segments, port| {
            segments.into_iter().try_for_each(|segment| port.push(segment))
        });
    }
}
