//! Applies an aggregate for the operators that are built on one.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::{Keeping, State};
use tidewheel_dataflow::{Data, EventTime, Operator, Output, Result, Row, Stream};

use super::Aggregate;
use crate::Key;

/// How many parts a worker gathers before it sends them to their keys' owners.
const BATCH: usize = 4096;

/// An accumulator, and the net number of records in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Part<Accumulator> {
    pub records: i64,
    accumulator: Accumulator,
}

pub(crate) struct Folder<A> {
    aggregate: A,
    pub is_revised: bool,
}

impl<A> Folder<A> {
    /// To be called within the operator that is built on it.
    pub fn new<K, T>(aggregate: A, input: &Stream<(K, T)>) -> Arc<Self>
    where
        A: Aggregate<T>,
    {
        if !A::RETRACTS {
            let remedy =
                "set `RETRACTS` and handle negative copies in `add`, or put `.settled()` before `key_by`";
            input.require_appends(&format!("the aggregate `{}`", std::any::type_name::<A>()), remedy);
        }
        if let settings @ [_, ..] = &aggregate.settings()[..] {
            input.depends_on("the aggregate", settings.join(" and "));
        }
        Arc::new(Self { aggregate, is_revised: input.is_revised() })
    }

    #[inline]
    pub fn add<T>(&self, part: &mut Part<A::Accumulator>, record: T, copies: i64)
    where
        A: Aggregate<T>,
    {
        part.records += copies;
        self.aggregate.add(&mut part.accumulator, record, copies);
        if !self.is_revised {
            self.aggregate.trim(&mut part.accumulator);
        }
    }

    #[inline]
    pub fn merge<T>(&self, part: &mut Part<A::Accumulator>, other: Part<A::Accumulator>)
    where
        A: Aggregate<T>,
    {
        part.records += other.records;
        self.aggregate.merge(&mut part.accumulator, other.accumulator);
        if !self.is_revised {
            self.aggregate.trim(&mut part.accumulator);
        }
    }

    /// The result of all `parts` together, unless they hold no records.
    pub fn result<'a, T>(
        &self,
        parts: impl IntoIterator<Item = &'a Part<A::Accumulator>>,
    ) -> Result<Option<A::Output>>
    where
        A: Aggregate<T>,
    {
        let whole = parts.into_iter().map(Cow::Borrowed).reduce(|mut whole, part| {
            self.merge(whole.to_mut(), part.into_owned());
            whole
        });
        whole
            .filter(|whole| whole.records > 0)
            .map(|whole| self.aggregate.result(&whole.accumulator))
            .transpose()
    }

    /// Folds the rows that share a key and a `date` where they are, so that less has to travel.
    pub fn combine<K: Key, T: Data>(
        self: &Arc<Self>,
        rows: Stream<(K, T)>,
        date: impl Fn(EventTime) -> EventTime + Send + Sync + 'static,
    ) -> Stream<(K, Part<A::Accumulator>)>
    where
        A: Aggregate<T>,
    {
        rows.apply("combine", Combining { folder: Arc::clone(self), date, values: PhantomData })
    }
}

struct Combining<K, T, A, Date> {
    folder: Arc<Folder<A>>,
    date: Date,
    values: PhantomData<(K, T)>,
}

struct Parts<K, Accumulator>(HashMap<(K, EventTime), Part<Accumulator>>);

impl<K, Accumulator> Default for Parts<K, Accumulator> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: 'static, Accumulator: 'static> State for Parts<K, Accumulator> {
    const VERSION: u32 = 1;
    const KEEPING: Keeping = Keeping::Flushed;
}

impl<K: Key, T: Data, A: Aggregate<T>, Date> Operator for Combining<K, T, A, Date>
where
    Date: Fn(EventTime) -> EventTime + Send + Sync + 'static,
{
    type In = (K, T);
    type Out = (K, Part<A::Accumulator>);
    type State = Parts<K, A::Accumulator>;

    fn apply(
        &self,
        parts: &mut Self::State,
        rows: Vec<Row<(K, T)>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()> {
        for Row { value: (key, record), time, diff, .. } in rows {
            self.folder.add(parts.0.entry((key, (self.date)(time))).or_default(), record, diff);
        }
        if parts.0.len() >= BATCH { self.close_tick(parts, output) } else { Ok(()) }
    }

    fn close_tick(&self, parts: &mut Self::State, output: &mut Output<Self::Out>) -> Result<()> {
        output
            .extend(parts.0.drain().map(|((key, time), part)| Row::computed((key, part), time, 1)).collect());
        Ok(())
    }
}
