//! Exact decimal numbers.

mod serialization;
mod total;

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};
use std::str::FromStr;

use ethnum::I256;

pub use total::DecimalTotal;

/// The maximum number of significant digits, and of fraction digits, as in SQL's `DECIMAL(38, s)`.
const MAX_DIGITS: u32 = 38;

/// An exact decimal number of up to 38 digits, such as an amount of money.
///
/// It is read from and written to JSON, CSV and Parquet, and read from Avro, without passing through floating
/// point. Trailing zeros are not kept, so that equal numbers are the same key. The arithmetic operators are
/// exact, and panic if a result needs more than 38 digits.
///
/// ```
/// # use tidewheel::{prelude::*, testing::results};
/// let price: Decimal = "12345678901234567.89".parse().unwrap();
/// let totals = results([(0, (price, 1)), (0, (price, 2))], |orders| {
///     orders.key_by(|_| ()).sum(|&(price, quantity)| price * Decimal::from(quantity))
/// });
/// assert_eq!(totals[0].value.to_string(), "37037036703703703.67");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    /// Not a multiple of ten, unless `scale` is zero.
    coefficient: i128,
    scale: u32,
}

/// Why text is not a [`Decimal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseDecimalError {
    /// It is not a number in decimal notation.
    #[error("it is not a decimal number")]
    Malformed,
    /// It cannot be represented exactly.
    #[error("it has more than the 38 digits of a decimal")]
    TooManyDigits,
}

fn power_of_ten(exponent: u32) -> I256 {
    I256::new(10_i128.pow(exponent))
}

/// Rounds halves away from zero, as SQL does.
fn divide_rounded(dividend: I256, divisor: I256) -> I256 {
    let is_at_least_half = (dividend % divisor).abs() >= (divisor.abs() + 1) / 2;
    dividend / divisor + if is_at_least_half { dividend.signum() * divisor.signum() } else { I256::ZERO }
}

impl Decimal {
    /// Zero.
    pub const ZERO: Self = Self { coefficient: 0, scale: 0 };

    /// `coefficient` divided by ten to the power of `scale`, unless that needs more than 38 digits.
    pub fn new(coefficient: i128, scale: u32) -> Option<Self> {
        Self::from_wide(coefficient.into(), scale)
    }

    fn from_wide(mut coefficient: I256, mut scale: u32) -> Option<Self> {
        if coefficient == 0 {
            return Some(Self::ZERO);
        }
        while scale > 0 && coefficient % 10 == 0 {
            (coefficient, scale) = (coefficient / 10, scale - 1);
        }
        let fits = scale <= MAX_DIGITS && coefficient.abs() < power_of_ten(MAX_DIGITS);
        fits.then(|| Self { coefficient: coefficient.as_i128(), scale })
    }

    /// The number of digits after the decimal point, without trailing zeros.
    pub fn scale(self) -> u32 {
        self.scale
    }

    /// The coefficient at a `scale` that is not below its own.
    fn to_wide(self, scale: u32) -> I256 {
        I256::new(self.coefficient) * power_of_ten(scale - self.scale)
    }

    /// The floor, and the remainder in units of 10^-38. Pairs order as the numbers do.
    fn split_at_point(self) -> (i128, i128) {
        let unit = 10_i128.pow(self.scale);
        let fraction = self.coefficient.rem_euclid(unit) * 10_i128.pow(MAX_DIGITS - self.scale);
        (self.coefficient.div_euclid(unit), fraction)
    }

    /// The exact sum, unless it needs more than 38 digits.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::from_wide(self.to_wide(scale) + other.to_wide(scale), scale)
    }

    /// The exact product, unless it needs more than 38 digits.
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        Self::from_wide(I256::new(self.coefficient) * other.coefficient, self.scale + other.scale)
    }

    /// The quotient, rounded to `scale` fraction digits. Returns `None` if `divisor` is zero, or the result
    /// needs more than 38 digits.
    pub fn checked_div(self, divisor: Self, scale: u32) -> Option<Self> {
        let (scale, common_scale) = (scale.min(MAX_DIGITS), self.scale.max(divisor.scale));
        let dividend =
            self.to_wide(common_scale).checked_mul(power_of_ten(scale)).filter(|_| divisor != Self::ZERO)?;
        Self::from_wide(divide_rounded(dividend, divisor.to_wide(common_scale)), scale)
    }

    /// Rounds to `scale` fraction digits, and halves away from zero.
    pub fn round(self, scale: u32) -> Self {
        let Some(dropped_digits) = self.scale.checked_sub(scale) else { return self };
        Self::from_wide(divide_rounded(self.coefficient.into(), power_of_ten(dropped_digits)), scale)
            .expect("rounding adds at most one digit, and only after removing one")
    }

    /// The nearest floating-point number.
    pub fn to_f64(self) -> f64 {
        self.to_string().parse().expect("a decimal prints as a valid float")
    }
}

macro_rules! impl_from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Decimal {
            fn from(integer: $integer) -> Self {
                Self { coefficient: integer.into(), scale: 0 }
            }
        }
    )*};
}

impl_from_integers!(i8, i16, i32, i64, u8, u16, u32, u64);

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        self.to_wide(scale).cmp(&other.to_wide(scale))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        Self { coefficient: -self.coefficient, ..self }
    }
}

impl Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.checked_add(other)
            .unwrap_or_else(|| panic!("{self} + {other} needs more than {MAX_DIGITS} digits"))
    }
}

impl Sub for Decimal {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Decimal {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.checked_mul(other)
            .unwrap_or_else(|| panic!("{self} * {other} needs more than {MAX_DIGITS} digits"))
    }
}

impl AddAssign for Decimal {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Decimal {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl std::iter::Sum for Decimal {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

/// Reads plain and scientific notation, such as `-19.90` or `1.5e3`. It never rounds.
impl FromStr for Decimal {
    type Err = ParseDecimalError;

    fn from_str(text: &str) -> Result<Self, ParseDecimalError> {
        use ParseDecimalError::{Malformed, TooManyDigits};
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        let exponent: i32 = exponent.parse().map_err(|_| Malformed)?;
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(Malformed);
        }
        let significant_length =
            whole.len() + fraction.len() - digits().rev().take_while(|byte| *byte == b'0').count();
        let append_digit = |number: i128, byte: u8| number.checked_mul(10)?.checked_add((byte - b'0').into());
        let magnitude = digits().take(significant_length).try_fold(0, append_digit).ok_or(TooManyDigits)?;
        let coefficient = if text.starts_with('-') { -magnitude } else { magnitude };
        let scale = significant_length as i64 - whole.len() as i64 - i64::from(exponent);
        match u32::try_from(scale.abs()).ok().filter(|shift| *shift <= MAX_DIGITS) {
            _ if coefficient == 0 => Some(Self::ZERO),
            Some(shift) if scale < 0 => Self::from_wide(power_of_ten(shift) * coefficient, 0),
            shift => shift.and_then(|scale| Self::new(coefficient, scale)),
        }
        .ok_or(TooManyDigits)
    }
}

/// Plain notation. A precision, as in `{:.2}`, rounds or pads to that many fraction digits.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = f.precision().unwrap_or(self.scale as usize);
        let Self { coefficient, scale } = self.round(precision as u32);
        let mut digits = format!("{:0width$}", coefficient.unsigned_abs(), width = scale as usize + 1);
        if precision > 0 {
            digits.insert(digits.len() - scale as usize, '.');
            digits.extend(std::iter::repeat_n('0', precision - scale as usize));
        }
        f.pad_integral(coefficient >= 0, "", &digits)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests;
