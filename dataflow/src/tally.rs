//! Totals that operators keep for the summary of a run.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::checkpoint::Manifest;
use crate::cluster::Seat;
use crate::runtime::ProcessPart;
use crate::{Error, Result};

/// A total that every worker adds to. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<Mutex<Sums>>);

#[derive(Debug, Default)]
struct Sums {
    own: i128,
    /// Of earlier runs and other processes.
    others: i128,
    is_highest: bool,
}

impl Sums {
    fn join(&self, a: i128, b: i128) -> i128 {
        if self.is_highest { a.max(b) } else { a + b }
    }
}

impl Tally {
    /// One whose total is the highest amount that was added, or zero.
    pub fn highest() -> Self {
        Self(Arc::new(Mutex::new(Sums { is_highest: true, ..Sums::default() })))
    }

    /// Adds to the total. This takes a lock, so call it once a batch.
    pub fn add(&self, amount: i128) {
        let mut sums = self.0.lock();
        sums.own = sums.join(sums.own, amount);
    }

    /// The total so far.
    pub fn total(&self) -> i128 {
        let sums = self.0.lock();
        sums.join(sums.own, sums.others)
    }

    /// What this process has added in this run.
    pub fn in_this_run(&self) -> i128 {
        self.0.lock().own
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Manifest {
    /// The totals of an operator's tallies over all processes and runs, in the order in which it keeps them.
    pub fn get_tally_totals(&self, operator: &str) -> Vec<i128> {
        let prefix = format!("{operator}: tally");
        let tallies = self.parts.iter().filter(|(name, _)| name.starts_with(&prefix));
        let parse = |mark: &Value| mark.as_str()?.parse::<i128>().ok();
        tallies.map(|(_, part)| part.marks().iter().filter_map(parse).sum()).collect()
    }
}

/// Each process counts its own share, and the first also what all had counted before.
impl ProcessPart for Tally {
    fn start(&self, seat: Seat, marks: Option<&[Value]>) -> Result<()> {
        marks.into_iter().flatten().filter(|_| seat.process == 0).try_for_each(|mark| self.add_up(mark))
    }

    fn mark(&self) -> Result<Value> {
        Ok(self.total().to_string().into())
    }

    fn add_up(&self, mark: &Value) -> Result<()> {
        let total = mark.as_str().and_then(|total| total.parse().ok());
        let total: i128 = total.ok_or_else(|| Error::State(format!("{mark} is not a tally")))?;
        let mut sums = self.0.lock();
        sums.others = sums.join(sums.others, total);
        Ok(())
    }
}
