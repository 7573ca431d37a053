//! Sums and means of decimals that do not depend on the order of their terms.

use ethnum::I256;
use serde::{Deserialize, Serialize};

use super::{Decimal, MAX_DIGITS, divide_rounded, power_of_ten};

/// A mean is rounded to this many fraction digits, unless the sum has more or they do not fit.
const MEAN_SCALE: u32 = 18;

/// An exact sum of [`Decimal`]s, whose intermediate values may exceed their range.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DecimalTotal {
    /// The sum of the floors, as the high and low words of 256 bits.
    whole: (i128, i128),
    /// The sum of the remainders in units of 10^-38, likewise.
    fraction: (i128, i128),
}

fn add_to_words(words: &mut (i128, i128), amount: I256) {
    *words = I256::from_words(words.0, words.1).wrapping_add(amount).into_words();
}

impl DecimalTotal {
    /// Adds `copies` times `number`.
    pub fn add(&mut self, number: Decimal, copies: i64) {
        let (whole, fraction) = number.split_at_point();
        add_to_words(&mut self.whole, I256::new(whole) * i128::from(copies));
        add_to_words(&mut self.fraction, I256::new(fraction) * i128::from(copies));
    }

    /// Adds another total.
    pub fn merge(&mut self, other: Self) {
        add_to_words(&mut self.whole, I256::from_words(other.whole.0, other.whole.1));
        add_to_words(&mut self.fraction, I256::from_words(other.fraction.0, other.fraction.1));
    }

    /// The total in units of 10^-38.
    fn to_wide(self) -> Option<I256> {
        let whole = I256::from_words(self.whole.0, self.whole.1).checked_mul(power_of_ten(MAX_DIGITS))?;
        whole.checked_add(I256::from_words(self.fraction.0, self.fraction.1))
    }

    /// The sum, unless it needs more than 38 digits.
    pub fn get_sum(self) -> Option<Decimal> {
        Decimal::from_wide(self.to_wide()?, MAX_DIGITS)
    }

    /// The sum divided by `count`, which is above zero.
    pub fn get_mean(self, count: i64) -> Option<Decimal> {
        let (total, max_scale) = (self.to_wide()?, self.get_sum().map_or(0, Decimal::scale).max(MEAN_SCALE));
        (0..=max_scale).rev().find_map(|scale| {
            Decimal::from_wide(
                divide_rounded(total, power_of_ten(MAX_DIGITS - scale) * i128::from(count)),
                scale,
            )
        })
    }
}
