//! Tests for pipelines, with no sleeps and no services.
//!
//! [`Harness`] feeds records and moves time by hand. [`results`] is the short form for when only
//! the outcome matters. [`assert_golden`] replays a recording against a file of expected output.

mod golden;
mod harness;
mod input;

pub use golden::assert_golden;
pub use harness::{Harness, Observed, Running};
pub use input::Input;

use crate::source::Watermarks;
use crate::{Data, EventTime, Span, Stream};

/// What is left in the stream that `build` makes of `records`, once they have all been through it.
///
/// Each record comes with its event time in seconds, and arrives on time. The refresh is a second.
/// The results are ordered by their fields.
///
/// ```
/// use tidewheel::{prelude::*, testing::results};
///
/// assert_eq!(results([(0, 'b'), (1, 'a')], |letters| letters.map(|letter| letter as u8)), [97, 98]);
/// ```
///
/// # Panics
///
/// If the pipeline is refused, or fails.
#[track_caller]
pub fn results<T: Data, U: Data>(
    records: impl IntoIterator<Item = (i64, T)>,
    build: impl FnOnce(Stream<T>) -> Stream<U>,
) -> Vec<U> {
    let test = Harness::new(Span::seconds(1));
    let (input, stream) =
        test.input(|(second, _): &(i64, T)| EventTime::from_seconds(*second), Watermarks::default());
    let output = test.observe(build(stream.map(|(_, record)| record)));
    let mut records: Vec<_> = records.into_iter().collect();
    records.sort_by_key(|(second, _)| *second);
    let mut run = test.start();
    for record in records {
        run.advance_to(EventTime::from_seconds(record.0));
        input.send([record]);
    }
    run.finish();
    output.current()
}
