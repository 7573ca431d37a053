//! Arithmetic on counts.

use tidewheel_dataflow::{Error, Result};

/// Adds counts, and fails rather than wraps.
#[inline]
pub(crate) fn add(a: i64, b: i64) -> Result<i64> {
    // The lowest value is left out so that every count can be negated.
    match a.checked_add(b) {
        Some(sum) if sum != i64::MIN => Ok(sum),
        _ => Err(Error::Overflow),
    }
}
