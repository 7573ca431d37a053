//! The built-in aggregates as methods.

use std::hash::Hash;

use tidewheel_dataflow::{Data, Stream};

use super::{Aggregate, ApproximateDistinct, Count, Distinct, Max, Mean, Min, Number, Sum};

/// The aggregates of a [`KeyedStream`](crate::KeyedStream) or a [`WindowedStream`](crate::WindowedStream).
/// All follow retractions. A key or window without records has no result.
pub trait Aggregations<T: Data>: Sized {
    /// A value, with the key and window that it is for.
    type Result<V: Data>: Data;

    /// Any [`Aggregate`], or a tuple of them.
    fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<Self::Result<A::Output>>;

    /// The number of records.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 'a'), (0, 'b')], |letters| letters.key_by(|_| ()).count())[0].value, 2);
    /// ```
    fn count(self) -> Stream<Self::Result<u64>> {
        self.aggregate(Count)
    }

    /// The sum, in 64 bits or as an exact [`Decimal`](tidewheel_dataflow::Decimal). An integer or decimal sum that
    /// does not fit ends the run. A floating-point sum does not depend on the order of its terms.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 200_u8), (0, 100)], |sizes| sizes.key_by(|_| ()).sum(|size| *size))[0].value, 300);
    /// ```
    fn sum<N: Number>(
        self,
        number: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Stream<Self::Result<N::Sum>> {
        self.aggregate(Sum(number))
    }

    /// The arithmetic mean, as an `f64`. That of decimals is a decimal, rounded to 18 fraction digits, or to those
    /// of their sum if that has more.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 1), (0, 2)], |sizes| sizes.key_by(|_| ()).mean(|size| *size))[0].value, 1.5);
    /// ```
    fn mean<N: Number>(
        self,
        number: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Stream<Self::Result<N::Mean>> {
        self.aggregate(Mean(number))
    }

    /// The lowest value. NaN is the result only if there is nothing else.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 2.5), (0, f64::NAN)], |prices| prices.key_by(|_| ()).min(|price| *price))[0].value, 2.5);
    /// ```
    fn min<V: Data + PartialOrd>(
        self,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<Self::Result<V>> {
        self.aggregate(Min(value))
    }

    /// The highest value. NaN is the result only if there is nothing else.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// assert_eq!(results([(0, 'a'), (0, 'b')], |letters| letters.key_by(|_| ()).max(|letter| *letter))[0].value, 'b');
    /// ```
    fn max<V: Data + PartialOrd>(
        self,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<Self::Result<V>> {
        self.aggregate(Max(value))
    }

    /// The exact number of different values, all of which are kept.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let users = results([(0, 'a'), (0, 'b'), (0, 'a')], |users| users.key_by(|_| ()).count_distinct(|user| *user));
    /// assert_eq!(users[0].value, 2);
    /// ```
    fn count_distinct<V: Data + Eq + Hash>(
        self,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<Self::Result<u64>> {
        self.aggregate(Distinct(value))
    }

    /// About the number of different values. See [`ApproximateDistinct`] for its error and memory.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let users = results((0..50_000).map(|user| (0, user)), |users| users.key_by(|_| ()).approximate_distinct(|user| *user));
    /// assert!((47_500..52_500).contains(&users[0].value));
    /// ```
    fn approximate_distinct<V: Data>(
        self,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<Self::Result<u64>> {
        self.aggregate(ApproximateDistinct(value))
    }
}
