//! Counts, sums and means.

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, Decimal, DecimalTotal, Error, Result};

use super::Aggregate;

/// The number of records.
pub struct Count;

impl<T> Aggregate<T> for Count {
    type Accumulator = i64;
    type Output = u64;
    const NAME: &'static str = "count";
    const RETRACTS: bool = true;

    fn add(&self, count: &mut i64, _: T, copies: i64) {
        *count += copies;
    }

    fn merge(&self, count: &mut i64, other: i64) {
        *count += other;
    }

    fn result(&self, count: &i64) -> Result<u64> {
        Ok(count.unsigned_abs())
    }
}

/// The sum of a number in each record.
pub struct Sum<F>(pub F);

impl<T, N: Number, F: Fn(&T) -> N + Send + Sync + 'static> Aggregate<T> for Sum<F> {
    type Accumulator = N::Total;
    type Output = N::Sum;
    const NAME: &'static str = "sum";
    const RETRACTS: bool = true;

    fn add(&self, total: &mut N::Total, record: T, copies: i64) {
        self.0(&record).add_to(total, copies);
    }

    fn merge(&self, total: &mut N::Total, other: N::Total) {
        N::merge(total, other);
    }

    fn result(&self, total: &N::Total) -> Result<N::Sum> {
        N::sum(total).ok_or(Error::Overflow)
    }
}

/// The arithmetic mean of a number in each record.
pub struct Mean<F>(pub F);

impl<T, N: Number, F: Fn(&T) -> N + Send + Sync + 'static> Aggregate<T> for Mean<F> {
    type Accumulator = (N::Total, i64);
    type Output = N::Mean;
    const NAME: &'static str = "mean";
    const RETRACTS: bool = true;

    fn add(&self, (total, count): &mut Self::Accumulator, record: T, copies: i64) {
        self.0(&record).add_to(total, copies);
        *count += copies;
    }

    fn merge(&self, (total, count): &mut Self::Accumulator, other: Self::Accumulator) {
        N::merge(total, other.0);
        *count += other.1;
    }

    fn result(&self, (total, count): &Self::Accumulator) -> Result<N::Mean> {
        N::mean(total, *count).ok_or(Error::Overflow)
    }
}

/// A primitive number or a [`Decimal`], with a total that is the same in whatever order it is added up.
pub trait Number {
    /// The total so far.
    type Total: Data + Default;
    /// The widest type of the same kind.
    type Sum: Data;
    /// `f64` for a primitive number.
    type Mean: Data;

    /// Adds `copies` times this number.
    fn add_to(self, total: &mut Self::Total, copies: i64);
    /// Adds another total.
    fn merge(total: &mut Self::Total, other: Self::Total);
    /// The total, if it fits.
    fn sum(total: &Self::Total) -> Option<Self::Sum>;
    /// The total divided by `count`, if it fits.
    fn mean(total: &Self::Total, count: i64) -> Option<Self::Mean>;
}

impl Number for Decimal {
    type Total = DecimalTotal;
    type Sum = Self;
    type Mean = Self;

    fn add_to(self, total: &mut DecimalTotal, copies: i64) {
        total.add(self, copies);
    }

    fn merge(total: &mut DecimalTotal, other: DecimalTotal) {
        total.merge(other);
    }

    fn sum(total: &DecimalTotal) -> Option<Self> {
        total.get_sum()
    }

    fn mean(total: &DecimalTotal, count: i64) -> Option<Self> {
        total.get_mean(count)
    }
}

macro_rules! integers {
    ($($sum:ty: $($integer:ty),*;)*) => {$($(
        impl Number for $integer {
            type Total = i128;
            type Sum = $sum;
            type Mean = f64;

            fn add_to(self, total: &mut i128, copies: i64) {
                Self::merge(total, self as i128 * i128::from(copies));
            }

            fn merge(total: &mut i128, other: i128) {
                *total = total.saturating_add(other);
            }

            fn sum(total: &i128) -> Option<$sum> {
                (*total).try_into().ok()
            }

            fn mean(total: &i128, count: i64) -> Option<f64> {
                Some(*total as f64 / count as f64)
            }
        }
    )*)*};
}

