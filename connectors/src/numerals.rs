//! Numbers as spreadsheets write them, with a decimal comma or groups of thousands.

use std::borrow::Cow;

/// What a number of three digits after one mark, such as `1,500`, is said to be when that is unclear.
pub const AMBIGUOUS_NUMBER: &str =
    "clearly either thousands or a fraction; settle it with --decimal-mark point or --decimal-mark comma";

/// What comes before the fraction of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// What is known of a file's decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Marks {
    /// The other one may be meant as one too.
    Likely(DecimalMark),
    Known(DecimalMark),
}

impl Default for Marks {
    fn default() -> Self {
        Self::Likely(DecimalMark::Point)
    }
}

impl DecimalMark {
    fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }

    /// The number in plain notation, if it is one with this decimal mark.
    fn plain(self, text: &str) -> Option<String> {
        let (mark, between) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let digits = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, "0"));
        let (fraction, exponent) = fraction.split_at(fraction.find(['e', 'E']).unwrap_or(fraction.len()));
        let groups = Vec::from_iter(whole.split([between, ' ', '\u{a0}', '\u{202f}']));
        let is_grouped =
            groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|it| it.len() == 3);
        let are_digits = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
        ((groups.len() == 1 || is_grouped) && groups.iter().chain([&fraction]).all(are_digits))
            .then(|| format!("{sign}{}.{fraction}{exponent}", groups.concat()))
    }

    /// The mark of a number that can be read in only one way.
    pub(crate) fn shown_by(text: &str) -> Option<Self> {
        let fits = |mark: &Self| mark.plain(text.trim()).is_some_and(|plain| plain.parse::<f64>().is_ok());
        [Self::Point, Self::Comma].into_iter().find(|mark| fits(mark) && !fits(&mark.other()))
    }
}

impl Marks {
    /// A number in plain notation. Any other text stays as it is.
    #[inline]
    pub fn plain(self, text: &str) -> Result<Cow<'_, str>, &'static str> {
        let (Self::Likely(mark) | Self::Known(mark)) = self;
        if mark == DecimalMark::Point && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Ok(text.into());
        }
        let text = text.trim();
        let has_own = text.contains(if mark == DecimalMark::Point { '.' } else { ',' });
        match (mark.plain(text), mark.other().plain(text)) {
            (Some(own), Some(other)) if own != other && !has_own && self == Self::Likely(mark) => {
                Err(AMBIGUOUS_NUMBER)
            }
            (Some(plain), _) | (None, Some(plain)) => Ok(plain.into()),
            (None, None) => Ok(text.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn only_three_digits_after_the_unlikely_mark_are_ambiguous() {
        let read = |marks: Marks, text| marks.plain(text).map(|plain| plain.parse::<f64>().ok());
        for marks in [Point, Comma].into_iter().flat_map(|mark| [Marks::Likely(mark), Marks::Known(mark)]) {
            for text in ["1234,5", "1234.5", "1.234,5", "1,234.5", "1\u{a0}234,5", "1,2345E3", " +1234,50"] {
                assert_eq!(read(marks, text), Ok(Some(1234.5)), "{text}");
            }
            assert_eq!(read(marks, "−0,125"), Ok(Some(-0.125)));
            assert_eq!([read(marks, "1,23,4"), read(marks, "1,"), read(marks, "12 5")], [Ok(None); 3]);
        }
        assert_eq!(
            [read(Marks::Likely(Point), "1,500"), read(Marks::Likely(Comma), "1.500")],
            [Err(AMBIGUOUS_NUMBER); 2]
        );
        assert_eq!(
            [read(Marks::Likely(Point), "1.500"), read(Marks::Likely(Comma), "1,500")],
            [Ok(Some(1.5)); 2]
        );
        assert_eq!(
            [read(Marks::Known(Point), "1,500"), read(Marks::Known(Comma), "1.500")],
            [Ok(Some(1500.0)); 2]
        );
    }
}
