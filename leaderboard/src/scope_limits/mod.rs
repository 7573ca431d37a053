//! Bounds the number of scopes, which a column of unique values would otherwise multiply without end.
//!
//! A replay fails past a limit. A service refuses the new scope, and counts the record on its other boards.

mod admission;
mod counter;
mod table;

use std::collections::BTreeSet;
use std::fmt;

use tidewheel_dataflow::Text;

pub use admission::{SCOPE_TABLE_OPERATOR, ScopeAdmission};
pub(crate) use counter::ScopeCounter;
pub use table::{Refusals, ScopeTable};

use crate::{Dimensions, Scope};

/// A kind of scope, which has a limit of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeKind {
    /// One region.
    Region,
    /// One category.
    Category,
    /// One category within one region.
    Pair,
}

impl ScopeKind {
    /// All kinds. A pair comes after its labels.
    pub const ALL: [Self; 3] = [Self::Region, Self::Category, Self::Pair];

    /// The kind of a scope that is not the global one.
    fn of(scope: &Scope) -> Self {
        match (scope.region.is_empty(), scope.category.is_empty()) {
            (false, true) => Self::Region,
            (true, _) => Self::Category,
            (false, false) => Self::Pair,
        }
    }

    /// The scope of this kind that a view in `scope` counts in, if `by` has boards for it.
    fn project(self, scope: &Scope, by: Dimensions) -> Option<Scope> {
        let [region, category] = scope.labels().map(|label| label.cloned());
        match self {
            Self::Region if by.region => Some(Scope { region: region?, ..Scope::default() }),
            Self::Category if by.category => Some(Scope { category: category?, ..Scope::default() }),
            Self::Pair if by.both => Some(Scope { region: region?, category: category? }),
            _ => None,
        }
    }
}

/// The plural, as in the flag `--max-regions`.
impl fmt::Display for ScopeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["regions", "categories", "pairs"][*self as usize])
    }
}

/// How many scopes may have boards, and which.
#[derive(Clone, Debug)]
pub struct ScopeLimits {
    /// By [`ScopeKind`].
    pub max_counts: [usize; 3],
    /// If set, only these regions have boards, however many they are. In upper case.
    pub allowed_regions: Option<BTreeSet<Text>>,
    /// The same for categories, in lower case.
    pub allowed_categories: Option<BTreeSet<Text>>,
}

impl ScopeLimits {
    /// The defaults of a replay.
    pub const REPLAY: Self =
        Self { max_counts: [100_000; 3], allowed_regions: None, allowed_categories: None };
    /// The defaults of a service, which revises the boards of all scopes at each tick.
    pub const SERVICE: Self = Self { max_counts: [1_000, 1_000, 10_000], ..Self::REPLAY };

    fn get_allowed_labels(&self, kind: ScopeKind) -> Option<&BTreeSet<Text>> {
        [self.allowed_regions.as_ref(), self.allowed_categories.as_ref(), None][kind as usize]
    }

    fn get_max_count(&self, kind: ScopeKind) -> usize {
        self.get_allowed_labels(kind).map_or(self.max_counts[kind as usize], |_| usize::MAX)
    }

    fn allows_label(&self, kind: ScopeKind, label: &Text) -> bool {
        label.is_empty() || self.get_allowed_labels(kind).is_none_or(|allowed| allowed.contains(label))
    }

    fn allows(&self, scope: &Scope) -> bool {
        self.allows_label(ScopeKind::Region, &scope.region)
            && self.allows_label(ScopeKind::Category, &scope.category)
    }

    pub(crate) fn has_lists(&self) -> bool {
        self.allowed_regions.is_some() || self.allowed_categories.is_some()
    }

    /// Clears the labels that a list leaves out.
    pub(crate) fn clear_unlisted(&self, scope: &mut Scope) {
        for (kind, label) in
            [(ScopeKind::Region, &mut scope.region), (ScopeKind::Category, &mut scope.category)]
        {
            if !self.allows_label(kind, label) {
                *label = Text::default();
            }
        }
    }

    /// Says why a scope of `kind` is refused, naming the flag.
    pub fn describe_refusal(&self, kind: ScopeKind) -> String {
        let plural =
            if kind == ScopeKind::Pair { "pairs of region and category".into() } else { kind.to_string() };
        match self.get_allowed_labels(kind) {
            Some(_) => format!("only the {kind} in --allowed-{kind} have boards"),
            None => {
                let digits = self.get_max_count(kind).to_string();
                let groups = Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy));
                format!("the limit of {} {plural} is reached (--max-{kind})", groups.join(","))
            }
        }
    }
}
