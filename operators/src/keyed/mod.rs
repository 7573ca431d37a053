//! Streams that are split by key, and what can be done for each key without a window.

mod first_within;
mod per_key;
mod process;
mod running;
mod timeline;
mod top_n;

use std::fmt::Debug;
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Stream};

pub(crate) use per_key::{KeyLogic, Next, per_key};
pub use process::{Context, KeyedProcess};
pub(crate) use timeline::{Published, Timeline};

/// A type that can be a key, such as a string, an integer, or a tuple or struct of them.
///
/// Keys that are equal must serialize alike.
pub trait Key: Data + Ord + Hash + Debug {}

impl<T: Data + Ord + Hash + Debug> Key for T {}

/// A result for one key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Keyed<K, V> {
    /// The key.
    pub key: K,
    /// The result.
    pub value: V,
}

/// A stream whose records each have a key. State and results are kept apart for each key.
#[must_use = "a keyed stream needs a window, an aggregate, a join or a process"]
pub struct KeyedStream<K, T>(pub(crate) Stream<(K, T)>);

impl<K, T> Clone for KeyedStream<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Adds [`key_by`](KeyBy::key_by) to streams.
pub trait KeyBy<T> {
    /// Gives each record a key.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let counts = results([(0, 1), (0, 2), (0, 3)], |numbers| numbers.key_by(|number| number % 2).count());
    /// assert_eq!(counts, [Keyed { key: 0, value: 1 }, Keyed { key: 1, value: 2 }]);
    /// ```
    fn key_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T>;
}

impl<T: Data> KeyBy<T> for Stream<T> {
    fn key_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        KeyedStream(self.operator("key_by", |stream| stream.map(move |value| (key(&value), value))))
    }
}
