//! The operators that keep no state.
//!
//! Their closures must give the same answer for the same record each time, since a retraction goes
//! through them again and has to meet what the record became.

use std::sync::Arc;

use crate::row::Segment;
use crate::{Data, Era, EventTime, Row, Stamp, Stream, Tally, Tick};

impl<T: Data> Stream<T> {
    /// Replaces each record.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 1), (0, 2)], |numbers| numbers.map(|number| number * 10)), [10, 20]);
    /// ```
    pub fn map<U: Data>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.map_rows("map", move |rows| rows.into_iter().map(|row| row.map(&change)).collect())
    }

    /// Keeps the records for which `keep` is true.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 1), (0, 2)], |numbers| numbers.filter(|number| number % 2 == 0)), [2]);
    /// ```
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.transform("filter", move |mut segment| {
            segment.rows.retain(|row| keep(&row.value));
            Ok(segment)
        })
    }

    /// Replaces each record with any number of others, such as an `Option` or a `Vec` of them.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 2), (0, 3)], |numbers| numbers.flat_map(|number| 1..number)), [1, 1, 2]);
    /// ```
    pub fn flat_map<U: Data, I: IntoIterator<Item = U>>(
        self,
        change: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<U> {
        self.map_rows("flat_map", move |rows| {
            let mut changed = Vec::new();
            for Row { value, time, diff, origin } in rows {
                changed.extend(change(value).into_iter().map(|value| Row { value, time, diff, origin }));
            }
            changed
        })
    }

    /// Pairs each record with its event time.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(2, 'a')], Stream::with_time), [(EventTime::from_seconds(2), 'a')]);
    /// ```
    pub fn with_time(self) -> Stream<(EventTime, T)> {
        let dated = |row: Row<T>| {
            let time = row.time;
            row.map(|value| (time, value))
        };
        self.map_rows("with_time", move |rows| rows.into_iter().map(dated).collect())
    }

    /// Parts the records for which `test` is true from the others.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let signed = results([(0, 1), (0, 2)], |numbers| {
    ///     let (even, odd) = numbers.split(|number| number % 2 == 0);
    ///     even.union(odd.map(|number| -number))
    /// });
    /// assert_eq!(signed, [-1, 2]);
    /// ```
    pub fn split(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> (Self, Self) {
        let test = Arc::new(test);
        let same_test = Arc::clone(&test);
        self.operator("split", |stream| {
            (stream.clone().filter(move |value| test(value)), stream.filter(move |value| !same_test(value)))
        })
    }

    /// The records of both streams. Its time moves with the slower, and its lateness is the longer.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 1)], |numbers| numbers.clone().union(numbers)), [1, 1]);
    /// ```
    pub fn union(self, other: Self) -> Self {
        self.together_with(&other).followed_by("union", |plan, from, to| {
            let from = [from, plan.read(other.port)];
            plan.connect(other.port, to);
            plan.step(move |assembly| {
                assembly.union::<T>(from, to);
                Ok(())
            });
        })
    }

    /// Adds the stream's net number of records to `tally`.
    ///
    /// ```
    /// # use tidewheel::{Tally, prelude::*, testing::results};
    /// let seen = Tally::default();
    /// results([(0, 'a'), (0, 'b')], |letters| letters.tally(&seen));
    /// assert_eq!(seen.total(), 2);
    /// ```
    pub fn tally(self, tally: &Tally) -> Self {
        self.operator("tally", |stream| {
            stream.keeps_tally(tally);
            let tally = tally.clone();
            stream.transform("tally", move |segment| {
                tally.add(segment.rows.iter().map(|row| i128::from(row.diff)).sum());
                Ok(segment)
            })
        })
    }

    /// The same records as if all had arrived at minus infinity: none is late, and nothing downstream
    /// is forgotten. Results follow all live ones, once the input has ended.
    ///
    /// ```
    /// # use tidewheel::prelude::*;
    /// # let pipeline = Pipeline::new(Span::seconds(1));
    /// let seconds = pipeline.read(in_memory([vec![70, 71, 1]]));
    /// let input = seconds.event_time(|second| EventTime::from_seconds(*second), Watermarks::default()).route_rejects();
    /// input.rejects.discard();
    /// let hours = input.on_time.union(input.late).in_hindsight().key_by(|_| ()).window(Windows::tumbling(Span::hours(1)));
    /// let counts = hours.count().collect();
    /// pipeline.run(1)?;
    /// assert_eq!(counts.take()[0].value, 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn in_hindsight(self) -> Self {
        let stamp = Stamp::start_of((Era::Hindsight, Tick::MIN));
        let mut stream = self.transform("in_hindsight", move |segment| Ok(Segment { stamp, ..segment }));
        (stream.shape.era, stream.shape.updates) = (Era::Hindsight, stream.shape.updates.mixed());
        stream.in_time()
    }
}
