//! Detects that a replay has more scopes than its limits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewheel_dataflow::EventTime;

use super::{ScopeKind, ScopeLimits, ScopeTable};
use crate::{Dimensions, Scope};

const CACHE_SLOTS: usize = 1 << 18;
const MAX_PROBES: usize = 8;

/// All workers share it.
pub(crate) struct ScopeCounter {
    by: Dimensions,
    limits: ScopeLimits,
    /// The hashes of scopes that are in `table`, so that most records take no lock.
    cache: Box<[AtomicU64]>,
    table: Mutex<ScopeTable>,
}

impl ScopeCounter {
    pub fn new(by: Dimensions, limits: ScopeLimits) -> Self {
        let cache = (0..CACHE_SLOTS + MAX_PROBES).map(|_| AtomicU64::new(0)).collect();
        Self { by, limits, cache, table: Mutex::default() }
    }

    /// Fails with the kind whose limit a record in `scope` exceeds.
    #[inline(always)]
    pub fn count_scope(&self, scope: &Scope) -> Result<(), ScopeKind> {
        let hash = scope.region.stable_hash(scope.category.stable_hash(0)) | 1;
        let index = (hash >> 32) as usize % CACHE_SLOTS;
        if self.cache[index].load(Relaxed) == hash { Ok(()) } else { self.add_scope(scope, hash, index) }
    }

    #[inline(never)]
    fn add_scope(&self, scope: &Scope, hash: u64, index: usize) -> Result<(), ScopeKind> {
        let slot =
            self.cache[index..][..MAX_PROBES].iter().find(|slot| [0, hash].contains(&slot.load(Relaxed)));
        if slot.is_some_and(|slot| slot.load(Relaxed) == hash) {
            return Ok(());
        }
        let mut table = self.table.lock();
        let (refusals, _) = table.check(scope, self.by, &self.limits);
        refusals.get_first().map_or(Ok(()), Err)?;
        table.admit(scope, self.by, refusals, EventTime::MAX);
        slot.inspect(|slot| slot.store(hash, Relaxed));
        Ok(())
    }

    pub fn describe_excess(&self, kind: ScopeKind) -> String {
        format!(
            "{}. Check that region and category are read from the right columns. Otherwise raise the limit, give \
             --allowed-regions or --allowed-categories, or do without scopes with --by none",
            self.limits.describe_refusal(kind)
        )
    }
}
