//! Which window of a series is the newest.

use tidewheel_dataflow::Timing;
use tidewheel_dataflow::source::Progress;
use tidewheel_operators::{Window, Windows};

/// In a replay: the first window that holds the furthest clock. It is final only after the input has ended, so its
/// last revision comes when the clock no longer moves.
pub fn newest_in_replay(windows: &Windows, timing: Timing, source: &Progress) -> Option<Window> {
    let counts = source.counts();
    Some(windows.window(windows.bucket_of(counts.clock.or(counts.latest)?, timing), timing))
}
