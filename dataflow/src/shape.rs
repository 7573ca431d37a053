//! What is known of a stream's rows before any has moved. Operators use it to refuse mistakes.

use crate::runtime::PortId;
use crate::{Era, Timing};

/// Whether a stream takes back what it has emitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Updates {
    /// Never.
    Appends,
    /// It does, and each tick's rows are net changes already.
    NetChanges,
    /// It does, and rows within a tick may cancel each other.
    Changes,
}

impl Updates {
    /// `NetChanges` if `is_revised`, else `Appends`.
    pub fn net_if(is_revised: bool) -> Self {
        if is_revised { Self::NetChanges } else { Self::Appends }
    }

    /// What is left of it once different values may have become equal.
    pub(crate) fn mixed(self) -> Self {
        if self == Self::Appends { self } else { Self::Changes }
    }
}

/// What the times of a stream's rows are good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dating {
    /// Every row falls in a pane that is open at its tick. State is let go on the strength of this.
    Open,
    /// Rows may fall in closed panes.
    Late,
    /// The times mean nothing.
    Undated,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub timing: Timing,
    pub era: Era,
    pub updates: Updates,
    pub dating: Dating,
    /// Where the stream came to be revised, if it is.
    pub revised_at: Option<PortId>,
    /// The operator that would revise the stream if its sources allowed lateness.
    pub revised_if_late_at: Option<PortId>,
    /// The operator that dropped the event time, if one did.
    pub undated_at: Option<PortId>,
}

impl Shape {
    /// The shape of two streams taken together.
    pub fn join(self, other: Self) -> Self {
        Self {
            timing: Timing::new(self.timing.refresh(), self.timing.lateness().max(other.timing.lateness())),
            era: self.era.min(other.era),
            updates: self.updates.max(other.updates).mixed(),
            revised_at: self.revised_at.or(other.revised_at),
            revised_if_late_at: self.revised_if_late_at.or(other.revised_if_late_at),
            undated_at: self.undated_at.or(other.undated_at),
            dating: self.dating.max(other.dating),
        }
    }
}
