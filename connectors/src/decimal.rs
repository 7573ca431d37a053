//! Numbers in decimal notation, read exactly.

use tidewheel_dataflow::Text;

/// So many always fit in 63 bits.
pub(crate) const MOST_DIGITS: usize = 18;

/// The usual case: nothing but digits, too few to overflow.
#[inline(always)]
pub(crate) fn digits(text: &str) -> Option<i64> {
    let bytes = text.as_bytes();
    let first = match bytes.len() {
        1..8 => u128::from_le_bytes(Text::new(text).to_array()?) as u64,
        8..=MOST_DIGITS => u64::from_le_bytes(*bytes.first_chunk()?),
        _ => return None,
    };
    let odd = (bytes.len() - 1) % 8 + 1;
    let mut number = first_digits(first, odd)?;
    for eight in bytes[odd..].as_chunks().0 {
        number = number * 100_000_000 + first_digits(u64::from_le_bytes(*eight), 8)?;
    }
    Some(number)
}

/// The number in the first `count` bytes of a word. It adds neighbouring digits in pairs, then fours, then all
/// eight, since the end of a loop over them would be mispredicted.
#[inline(always)]
fn first_digits(word: u64, count: usize) -> Option<i64> {
    let values = (word ^ 0x3030_3030_3030_3030) << (8 * (8 - count));
    if (values | values.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (values * 10 + (values >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff) as i64)
}

/// Whether a number has more digits than floating point is certain to keep.
pub(crate) fn exceeds_float_precision(number: &str) -> bool {
    number.bytes().filter(u8::is_ascii_digit).count() > f64::DIGITS as usize
}

/// Whether a serde visitor is that of a decimal type, such as tidewheel's, `rust_decimal`'s or `bigdecimal`'s.
/// Those ask for any value, and must get a number's text, since an `f64` would round it.
pub(crate) fn is_decimal_visitor<V>() -> bool {
    std::any::type_name::<V>().split('<').next().is_some_and(|path| path.ends_with("DecimalVisitor"))
}

/// A number in decimal notation. Floating point would move some times by a millisecond.
pub(crate) struct DecimalText<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i16,
}

impl<'a> DecimalText<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_ascii();
        let split_digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let exponent = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse().ok()? };
        (whole.len() + fraction.len() > 0).then(|| Self {
            negative: text.starts_with('-'),
            whole,
            fraction,
            exponent,
        })
    }

    /// As a Unix time whose size gives its unit.
    pub fn unix_millis(self) -> i64 {
        let shift = match self.scaled(0).map_or(if self.negative { 0 } else { i128::MAX }, |(whole, _)| whole)
        {
            ..100_000_000_000 => 3,
            100_000_000_000..100_000_000_000_000 => 0,
            100_000_000_000_000..100_000_000_000_000_000 => -3,
            _ => -6,
        };
        self.scaled_saturating(shift)
    }

    /// The number times ten to the `shift`, rounded down, and clamped to 64 bits.
    pub fn scaled_saturating(&self, shift: i64) -> i64 {
        let scaled = self.scaled(shift).and_then(|(scaled, _)| i64::try_from(scaled).ok());
        scaled.unwrap_or(if self.negative { i64::MIN } else { i64::MAX })
    }

    /// The number times ten to the `shift`, rounded down, and whether that is exact. `None` if it is huge.
    pub fn scaled(&self, shift: i64) -> Option<(i128, bool)> {
        let kept = (self.whole.len() as i64 + i64::from(self.exponent) + shift).max(0);
        let mut digits = self.whole.bytes().chain(self.fraction.bytes()).map(|byte| i128::from(byte - b'0'));
        let size = (0..kept)
            .try_fold(0_i128, |size, _| size.checked_mul(10)?.checked_add(digits.next().unwrap_or(0)))?;
        let exact = digits.all(|digit| digit == 0);
        Some((if self.negative { -size - i128::from(!exact) } else { size }, exact))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn digits_agree_with_the_standard_library() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..50_000 {
            let mut letter = |_| {
                if rng.random_bool(0.97) { rng.random_range('0'..='9') } else { rng.random_range('.'..='é') }
            };
            let text: String = (0..18).map(&mut letter).collect();
            let text: String = text.chars().take(rng.random_range(1..=18)).collect();
            assert_eq!(digits(&text), text.parse().ok(), "{text}");
        }
    }
}
