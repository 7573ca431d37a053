//! Keeps a worker within its share of the memory budget, by moving whole operators' states to disk.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::worker::WorkerContext;
use crate::machine::resident_memory;
use crate::{Deployment, Result};

/// State grows by no more than about this many bytes a second, which says how often to look.
const GROWTH: f64 = 2e9;
/// After state has gone to disk, the allocator takes this long to give the memory back.
const SETTLING: Duration = Duration::from_secs(2);
/// Below this budget, the size of the process says nothing of its state.
const MEASURABLE: u64 = 32 << 20;

/// What a worker takes with no state at all: chunks, rows on their way, and the allocator's reserves.
const IN_FLIGHT: usize = 36 << 20;

/// One worker's share of the budget, in bytes. The rest is for tables that double, and blocks on their way.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// All states that are in memory.
    pub resident: usize,
    /// The part of a state on disk that is loaded at a time.
    pub shard: usize,
    /// What is written at a time.
    pub block: usize,
}

impl Limits {
    pub fn new(deployment: &Deployment) -> Self {
        let share = usize::try_from(deployment.memory).unwrap_or(usize::MAX) / deployment.workers;
        let share = share - IN_FLIGHT.min(share / 8 * 5);
        Self { resident: share / 5 * 2, shard: (share / 8).max(1), block: (share / 128).clamp(64, 4 << 20) }
    }

    /// A state below this is not worth moving to disk, or keeping there.
    pub fn trifle(self) -> usize {
        self.resident / 16
    }
}

/// An operator's state on one worker.
pub(super) trait Resident {
    /// Loads it from the checkpoint, into memory if it needs no more than `room`.
    fn restore(&mut self, room: usize) -> Result<()>;

    fn footprint(&self) -> Footprint;

    /// Moves it to disk.
    fn shelve(&mut self) -> Result<()>;
}

pub(super) struct Footprint {
    pub bytes: usize,
    /// How much slower it would be on disk, unless it cannot go there.
    pub loss: Option<usize>,
}

pub(super) struct Budget {
    residents: Vec<Rc<RefCell<dyn Resident>>>,
    next_look: Instant,
    last_move: Option<Instant>,
    has_warned: bool,
}

impl Budget {
    pub fn restore(residents: Vec<Rc<RefCell<dyn Resident>>>, worker: &WorkerContext) -> Result<Self> {
        let mut room = worker.limits.resident;
        for resident in &residents {
            let mut resident = resident.borrow_mut();
            resident.restore(room)?;
            room = room.saturating_sub(resident.footprint().bytes);
        }
        Ok(Self {
            residents,
            next_look: Instant::now() + interval(worker),
            last_move: None,
            has_warned: false,
        })
    }

    pub fn keep(&mut self, worker: &WorkerContext) -> Result<()> {
        let (now, budget) = (Instant::now(), worker.process.deployment.memory);
        if now < self.next_look {
            return Ok(());
        }
        self.next_look = now + interval(worker);
        let held = (budget >= MEASURABLE).then(resident_memory).flatten();
        if held.is_some_and(|held| held < budget / 4) {
            return Ok(());
        }
        let mut footprints: Vec<_> =
            self.residents.iter().map(|resident| resident.borrow().footprint()).collect();
        if held.is_some() {
            self.next_look = self.next_look.max(now + 20 * now.elapsed());
        }
        // Footprints are estimates, so the process's real size has a say both ways.
        let is_calm = self.last_move.is_none_or(|last| last.elapsed() > SETTLING);
        let mut is_over = is_calm && held.is_some_and(|held| held > budget);
        let is_short = held.is_none_or(|held| held > budget / 2);
        while is_over
            || is_short
                && footprints.iter().map(|footprint| footprint.bytes).sum::<usize>() > worker.limits.resident
        {
            let gain = |(at, footprint): (usize, &Footprint)| {
                (footprint.bytes > worker.limits.trifle()).then_some((footprint.bytes / footprint.loss?, at))
            };
            let Some((_, at)) = footprints.iter().enumerate().filter_map(gain).max() else { break };
            self.residents[at].borrow_mut().shelve()?;
            (footprints[at].bytes, is_over, self.last_move) = (0, false, Some(Instant::now()));
        }
        worker.room.set(
            worker.limits.resident.saturating_sub(footprints.iter().map(|footprint| footprint.bytes).sum()),
        );
        if is_over
            && held > Some(budget / 4 * 5)
            && worker.index == 0
            && !std::mem::replace(&mut self.has_warned, true)
        {
            (worker.process.deployment.notify)(&format!(
                "warning: this process holds {} MB, and its budget is {} MB. The rest cannot go to disk: look for a \
                 key with a huge state, or for `differential`, or raise the budget.",
                held.unwrap_or(0) / 1_000_000,
                budget / 1_000_000
            ));
        }
        Ok(())
    }
}

/// The time in which state could grow by a thirtieth of the budget.
fn interval(worker: &WorkerContext) -> Duration {
    Duration::from_secs_f64((worker.process.deployment.memory as f64 / GROWTH / 30.0).min(1.0))
}
