//! Logic of the user's own, with state and event-time timers for each key.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Origin, Output, Result, Row, Span, Stream, Tick, Updates};

use super::{Key, KeyLogic, KeyedStream, Next, Timeline, per_key};

/// What to do with one key's records and timers. See [`KeyedStream::process`].
pub trait KeyedProcess<K, T>: Sized + Send + Sync + 'static {
    /// What is kept for each key: a value, a `Vec`, a `BTreeMap`, or a struct of several.
    type State: Data + Default;
    /// What it emits.
    type Out: Data;

    /// Called for each record, in order of event time, and before any timer that is set for a later time.
    fn on_record(&self, record: T, context: &mut Context<'_, K, Self::State, Self::Out>);

    /// Called when event time reaches a timer, before any record of that time.
    fn on_timer(&self, _context: &mut Context<'_, K, Self::State, Self::Out>) {}

    /// If this is given, a key's state is cleared once the key has had no record for that long.
    /// Its timers stay.
    fn time_to_live(&self) -> Option<Span> {
        None
    }
}

/// The key, state, timers and output of one call of a [`KeyedProcess`].
pub struct Context<'a, K, S, Out> {
    key: &'a K,
    time: EventTime,
    origin: Origin,
    /// The earliest time that a new timer can have, if any can be set.
    timers_from: Option<EventTime>,
    kept: &'a mut Kept<S>,
    output: &'a mut Output<Out>,
}

impl<K, S: Default, Out> Context<'_, K, S, Out> {
    /// The key.
    pub fn key(&self) -> &K {
        self.key
    }

    /// The time of the record, or of the timer.
    pub fn time(&self) -> EventTime {
        self.time
    }

    /// The key's state, which starts as its default.
    pub fn state(&mut self) -> &mut S {
        self.kept.state.get_or_insert_default()
    }

    /// Takes the key's state away. A key with no state and no timers takes no memory.
    pub fn clear_state(&mut self) -> S {
        self.kept.expires = None;
        self.kept.state.take().unwrap_or_default()
    }

    /// Sets a timer, unless the key has one for that time. One that is in the past fires next.
    ///
    /// When the input ends, all timers fire. One that is past the last record can set no more, so a
    /// timer that renews itself ends too.
    pub fn set_timer(&mut self, time: EventTime) {
        self.kept.timers.extend(self.timers_from.map(|earliest| time.max(earliest)));
    }

    /// Cancels the key's timer for `time`, if it has one.
    pub fn cancel_timer(&mut self, time: EventTime) {
        self.kept.timers.remove(&time);
    }

    /// Emits a result, dated at [`Context::time`].
    pub fn emit(&mut self, value: Out) {
        self.output.push(Row { value, time: self.time, diff: 1, origin: self.origin });
    }
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Runs `process` on each key's records and timers. Both wait until the watermark and the
    /// allowed lateness have passed them, so the calls are in order of event time, and the same on every run.
    ///
    /// What a process has done cannot be undone, so its input must not be revised.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// /// Reports how many pings a device sent before it fell silent for a minute.
    /// struct Silence;
    ///
    /// impl KeyedProcess<char, char> for Silence {
    ///     type State = Vec<EventTime>;
    ///     type Out = (char, usize);
    ///
    ///     fn on_record(&self, _: char, context: &mut Context<char, Self::State, Self::Out>) {
    ///         let now = context.time();
    ///         if let Some(&last) = context.state().last() {
    ///             context.cancel_timer(last + Span::minutes(1));
    ///         }
    ///         context.state().push(now);
    ///         context.set_timer(now + Span::minutes(1));
    ///     }
    ///
    ///     fn on_timer(&self, context: &mut Context<char, Self::State, Self::Out>) {
    ///         let pings = context.clear_state();
    ///         context.emit((*context.key(), pings.len()));
    ///     }
    /// }
    ///
    /// let silences = results([(0, 'a'), (50, 'a'), (200, 'a')], |pings| pings.key_by(|ping| *ping).process(Silence));
    /// assert_eq!(silences, [('a', 1), ('a', 2)]);
    /// ```
    pub fn process<P: KeyedProcess<K, T>>(self, process: P) -> Stream<P::Out> {
        self.0.require_event_time("process");
        self.0.require_appends(
            "`process`",
            "put `.settled()` before `key_by`, so that it gets only final records",
        );
        let logic = Processing { process, latest: self.0.latest_time(), values: PhantomData };
        self.0.operator("process", |rows| per_key(rows, logic)).with_updates(Updates::Appends)
    }
}

