//! The library, as users call it.

mod clusters;
mod decimals;
mod formats;
#[cfg(feature = "kafka")]
mod kafka;
mod mistakes;
#[cfg(feature = "stores")]
mod stores;
mod time;

use std::task::{Poll, Waker};

use tidewheel::prelude::*;
use tidewheel::source::{Partition, Records};

/// Has some records, then says nothing more for good.
struct FallsSilent(Option<Records<i64>>);

impl Partition for FallsSilent {
    type Chunk = Records<i64>;

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Records<i64>>>> {
        self.0.take().map_or(Poll::Pending, |records| Poll::Ready(Ok(Some(records))))
    }
}

fn at(second: &i64) -> EventTime {
    EventTime::from_seconds(*second)
}

fn minute_counts(numbers: Stream<i64>) -> Stream<Windowed<(), u64>> {
    numbers.key_by(|_| ()).window(Windows::tumbling(Span::minutes(1))).count()
}
