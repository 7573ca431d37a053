//! What operators remember.
//!
//! An operator that keeps its state in a [`KeyedState`], an [`ExpiringMap`] or a [`Ledger`] is
//! checkpointed, rescaled and moved to disk with no code of its own.

mod block;
mod expiring;
mod facet;
mod index;
mod keyed;
mod ledger;
mod prefetch;
mod saving;

pub(crate) use block::{BlockWriter, read_block};
pub use expiring::{ExpiringMap, Occupied, Vacancy};
pub use facet::{Facet, Weights};
pub use index::Index;
pub use keyed::KeyedState;
pub(crate) use ledger::Anywhere;
pub use ledger::{ByKey, ByValue, Grouping, Ledger};
pub(crate) use prefetch::prefetch_for_writing;
pub use prefetch::{PREFETCH_DISTANCE, prefetch, prefetch_strings};
pub use saving::{Loading, Saving, typical_size};

use crate::Result;

/// Everything that one worker's instance of an [`Operator`](crate::Operator) remembers.
///
/// The runtime creates and owns it, under the operator's name.
pub trait State: Default + 'static {
    /// The version of its layout, to be raised whenever the meaning of its contents changes.
    const VERSION: u32;

    /// What becomes of it at a checkpoint.
    const KEEPING: Keeping = Keeping::Unsaved;

    /// Writes what has changed since the last call, or all if [`Saving::is_whole`], as the first call is.
    fn save(&mut self, _saving: &mut Saving<'_>) -> Result<()> {
        Ok(())
    }

    /// Takes some of what was saved, by any number of workers. Each one's entries for a key group come
    /// in the order in which they were written.
    fn load(&mut self, _loading: &mut Loading<'_>) -> Result<()> {
        Ok(())
    }

    /// About how many bytes of memory it takes.
    fn footprint(&self) -> usize {
        0
    }

    /// For a state that is cheaper to split by [`Facet`] than by key: the footprint under each name.
    /// It must then heed [`Loading::facet`] and [`Output::facet`](crate::Output::facet).
    fn weights(&self) -> Option<Weights> {
        None
    }
}

/// What becomes of a [`State`] at a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    /// It cannot be saved, so its pipeline cannot be checkpointed.
    Unsaved,
    /// It is saved by key group. Its operator must directly follow [`exchange`](crate::Stream::exchange).
    Saved,
    /// It only gathers rows of one tick, and [`close_tick`](crate::Operator::close_tick) gives them
    /// all up. That is called early, and nothing is saved.
    Flushed,
}
