//! What to count, and how.

use jiff::tz::TimeZone;
use tidewheel_dataflow::Span;
use tidewheel_dataflow::source::Watermarks;
use tidewheel_operators::{Emit, Precision, Windows};

use crate::{Dimensions, FieldMap};

/// The most entries that a board can have.
pub const MAX_TOP: usize = 10_000;

/// The most series that a job can have.
pub const MAX_SERIES: usize = 100;
/// The most windows of one series that a view can be in: a year by the minute is half of it.
const MAX_STEPS: i64 = 1_000_000;

/// A series of windows, under the name that the user gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    /// Such as `1h/1m` or `day`.
    pub name: String,
    /// What the name means.
    pub windows: Windows,
}

impl Series {
    /// Reads a series whose windows must be whole panes of `refresh`.
    pub fn parse(name: &str, refresh: Span, timezone: &TimeZone) -> Result<Self, String> {
        let windows = Windows::parse(name, timezone)?;
        windows.check(refresh)?;
        if windows.buckets() > MAX_STEPS {
            return Err("its size is more than the limit of a million steps".into());
        }
        Ok(Self { name: name.into(), windows })
    }

    /// Whether it steps by a day or more.
    pub fn is_long(&self) -> bool {
        !matches!(self.windows, Windows::Sliding { step, .. } if step < Span::days(1))
    }
}

/// How videos are ranked.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Algorithm {
    /// By their counts.
    Exact,
    /// By estimates, in memory that does not grow with their number.
    Sketch(Precision),
}

/// Everything that decides a leaderboard's revisions, beside its input.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The series of windows.
    pub series: Vec<Series>,
    /// The scopes beside the global one.
    pub by: Dimensions,
    /// How many entries a board has at most.
    pub top: usize,
    /// How long to wait for stragglers, and how long to revise for them.
    pub watermarks: Watermarks,
    /// A view watched for less is short.
    pub min_watch: Span,
    /// The zone of times that are written without one.
    pub timezone: TimeZone,
    /// Which column feeds which field.
    pub fields: FieldMap,
    /// Whether to correct boards from a count of the whole input, late records included.
    pub reconcile: bool,
    /// Which revisions to emit.
    pub emit: Emit,
}
