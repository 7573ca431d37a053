//! Ways to sum up a key's records, with or without a window.
//!
//! [`Aggregations`] has a method for each. The types here are for combining several in a tuple:
//!
//! ```
//! # use tidewheel::{prelude::*, testing::results};
//! use tidewheel::operators::aggregate::{Count, Max};
//!
//! let both = results([(0, 4), (0, 9)], |numbers| numbers.key_by(|_| ()).aggregate((Count, Max(|n: &i32| *n))));
//! assert_eq!(both[0].value, (2, 9));
//! ```

mod distinct;
mod extremes;
mod folder;
mod sums;
mod verbs;

use tidewheel_dataflow::{Data, Result};

pub use distinct::{ApproximateDistinct, Distinct};
pub(crate) use extremes::best_first;
pub use extremes::{Contenders, Max, Min, TopN};
pub(crate) use folder::{Folder, Part};
pub use sums::{Count, FloatTotal, Mean, Number, Sum};
pub use verbs::Aggregations;

/// Folds records into an accumulator, and reads a result from it.
///
/// Records are added and accumulators merged in any order and grouping, on any worker, so the result
/// must not depend on that.
///
/// ```
/// # use tidewheel::{prelude::*, testing::results};
/// struct ShareOfErrors;
///
/// impl Aggregate<u16> for ShareOfErrors {
///     type Accumulator = (i64, i64);
///     type Output = f64;
///     const RETRACTS: bool = true;
///
///     fn add(&self, (errors, all): &mut (i64, i64), status: u16, copies: i64) {
///         *errors += copies * i64::from(status >= 500);
///         *all += copies;
///     }
///
///     fn merge(&self, (errors, all): &mut (i64, i64), other: (i64, i64)) {
///         (*errors, *all) = (*errors + other.0, *all + other.1);
///     }
///
///     fn result(&self, &(errors, all): &(i64, i64)) -> Result<f64> {
///         Ok(errors as f64 / all as f64)
///     }
/// }
///
/// let shares = results([(0, 200), (0, 503)], |statuses| statuses.key_by(|_| ()).aggregate(ShareOfErrors));
/// assert_eq!(shares[0].value, 0.5);
/// ```
pub trait Aggregate<T>: Send + Sync + 'static {
    /// What is kept while records come. Its default stands for no records.
    type Accumulator: Data + Default;
    /// The result.
    type Output: Data;

    /// What its operator is called, unless it is given a name.
    const NAME: &'static str = "aggregate";
    /// Whether [`Aggregate::add`] takes a negative number of copies. If not, revised input is refused.
    /// A retraction may come before the record that it takes back, or into another accumulator.
    const RETRACTS: bool = false;

    /// Adds `copies` copies of a record.
    fn add(&self, accumulator: &mut Self::Accumulator, record: T, copies: i64);

    /// Adds all that is in `other`.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);

    /// The result, of at least one record.
    fn result(&self, accumulator: &Self::Accumulator) -> Result<Self::Output>;

    /// Drops what only a retraction could need. Called after each change if the input is not revised.
    fn trim(&self, _accumulator: &mut Self::Accumulator) {}

    /// What its accumulators mean something only under, so that a checkpoint of other settings is refused.
    fn settings(&self) -> Vec<String> {
        Vec::new()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<T: Clone, $($part: Aggregate<T>),*> Aggregate<T> for ($($part,)*) {
            type Accumulator = ($($part::Accumulator,)*);
            type Output = ($($part::Output,)*);
            const RETRACTS: bool = $($part::RETRACTS)&&*;

            fn add(&self, accumulator: &mut Self::Accumulator, record: T, copies: i64) {
                $(self.$index.add(&mut accumulator.$index, record.clone(), copies);)*
            }

            fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator) {
                $(self.$index.merge(&mut accumulator.$index, other.$index);)*
            }

            fn result(&self, accumulator: &Self::Accumulator) -> Result<Self::Output> {
                Ok(($(self.$index.result(&accumulator.$index)?,)*))
            }

            fn trim(&self, accumulator: &mut Self::Accumulator) {
                $(self.$index.trim(&mut accumulator.$index);)*
            }

            fn settings(&self) -> Vec<String> {
                [$(self.$index.settings()),*].concat()
            }
        }
    )*};
}

tuples! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }
