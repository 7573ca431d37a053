//! The scopes that have boards.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{EventTime, Row, Text};

use super::{ScopeKind, ScopeLimits};
use crate::{Cell, Dimensions, Scope};

/// The admitted scopes, each with the end of the last window that holds one of its views.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Scope, EventTime)>", into = "Vec<(Scope, EventTime)>")]
pub struct ScopeTable {
    expiry_times: HashMap<Scope, EventTime>,
    /// By [`ScopeKind`].
    counts: [usize; 3],
}

impl From<Vec<(Scope, EventTime)>> for ScopeTable {
    fn from(entries: Vec<(Scope, EventTime)>) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(scope, expiry)| _ = table.insert(scope, expiry));
        table
    }
}

impl From<ScopeTable> for Vec<(Scope, EventTime)> {
    fn from(table: ScopeTable) -> Self {
        let mut entries = Self::from_iter(table.expiry_times);
        entries.sort_unstable();
        entries
    }
}

/// Which kinds of a record's scopes are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Refusals([bool; 3]);

impl Refusals {
    /// The kind to report, if any is refused.
    pub fn get_first(self) -> Option<ScopeKind> {
        ScopeKind::ALL.into_iter().find(|kind| self.0[*kind as usize])
    }

    /// Emits the cells that put `row` on all its boards but the refused ones.
    pub(super) fn strip(self, mut row: Row<Cell>, by: Dimensions, mut emit: impl FnMut(Row<Cell>)) {
        let (Self([region, category, pair]), scope) = (self, &mut row.value.1);
        let is_only_pair = pair && !region && !category;
        if is_only_pair && by.region && by.category {
            // A cell with both labels would be on the pair's board. These three add up to one view on each other board.
            let in_category = Scope { category: std::mem::take(&mut scope.category), ..Scope::default() };
            let video = &row.value.0;
            emit(Row::computed((video.clone(), in_category), row.time, row.diff));
            emit(Row::computed((video.clone(), Scope::default()), row.time, -row.diff));
        } else {
            if region || pair && !by.region {
                scope.region = Text::default();
            }
            if category || pair && !by.category {
                scope.category = Text::default();
            }
        }
        emit(row);
    }
}

impl ScopeTable {
    /// How many scopes of `kind` it has.
    pub fn get_count(&self, kind: ScopeKind) -> usize {
        self.counts[kind as usize]
    }

    /// Returns whether the table has changed.
    fn insert(&mut self, scope: Scope, expiry: EventTime) -> bool {
        let count = &mut self.counts[ScopeKind::of(&scope) as usize];
        let stored = self.expiry_times.entry(scope).or_insert_with(|| {
            *count += 1;
            EventTime::MIN
        });
        std::mem::replace(stored, expiry.max(*stored)) < expiry
    }

    /// Whether all boards of a view in `scope` are admitted until at least `time`.
    pub fn is_admitted(&self, scope: &Scope, by: Dimensions, time: EventTime) -> bool {
        let mut projections = ScopeKind::ALL.into_iter().filter_map(|kind| kind.project(scope, by));
        projections.all(|scope| self.expiry_times.get(&scope).is_some_and(|expiry| *expiry >= time))
    }

    /// What would be refused of a view in `scope`, and whether the rest would add a scope.
    pub fn check(&self, scope: &Scope, by: Dimensions, limits: &ScopeLimits) -> (Refusals, bool) {
        let (mut refused, mut adds_scope) = ([false; 3], false);
        for kind in ScopeKind::ALL {
            let Some(projection) = kind.project(scope, by) else { continue };
            let is_new = !self.expiry_times.contains_key(&projection);
            refused[kind as usize] = kind == ScopeKind::Pair && refused.contains(&true)
                || !limits.allows(&projection)
                || is_new && self.get_count(kind) >= limits.get_max_count(kind);
            adds_scope |= is_new && !refused[kind as usize];
        }
        (Refusals(refused), adds_scope)
    }

    /// Keeps the boards of a view in `scope` until at least `expiry`, but for `refusals`. Returns whether the table
    /// has changed.
    pub fn admit(&mut self, scope: &Scope, by: Dimensions, refusals: Refusals, expiry: EventTime) -> bool {
        let kinds = ScopeKind::ALL.into_iter().filter(|kind| !refusals.0[*kind as usize]);
        let projections = kinds.filter_map(|kind| kind.project(scope, by));
        projections.fold(false, |has_changed, projection| self.insert(projection, expiry) | has_changed)
    }

    /// Frees the scopes whose windows have all closed, or that a list leaves out. Returns whether there were any.
    pub(super) fn free_scopes(&mut self, closed_before: EventTime, limits: &ScopeLimits) -> bool {
        let freed =
            self.expiry_times.extract_if(|scope, expiry| *expiry <= closed_before || !limits.allows(scope));
        freed.map(|(scope, _)| self.counts[ScopeKind::of(&scope) as usize] -= 1).count() > 0
    }

    pub(super) fn get_first_expiry(&self) -> Option<EventTime> {
        self.expiry_times.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_stripped_view_counts_once_on_exactly_the_boards_that_are_not_refused() {
        let scope = Scope::new("us", "music");
        for case in 0..64 {
            let [region, category, both, max_regions, max_categories, max_pairs] =
                std::array::from_fn(|bit| case >> bit & 1);
            let by = Dimensions { region: region == 1, category: category == 1, both: both == 1 };
            let limits =
                ScopeLimits { max_counts: [max_regions, max_categories, max_pairs], ..ScopeLimits::SERVICE };
            let (refusals, _) = ScopeTable::default().check(&scope, by, &limits);
            let mut counts = BTreeMap::<_, i64>::new();
            refusals.strip(Row::computed((Text::new("a"), scope.clone()), EventTime::MIN, 1), by, |row| {
                by.boards(&row.value.1).for_each(|board| *counts.entry(board).or_default() += row.diff);
            });
            let has_labels = region <= max_regions && category <= max_categories;
            let expected = [
                (Scope::default(), true),
                (Scope::new("us", ""), region & max_regions == 1),
                (Scope::new("", "music"), category & max_categories == 1),
                (scope.clone(), both & max_pairs == 1 && has_labels),
            ];
            let expected = expected.into_iter().filter(|(_, is_on)| *is_on).map(|(board, _)| (board, 1));
            assert_eq!(counts, BTreeMap::from_iter(expected), "{by:?} {limits:?}");
        }
    }
}