integers! { i64: i8, i16, i32, i64, isize; u64: u8, u16, u32, u64, usize; }

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            type Total = FloatTotal;
            type Sum = f64;
            type Mean = f64;

            fn add_to(self, total: &mut FloatTotal, copies: i64) {
                total.add(self.into(), copies);
            }

            fn merge(total: &mut FloatTotal, other: FloatTotal) {
                other.0.into_iter().for_each(|(band, amount)| total.add_to_band(band, amount));
            }

            fn sum(total: &FloatTotal) -> Option<f64> {
                Some(total.rounded())
            }

            fn mean(total: &FloatTotal, count: i64) -> Option<f64> {
                Some(total.rounded() / count as f64)
            }
        }
    )*};
}

floats! { f32, f64 }

/// A sum of floats without rounding: an integer for each band of 16 binary exponents that occurs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FloatTotal(Vec<(u8, i128)>);

const BAND_BITS: u64 = 16;
const FRACTION_BITS: u64 = 52;
/// The bands past those of finite numbers count these instead.
const NOT_FINITE: [f64; 3] = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
const FIRST_NOT_FINITE: u8 = 128;

impl FloatTotal {
    fn add(&mut self, number: f64, copies: i64) {
        if !number.is_finite() {
            let kind = if number.is_nan() { 2 } else { u8::from(number < 0.0) };
            return self.add_to_band(FIRST_NOT_FINITE + kind, copies.into());
        }
        let (exponent, fraction) =
            (number.abs().to_bits() >> FRACTION_BITS, number.to_bits() % (1 << FRACTION_BITS));
        let (exponent, digits) = (exponent.max(1), fraction | u64::from(exponent > 0) << FRACTION_BITS);
        let amount = (i128::from(digits) << (exponent % BAND_BITS)).saturating_mul(copies.into());
        self.add_to_band((exponent / BAND_BITS) as u8, if number < 0.0 { -amount } else { amount });
    }

    fn add_to_band(&mut self, band: u8, amount: i128) {
        match self.0.binary_search_by_key(&band, |(band, _)| *band) {
            Ok(place) => self.0[place].1 = self.0[place].1.saturating_add(amount),
            Err(place) => self.0.insert(place, (band, amount)),
        }
    }

    fn rounded(&self) -> f64 {
        let value = |&(band, amount): &(u8, i128)| match band.checked_sub(FIRST_NOT_FINITE) {
            Some(kind) => NOT_FINITE[usize::from(kind)],
            None => {
                // In two halves, since the lowest powers of two are not floats themselves.
                let power = i32::from(band) * BAND_BITS as i32 - 1023 - FRACTION_BITS as i32;
                amount as f64 * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)
            }
        };
        self.0.iter().rev().filter(|(_, amount)| *amount != 0).map(value).fold(0.0, |sum, term| sum + term)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[(f64, i64)]) -> f64 {
        let mut total = FloatTotal::default();
        terms.iter().for_each(|(number, copies)| total.add(*number, *copies));
        total.rounded()
    }

    #[test]
    fn one_float_is_its_own_sum() {
        for number in [0.0, 0.1, -7.25, f64::MAX, f64::MIN_POSITIVE, 5e-324, f64::NEG_INFINITY] {
            assert_eq!(sum(&[(number, 1)]), number);
        }
    }

    #[test]
    fn a_retracted_float_leaves_no_trace() {
        assert_eq!(sum(&[(1e300, 1), (f64::NAN, 1), (0.1, 10), (1e300, -1), (f64::NAN, -1)]), 1.0);
        assert!(sum(&[(f64::INFINITY, 1), (f64::NEG_INFINITY, 1)]).is_nan());
    }
}