struct Processing<T, P, Latest> {
    process: P,
    latest: Latest,
    values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Kept<S> {
    state: Option<S>,
    expires: Option<EventTime>,
    timers: BTreeSet<EventTime>,
}

impl<S> Default for Kept<S> {
    fn default() -> Self {
        Self { state: None, expires: None, timers: BTreeSet::new() }
    }
}

impl<T, P, Latest: Fn() -> EventTime> Processing<T, P, Latest> {
    /// Fires the timers up to `time`, and lets the state expire in its turn.
    fn reach<K>(&self, time: EventTime, key: &K, kept: &mut Kept<P::State>, output: &mut Output<P::Out>)
    where
        P: KeyedProcess<K, T>,
    {
        loop {
            let timer = kept.timers.first().copied().filter(|timer| *timer <= time);
            if kept
                .expires
                .take_if(|expires| *expires <= time && timer.is_none_or(|timer| *expires < timer))
                .is_some()
            {
                kept.state = None;
            }
            let Some(time) = timer else { return };
            kept.timers.pop_first();
            let timers_from = (time <= (self.latest)()).then_some(time + Span::MILLISECOND);
            self.process.on_timer(&mut Context {
                key,
                time,
                origin: Origin::default(),
                timers_from,
                kept,
                output,
            });
            // State that a timer made after the last had expired must not live for good either.
            if kept.expires.is_none() && kept.state.is_some() {
                kept.expires = self.process.time_to_live().map(|life| time + life);
            }
        }
    }
}

impl<K, T: Data, P: KeyedProcess<K, T>, Latest> KeyLogic<K> for Processing<T, P, Latest>
where
    Latest: Fn() -> EventTime + Send + Sync + 'static,
{
    type In = T;
    type Out = P::Out;
    type State = (Timeline<T>, Kept<P::State>);

    fn absorb(&self, (waiting, _): &mut Self::State, row: Row<T>, output: &Output<P::Out>) -> Tick {
        let due = output.lateness().closes_pane_of(row.time);
        waiting.push(row);
        due
    }

    fn fire(&self, key: &K, (waiting, kept): &mut Self::State, output: &mut Output<P::Out>) -> Result<Next> {
        // A record that arrives later has at least this time.
        let closed_before = output.closed_before();
        waiting.settle()?;
        while let Some(Row { value, time, diff, origin }) = waiting.pop_if(|time| time < closed_before) {
            for record in std::iter::repeat_n(value, diff as usize) {
                self.reach(time, key, kept, output);
                self.process.on_record(
                    record,
                    &mut Context { key, time, origin, timers_from: Some(time), kept, output },
                );
                kept.expires = kept.expires.max(self.process.time_to_live().map(|life| time + life));
            }
        }
        self.reach(closed_before, key, kept, output);
        let expires = kept.expires.filter(|_| kept.state.is_some());
        let after_next_record = waiting.next_time(closed_before).map(|time| time + Span::MILLISECOND);
        let next_time =
            [kept.timers.first().copied(), expires, after_next_record].into_iter().flatten().min();
        let next = next_time.map(|time| output.lateness().closes(time));
        Ok(next.map_or(if kept.state.is_some() { Next::Wait } else { Next::Forget }, Next::At))
    }
}
