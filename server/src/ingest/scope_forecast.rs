//! Predicts which scopes the pipeline will refuse, so that the answer to a post can say so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use tidewheel_dataflow::EventTime;
use tidewheel_leaderboard::{Refusals, Scope, ScopeAdmission, ScopeTable};
use utoipa::ToSchema;

use crate::Options;

/// How often the forecast starts again from the committed table.
const RESET_INTERVAL: Duration = Duration::from_secs(1);
/// Added to the time that a posted scope takes to reach a checkpoint.
const COMMIT_MARGIN: Duration = Duration::from_secs(10);

/// Accepted records that count on the global board and in their existing scopes, but not in a new one.
#[derive(Serialize, ToSchema)]
pub struct RefusedScopes {
    /// How many.
    pub records: usize,
    /// Why the scope of the first is refused.
    pub reason: String,
}

pub struct ScopeForecast {
    admission: Arc<ScopeAdmission>,
    commit_delay: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The committed scopes, and the uncommitted ones.
    table: ScopeTable,
    last_reset: Option<Instant>,
    uncommitted: Vec<(Scope, Refusals, Instant)>,
}

impl ScopeForecast {
    pub fn new(options: &Options, admission: Arc<ScopeAdmission>) -> Self {
        let delays = [options.refresh, options.idle, options.settings.watermarks.out_of_order];
        let commit_delay = delays.into_iter().map(|delay| delay.duration()).sum::<Duration>() + COMMIT_MARGIN;
        Self { admission, commit_delay, state: Mutex::default() }
    }

    /// Takes the scopes of the records of a request, in order.
    pub fn predict_refusals<'a>(&self, scopes: impl Iterator<Item = &'a Scope>) -> Option<RefusedScopes> {
        let (ScopeAdmission { by, limits, .. }, mut indexes) = (&*self.admission, HashMap::default());
        let mut distinct = Vec::<(&Scope, usize)>::new();
        for scope in scopes.filter(|scope| scope.labels() != [None, None]) {
            let index = *indexes.entry(scope).or_insert(distinct.len());
            match distinct.get_mut(index) {
                Some((_, count)) => *count += 1,
                None => distinct.push((scope, 1)),
            }
        }
        let (State { table, last_reset, uncommitted }, mut refused) =
            (&mut *self.state.lock(), None::<RefusedScopes>);
        if last_reset.is_none_or(|time| time.elapsed() > RESET_INTERVAL) {
            (*table, *last_reset) = (ScopeTable::clone(&self.admission.get_table()), Some(Instant::now()));
            uncommitted.retain(|(.., posted)| posted.elapsed() < self.commit_delay);
            uncommitted
                .iter()
                .for_each(|(scope, refusals, _)| _ = table.admit(scope, *by, *refusals, EventTime::MAX));
        }
        for (scope, count) in distinct {
            let (refusals, adds_scope) = table.check(scope, *by, limits);
            if adds_scope {
                table.admit(scope, *by, refusals, EventTime::MAX);
                uncommitted.push((scope.clone(), refusals, Instant::now()));
            }
            if let Some(kind) = refusals.get_first() {
                let create = || RefusedScopes { records: 0, reason: limits.describe_refusal(kind) };
                refused.get_or_insert_with(create).records += count;
            }
        }
        refused
    }
}
