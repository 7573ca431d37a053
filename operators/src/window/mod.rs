//! Aggregates over windows of event time.

mod fixed;
mod series;
mod session;

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Row, Span, Stream, Updates};

pub use series::{CalendarUnit, Window, Windows};

use crate::aggregate::{Folder, TopN};
use crate::keyed::per_key;
use crate::{Aggregate, Aggregations, Key, KeyedStream};

/// A result for one key in one window. Its event time is the window's last millisecond.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Windowed<K, V> {
    /// The window.
    pub window: Window,
    /// The key.
    pub key: K,
    /// The result.
    pub value: V,
}

impl<K, V> Windowed<K, V> {
    pub(crate) fn into_row(self, diff: i64) -> Row<Self> {
        let time = self.window.end - Span::MILLISECOND;
        Row::computed(self, time, diff)
    }
}

enum Kind {
    Fixed(Windows),
    Session(Span),
}

/// A keyed stream in windows, waiting for one of its [`Aggregations`].
///
/// A window's result comes when the watermark reaches its end. If the source allows lateness, a late
/// record or a retraction then revises it; [`settled`](crate::Settled::settled) waits those out.
#[must_use = "a window needs an aggregate"]
pub struct WindowedStream<K, T> {
    rows: Stream<(K, T)>,
    kind: Kind,
    is_early: bool,
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Puts each record in the tumbling, sliding or calendar windows that hold its time.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let counts = results([(0, 'a'), (70, 'a')], |letters| {
    ///     letters.key_by(|letter| *letter).window(Windows::sliding(Span::minutes(2), Span::minutes(1))).count()
    /// });
    /// let counts: Vec<_> = counts.iter().map(|count| (count.window.end.millis() / 60_000, count.value)).collect();
    /// assert_eq!(counts, [(1, 1), (2, 2), (3, 1)]);
    /// ```
    pub fn window(self, windows: Windows) -> WindowedStream<K, T> {
        windows.require_fit(&self.0, "window");
        WindowedStream { rows: self.0, kind: Kind::Fixed(windows), is_early: false }
    }

    /// Puts a key's records in one window for as long as they are less than `gap` apart. The window
    /// runs from the first to `gap` after the last. A late record can join two sessions into one,
    /// and a retraction can split one.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let visits = results([(0, 'a'), (50, 'a'), (110, 'a')], |clicks| {
    ///     clicks.key_by(|user| *user).session_window(Span::minutes(1)).count()
    /// });
    /// assert_eq!(visits.iter().map(|visit| visit.value).collect::<Vec<_>>(), [2, 1]);
    /// ```
    pub fn session_window(self, gap: Span) -> WindowedStream<K, T> {
        self.0.require_event_time("session_window");
        if gap == Span::ZERO {
            self.0.refuse("`session_window` needs a gap longer than 0s".into());
        }
        WindowedStream { rows: self.0, kind: Kind::Session(gap), is_early: false }
    }
}

impl<K: Key, T: Data> WindowedStream<K, T> {
    /// Also emits the window in progress, and revises it at each tick that changes it.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let emitted = results([(0, 'a'), (5, 'a')], |letters| {
    ///     let hours = letters.key_by(|letter| *letter).window(Windows::tumbling(Span::hours(1)));
    ///     hours.early_results().count().changes().filter(|change| change.diff > 0).map(|change| change.value.value)
    /// });
    /// assert_eq!(emitted, [1, 2]);
    /// ```
    pub fn early_results(self) -> Self {
        Self { is_early: true, ..self }
    }

    /// The `n` records with the highest `rank`, best first. Ties go to the lower record, by its fields.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let highest = results([(0, 5), (1, 9), (2, 7)], |bids| {
    ///     bids.key_by(|_| ()).window(Windows::tumbling(Span::minutes(1))).top_n(2, |bid| *bid)
    /// });
    /// assert_eq!(highest[0].value, [9, 7]);
    /// ```
    pub fn top_n<R: Data + PartialOrd>(
        self,
        n: usize,
        rank: impl Fn(&T) -> R + Send + Sync + 'static,
    ) -> Stream<Windowed<K, Vec<T>>> {
        self.aggregate(TopN(n, rank))
    }
}

impl<K: Key, T: Data> Aggregations<T> for WindowedStream<K, T> {
    type Result<V: Data> = Windowed<K, V>;

    fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<Windowed<K, A::Output>> {
        let Self { rows, kind, is_early } = self;
        let (timing, values) = (rows.timing(), PhantomData);
        let early = if is_early { " with early results" } else { "" };
        let results = match kind {
            Kind::Fixed(windows) => rows.operator(&format!("window {}", A::NAME), |rows| {
                rows.depends_on("the window", format_args!("{windows}{early}"));
                let folder = Folder::new(aggregate, &rows);
                let parts = folder.combine(rows, move |time| time.floor(timing.refresh()));
                let warm_up = windows.create_warm_up(timing);
                per_key(parts, fixed::Fixed { folder, windows, timing, is_early, values })
                    .with_warm_up(warm_up)
            }),
            Kind::Session(gap) => rows.operator(&format!("session {}", A::NAME), |rows| {
                rows.depends_on("the gap", format_args!("{gap}{early}"));
                let folder = Folder::new(aggregate, &rows);
                per_key(rows, session::Sessions { folder, gap, timing, is_early, values })
                    .with_lookback(gap - Span::MILLISECOND)
            }),
        };
        if is_early {
            results.with_updates(Updates::NetChanges)
        } else {
            results.with_late_updates(Updates::NetChanges)
        }
    }
}
