//! A chain as a timely operator.

use std::rc::Rc;
use std::time::Instant;

use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::frontier::MutableAntichain;

use super::ChainContext;
use super::exit::Outlet;
use super::notes::{Note, Sent};
use super::stage::settle_in_turn;
use crate::{Result, Stamp};

/// Takes in what has come for a chain, and returns how many items that was.
pub(super) type Drive = Box<dyn FnMut(Stamp) -> Result<usize>>;

/// A chain. Its timely operator stays unbuilt until all of its exits are known.
pub(super) struct Chain {
    pub context: ChainContext,
    pub drive: Option<Drive>,
    /// Settles each of the ports at which it starts.
    pub starts: Vec<Box<dyn Fn() -> Result<bool>>>,
    /// The exits that feed it, by their numbers.
    pub feeds: Vec<usize>,
    /// Whether it gets just what they send, and not what differential makes of that.
    pub is_fed_directly: bool,
    pub received: u64,
    /// How many of its starts have settled in this cut.
    pub settled: usize,
    pub exits: Vec<(usize, Rc<dyn Outlet>)>,
}

impl Chain {
    pub fn build(mut self, builder: OperatorBuilder<'_, Stamp>) {
        builder.build_reschedule(move |capabilities| {
            self.exits.iter().zip(capabilities).for_each(|((_, exit), capability)| exit.grant(capability));
            move |frontiers| {
                if let Err(error) = self.run(frontiers) {
                    self.drive = None;
                    self.context.worker.process.failure.set(error);
                }
                // It must outlast its input, for the last cut.
                true
            }
        });
    }

    fn settle_starts(&mut self) -> Result<bool> {
        settle_in_turn(&mut self.starts, &mut self.settled, |start| start())
    }

    fn run(&mut self, frontiers: &[MutableAntichain<Stamp>]) -> Result<()> {
        let (Some(drive), worker) = (&mut self.drive, Rc::clone(&self.context.worker)) else { return Ok(()) };
        let frontier = frontiers.first().map_or(Stamp::END, |input| Stamp::of_frontier(&input.frontier()));
        worker.chain_started.set(Instant::now());
        if !self.feeds.is_empty() {
            worker.has_run_a_chain.set(true);
            worker.fetch_mail();
            self.context.starts_at(frontier);
        }
        self.received += drive(frontier)? as u64;

        let awaited = worker.cut.borrow().awaited(self.context.chain, &self.feeds, worker.peers);
        let has_all = awaited.is_some_and(|(items, last)| {
            frontier >= last && (self.received == items || !self.is_fed_directly)
        });
        let is_settled = has_all && self.settle_starts()?;
        self.exits.iter().for_each(|(_, exit)| exit.send());
        if is_settled {
            worker.cut.borrow_mut().has_settled(self.context.chain);
            for other in 0..worker.peers {
                let sent = |(number, exit): &(usize, Rc<dyn Outlet>)| {
                    let (items, frontier) = exit.sent_to(other);
                    Sent { exit: *number, items, frontier }
                };
                worker.send(other, Note::Settled(self.exits.iter().map(sent).collect()));
            }
        }
        Ok(())
    }
}
