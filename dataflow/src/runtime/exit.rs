//! Where a chain hands rows to timely.
//!
//! An exit holds a capability at the frontier that it last reported. It sends before it downgrades,
//! so no stage before it has to think about capabilities.

use std::cell::RefCell;
use std::rc::Rc;

use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;

use super::Stage;
use crate::row::Segment;
use crate::{Data, Result, Stamp};

/// Turns segments into the items of a timely message.
pub(super) trait Packer<T>: 'static {
    type Item: 'static;

    fn pack(&mut self, segment: Segment<T>, message: &mut Vec<Self::Item>) -> Result<()>;

    /// Finishes a message, and adds its items to the counts of the workers that they go to.
    fn seal(&mut self, message: &mut Vec<Self::Item>, sent: &mut [u64]);
}

/// Leaves segments as they are, on the worker with this number.
pub(super) struct Unrouted(pub usize);

impl<T: Data> Packer<T> for Unrouted {
    type Item = Segment<T>;

    fn pack(&mut self, segment: Segment<T>, message: &mut Vec<Segment<T>>) -> Result<()> {
        message.push(segment);
        Ok(())
    }

    fn seal(&mut self, message: &mut Vec<Segment<T>>, sent: &mut [u64]) {
        sent[self.0] += message.len() as u64;
    }
}

/// The side of an exit that its chain drives.
pub(super) trait Outlet {
    fn grant(&self, capability: Capability<Stamp>);

    /// Sends what the chain produced since the last call, and reports its frontier.
    fn send(&self);

    /// How many items it has ever sent to a worker, and its frontier.
    fn sent_to(&self, worker: usize) -> (u64, Stamp);
}

pub(super) struct Exit<T, P: Packer<T>> {
    packer: P,
    message: Vec<P::Item>,
    sent: Vec<u64>,
    frontier: Stamp,
    capability: Option<Capability<Stamp>>,
    output: Output<Stamp, Vec<P::Item>>,
}

impl<T, P: Packer<T>> Exit<T, P> {
    pub fn new(packer: P, workers: usize, output: Output<Stamp, Vec<P::Item>>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            packer,
            message: Vec::new(),
            sent: vec![0; workers],
            frontier: Stamp::START,
            capability: None,
            output,
        }))
    }
}

impl<T, P: Packer<T>> Stage<T> for Rc<RefCell<Exit<T, P>>> {
    fn push(&mut self, segment: Segment<T>) -> Result<()> {
        let exit = &mut *self.borrow_mut();
        debug_assert!(exit.frontier <= segment.stamp);
        exit.packer.pack(segment, &mut exit.message)
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        self.borrow_mut().frontier = frontier;
        Ok(())
    }

    fn settle(&mut self) -> Result<bool> {
        Ok(true)
    }
}

impl<T, P: Packer<T>> Outlet for RefCell<Exit<T, P>> {
    fn grant(&self, capability: Capability<Stamp>) {
        self.borrow_mut().capability = Some(capability);
    }

    fn send(&self) {
        let exit = &mut *self.borrow_mut();
        let Some(capability) = &mut exit.capability else { return };
        exit.packer.seal(&mut exit.message, &mut exit.sent);
        if !exit.message.is_empty() {
            exit.output.activate().give(capability, &mut std::mem::take(&mut exit.message));
        }
        match exit.frontier {
            Stamp::END => exit.capability = None,
            frontier => capability.downgrade(&frontier),
        }
    }

    fn sent_to(&self, worker: usize) -> (u64, Stamp) {
        (self.borrow().sent[worker], self.borrow().frontier)
    }
}
