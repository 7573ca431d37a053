//! One key's tumbling, sliding or calendar windows.
//!
//! A record goes into one bucket, however many windows hold it. A window's result is the merge of
//! its buckets that have records. Windows go by the number of their last bucket.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Output, Result, Row, Span, Tick, Timing};

use super::{Windowed, Windows};
use crate::aggregate::{Folder, Part};
use crate::keyed::{KeyLogic, Next, Published};
use crate::{Aggregate, Key};

pub(super) struct Fixed<T, A> {
    pub folder: Arc<Folder<A>>,
    pub windows: Windows,
    pub timing: Timing,
    pub is_early: bool,
    pub values: PhantomData<T>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Buckets<Accumulator, Out> {
    parts: VecDeque<(i64, Part<Accumulator>)>,
    /// Buckets that this tick changed, in windows that are already shown.
    changed: Vec<i64>,
    published: Published<Out>,
}

impl<Accumulator, Out> Default for Buckets<Accumulator, Out> {
    fn default() -> Self {
        Self { parts: VecDeque::new(), changed: Vec::new(), published: Published::default() }
    }
}

impl<T, A> Fixed<T, A> {
    fn shown_from(&self, window: i64) -> Tick {
        match self.is_early {
            true => self.timing.tick_after(self.windows.start_of(window, self.timing)),
            false => self.timing.tick_from(self.windows.start_of(window + 1, self.timing)),
        }
    }

    fn newest_shown(&self, now: Tick) -> i64 {
        match self.is_early {
            true => self.windows.bucket_of(now.time() - Span::MILLISECOND, self.timing),
            false => self.windows.bucket_of(now.time(), self.timing) - 1,
        }
    }
}

impl<K: Key, T: Data, A: Aggregate<T>> KeyLogic<K> for Fixed<T, A> {
    type In = Part<A::Accumulator>;
    type Out = Windowed<K, A::Output>;
    type State = Buckets<A::Accumulator, Self::Out>;

    fn absorb(&self, buckets: &mut Self::State, row: Row<Self::In>, output: &Output<Self::Out>) -> Tick {
        let bucket = self.windows.bucket_of(row.time, self.timing);
        match buckets.parts.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(place) => self.folder.merge(&mut buckets.parts[place].1, row.value),
            Err(place) => buckets.parts.insert(place, (bucket, row.value)),
        }
        let due = self.shown_from(bucket);
        if due < output.tick() && buckets.changed.last() != Some(&bucket) {
            buckets.changed.push(bucket);
        }
        due
    }

    fn fire(&self, key: &K, buckets: &mut Self::State, output: &mut Output<Self::Out>) -> Result<Next> {
        let Buckets { parts, changed, published } = buckets;
        let (length, newest) = (self.windows.buckets(), self.newest_shown(output.tick()));
        let closed_before = output.closed_before();
        let first_in = |parts: &VecDeque<(i64, _)>, window: i64| {
            parts.partition_point(|(bucket, _)| *bucket <= window - length)
        };

        // Timers see to it that a window with records is the newest at the tick that first shows it.
        changed.extend((self.shown_from(newest) == output.tick()).then_some(newest));
        changed.sort_unstable();
        let mut next = i64::MIN;
        for bucket in changed.drain(..) {
            for number in bucket.max(next)..(bucket + length).min(newest + 1) {
                let window = self.windows.window(number, self.timing);
                next = number + 1;
                if window.start < output.complete_from() {
                    continue;
                }
                let within =
                    parts.range(first_in(parts, number)..).take_while(|(bucket, _)| *bucket <= number);
                let value = self.folder.result(within.map(|(_, part)| part))?;
                let result = value.map(|value| Windowed { window, key: key.clone(), value }.into_row(1));
                published.replace(
                    window.end - Span::MILLISECOND..window.end,
                    result,
                    closed_before,
                    output,
                )?;
            }
        }

        published.forget_before(closed_before);
        parts.drain(..first_in(parts, self.windows.bucket_of(closed_before, self.timing)));
        Ok(match (parts.get(first_in(parts, newest + 1)), parts.back()) {
            (Some((bucket, _)), _) => Next::At(self.shown_from(*bucket.max(&(newest + 1)))),
            (None, Some((last, _))) => {
                Next::At(output.lateness().closes(self.windows.start_of(last + length, self.timing)))
            }
            (None, None) => Next::Forget,
        })
    }
}
