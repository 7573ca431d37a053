//! Joins of two streams on equal keys.
//!
//! All keep their own state by key. An arrangement could not forget a record without taking back what
//! it has produced, nor go to disk.

mod as_of;
mod in_time;
mod unbounded;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Stream};

use crate::{Key, KeyedStream};

#[derive(Clone, Serialize, Deserialize)]
enum Side<L, R> {
    Left(L),
    Right(R),
}

fn both_sides<K: Key, L: Data, R: Data>(
    left: Stream<(K, L)>,
    right: KeyedStream<K, R>,
) -> Stream<(K, Side<L, R>)> {
    left.map(|(key, value)| (key, Side::Left(value)))
        .union(right.0.map(|(key, value)| (key, Side::Right(value))))
}
