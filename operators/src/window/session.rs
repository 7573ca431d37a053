//! One key's session windows.
//!
//! Records are folded into stretches, and sessions are read off those when the key fires. Records
//! that cannot be taken back join the stretch next to them. Those that can keep one for their own
//! time until their pane closes, since their going may split a session.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, Span, Tick, Timing};

use super::{Window, Windowed};
use crate::aggregate::{Folder, Part};
use crate::keyed::{KeyLogic, Next, Published};
use crate::{Aggregate, Key};

pub(super) struct Sessions<T, A> {
    pub folder: Arc<Folder<A>>,
    pub gap: Span,
    pub timing: Timing,
    pub is_early: bool,
    pub values: PhantomData<T>,
}

/// Records that are all in one session. A key's stretches are in order, and do not overlap.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stretch<Accumulator> {
    first: EventTime,
    last: EventTime,
    part: Part<Accumulator>,
}

impl<K: Key, T: Data, A: Aggregate<T>> KeyLogic<K> for Sessions<T, A> {
    type In = T;
    type Out = Windowed<K, A::Output>;
    type State = (Vec<Stretch<A::Accumulator>>, Published<Self::Out>);

    fn absorb(
        &self,
        (stretches, published): &mut Self::State,
        row: Row<T>,
        output: &Output<Self::Out>,
    ) -> Tick {
        let (time, reach) = (row.time, if self.folder.is_revised { Span::MILLISECOND } else { self.gap });
        let mut place = stretches.partition_point(|stretch| stretch.first <= time);
        match place.checked_sub(1).filter(|before| time < stretches[*before].last + reach) {
            Some(before) => place = before,
            None if stretches.get(place).is_some_and(|after| after.first < time + reach) => {}
            None => stretches.insert(place, Stretch { first: time, last: time, part: Part::default() }),
        }
        let stretch = &mut stretches[place];
        (stretch.first, stretch.last) = (stretch.first.min(time), stretch.last.max(time));
        self.folder.add(&mut stretch.part, row.value, row.diff);
        let may_change_results = self.is_early || self.folder.is_revised || !published.is_empty();
        if may_change_results { output.tick() } else { self.timing.tick_from(time + self.gap) }
    }

    fn fire(
        &self,
        key: &K,
        (stretches, published): &mut Self::State,
        output: &mut Output<Self::Out>,
    ) -> Result<Next> {
        let (now, closed_before) = (output.tick().time(), output.closed_before());
        stretches.retain(|stretch| stretch.part.records != 0);
        stretches.dedup_by(|next, kept| {
            let joins =
                next.first < kept.last + self.gap && (!self.folder.is_revised || next.last < closed_before);
            if joins {
                kept.last = next.last;
                self.folder.merge(&mut kept.part, std::mem::take(&mut next.part));
            }
            joins
        });

        let (mut results, mut closed, mut next) = (Vec::new(), 0, None::<Tick>);
        for session in stretches.chunk_by(|before, after| after.first < before.last + self.gap) {
            let window = Window { start: session[0].first, end: session[session.len() - 1].last + self.gap };
            let is_shown = self.is_early || window.end <= now;
            if is_shown && window.start >= output.complete_from() {
                let value = self.folder.result(session.iter().map(|stretch| &stretch.part))?;
                results.extend(value.map(|value| Windowed { window, key: key.clone(), value }.into_row(1)));
            }
            if window.end <= closed_before {
                closed += session.len();
            } else {
                let due = if is_shown {
                    output.lateness().closes(window.end)
                } else {
                    self.timing.tick_from(window.end)
                };
                next = Some(next.map_or(due, |next| next.min(due)));
            }
        }
        published.replace(EventTime::MIN..EventTime::MAX, results, closed_before, output)?;
        stretches.drain(..closed);
        Ok(next.map_or(Next::Forget, Next::At))
    }
}
