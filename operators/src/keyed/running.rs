//! An aggregate of all of a key's records so far.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, Stream, Tick, Updates, canonical};

use super::{Key, KeyLogic, Keyed, KeyedStream, Next, per_key};
use crate::aggregate::{Aggregate, Aggregations, Folder, Part};

/// Without a window, an aggregate covers all records that have arrived, and is revised at each tick
/// that changes it. Its results have no event time, and its state is kept for good.
impl<K: Key, T: Data> Aggregations<T> for KeyedStream<K, T> {
    type Result<V: Data> = Keyed<K, V>;

    fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<Keyed<K, A::Output>> {
        self.0.operator(A::NAME, |rows| {
            let folder = Folder::new(aggregate, &rows);
            let parts = folder.combine(rows, |_| EventTime::MIN);
            per_key(parts, Running(folder, PhantomData)).with_updates(Updates::NetChanges).undated()
        })
    }
}

struct Running<A, T>(Arc<Folder<A>>, PhantomData<T>);

#[derive(Clone, Serialize, Deserialize)]
struct Total<Accumulator, V> {
    part: Part<Accumulator>,
    published: Option<V>,
}

impl<Accumulator: Default, V> Default for Total<Accumulator, V> {
    fn default() -> Self {
        Self { part: Part::default(), published: None }
    }
}

impl<K: Key, T: Data, A: Aggregate<T>> KeyLogic<K> for Running<A, T> {
    type In = Part<A::Accumulator>;
    type Out = Keyed<K, A::Output>;
    type State = Total<A::Accumulator, A::Output>;

    fn absorb(&self, total: &mut Self::State, row: Row<Self::In>, output: &Output<Self::Out>) -> Tick {
        self.0.merge(&mut total.part, row.value);
        output.tick()
    }

    fn fire(&self, key: &K, total: &mut Self::State, output: &mut Output<Self::Out>) -> Result<Next> {
        let new = self.0.result([&total.part])?;
        if canonical::compare(&total.published, &new).is_ne() {
            let row = |value, diff| Row::computed(Keyed { key: key.clone(), value }, EventTime::MIN, diff);
            std::mem::replace(&mut total.published, new.clone())
                .into_iter()
                .for_each(|old| output.push(row(old, -1)));
            new.into_iter().for_each(|new| output.push(row(new, 1)));
        }
        Ok(if total.published.is_some() { Next::Wait } else { Next::Forget })
    }
}
