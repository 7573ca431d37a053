//! A field as it was written, and the ways to read it.

use std::fmt;

use jiff::tz::TimeZone;
use tidewheel_dataflow::EventTime;

use crate::decimal::{DecimalText, digits};
use crate::numerals::Marks;
use crate::placeholders::{is_placeholder_id, is_placeholder_number};
use crate::times::{self, A_TIME, TimeFormat};

/// How much of a value an error message repeats.
const QUOTED_CHARS: usize = 60;
/// The start of the year 1.
const EARLIEST_MILLIS: i64 = -62_135_596_800_000;
/// Floating point holds every whole number below this.
const MAX_EXACT_FLOAT: i64 = 1 << f64::MANTISSA_DIGITS;
const WELL_FORMED_TEXT: &str = "UTF-8 text with valid quotes and escapes";
const SPREADSHEET_ERRORS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

/// One field of one record.
///
/// Each way of reading it gives `Ok(None)` if it is absent, and an error that says what was expected
/// if it is unusable. Numbers and booleans may be written as text.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    /// Empty if the value is absent, whatever its kind.
    pub(crate) text: &'a str,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Text,
    /// A field of CSV, whose numbers may be a spreadsheet's.
    Cell(Marks),
    /// The same, written in quotes.
    QuotedCell(Marks),
    Number,
    /// A time in milliseconds, whatever its size.
    Millis,
    /// The same, on a clock that has no zone.
    LocalMillis,
    Bool,
    /// A JSON array or object.
    Nested,
    /// Not UTF-8, or with an invalid escape or quote. It is an error only if it is read.
    Malformed,
}

impl<'a> Value<'a> {
    /// Missing, null or the empty string.
    pub const ABSENT: Self = Self::of_text("");

    pub(crate) const MALFORMED: Self = Self { text: "malformed", kind: Kind::Malformed };

    /// Text, which is absent if it is empty.
    #[inline]
    pub const fn of_text(text: &'a str) -> Self {
        Self { text, kind: Kind::Text }
    }

    /// A JSON value. A string with escapes stays as it is written, and is unusable until they are undone.
    pub(crate) fn of_json(text: &'a str) -> Self {
        match text.as_bytes() {
            b"null" => Self::ABSENT,
            b"true" | b"false" => Self { text, kind: Kind::Bool },
            [b'[' | b'{', ..] => Self { text, kind: Kind::Nested },
            [b'"', ..] if text.contains('\\') => Self { text, kind: Kind::Nested },
            [b'"', ..] => Self::of_text(&text[1..text.len() - 1]),
            _ => Self { text, kind: Kind::Number },
        }
    }

    #[inline(always)]
    pub(crate) fn is_escaped(self) -> bool {
        self.kind == Kind::Nested && self.text.starts_with('"')
    }

    /// Whether it is missing, null or the empty string.
    #[inline(always)]
    pub fn is_absent(self) -> bool {
        self.text.is_empty()
    }

    /// The bytes that it is written in.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "that is `is_absent`")]
    pub fn len(self) -> usize {
        self.text.len()
    }

    #[inline(always)]
    fn is_plain(self) -> bool {
        !matches!(self.kind, Kind::Bool | Kind::Nested | Kind::Malformed)
    }

    #[inline(always)]
    fn read<T>(
        self,
        expected: &'static str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, &'static str> {
        if self.is_absent() {
            Ok(None)
        } else if self.is_plain() {
            parse(self.text).map(Some).ok_or(expected)
        } else {
            Err(if self.kind == Kind::Malformed { WELL_FORMED_TEXT } else { expected })
        }
    }

    /// Text, or a number as it was written.
    #[inline(always)]
    pub fn text(self) -> Result<Option<&'a str>, &'static str> {
        self.read("text or a number", Some)
    }

    /// As [`Value::text`], but unquoted digits lose the `.0` that a column of floats gives a whole number.
    #[inline(always)]
    pub fn normalized_text(self) -> Result<Option<&'a str>, &'static str> {
        match (self.kind, self.text.as_bytes()) {
            (Kind::Cell(_) | Kind::Number, [.., b'.', b'0']) => Ok(Some(strip_zero_fraction(self.text))),
            _ => self.text(),
        }
    }

    /// As [`Value::normalized_text`], but not what many different ids become: a rounded number like `1.23457E+15`, or a
    /// spreadsheet's error.
    #[inline(always)]
    pub fn id(self) -> Result<Option<&'a str>, &'static str> {
        match (self.text.as_bytes(), self.kind) {
            ([b'1'..=b'9', b'.' | b',', ..], Kind::Cell(_) | Kind::QuotedCell(_) | Kind::Number)
                if is_rounded(&self.text[2..]) =>
            {
                Err("a whole id: floating point or a spreadsheet has rounded it, so save that column as text")
            }
            ([b'#', ..], Kind::Cell(_) | Kind::QuotedCell(_)) if SPREADSHEET_ERRORS.contains(&self.text) => {
                Err("an id: a spreadsheet has put its error there, so save that column as text")
            }
            _ => self.normalized_text(),
        }
    }

    /// As [`Value::id`], but a [placeholder](crate::is_placeholder_id) is absent.
    #[inline(always)]
    pub fn optional_id(self) -> Result<Option<&'a str>, &'static str> {
        Ok(self.id()?.filter(|id| !is_placeholder_id(id)))
    }

    /// A whole number, which may be written like `3.0` or `1e3`. `-`, `NA` and `NaN` are absent.
    #[inline(always)]
    pub fn integer(self) -> Result<Option<i64>, &'static str> {
        match digits(self.text) {
            None if self.is_absent() => Ok(None),
            None => read_number(self.text, self.kind, "a whole number of at most 64 bits", |text| {
                DecimalText::parse(text)?.scaled(0).filter(|(_, exact)| *exact)?.0.try_into().ok()
            }),
            whole => Ok(whole),
        }
    }

    /// A finite number. `-`, `NA` and `NaN` are absent.
    #[inline(always)]
    pub fn number(self) -> Result<Option<f64>, &'static str> {
        match digits(self.text) {
            Some(whole) => Ok(Some(whole as f64)),
            None if self.is_absent() => Ok(None),
            None => read_number(self.text, self.kind, "a number", |text| {
                text.trim().parse().ok().filter(|number: &f64| number.is_finite())
            }),
        }
    }

    /// True or false, also as `1` and `0`, `1.0` and `0.0`, `t` and `f` or `yes` and `no`, in any case. `-`, `NA`
    /// and `NaN` are absent.
    #[inline(always)]
    pub fn boolean(self) -> Result<Option<bool>, &'static str> {
        match self.kind {
            Kind::Bool if !self.is_absent() => Ok(Some(self.text.len() == "true".len())),
            _ if self.text == "false" => Ok(Some(false)),
            _ if self.is_absent() => Ok(None),
            _ => read_boolean(self.text, self.kind),
        }
    }

    /// RFC 3339 text, in `zone` if it has no offset, or a Unix time whose size gives its unit.
    /// It is cut down to whole milliseconds.
    #[inline(always)]
    pub fn time(self, zone: &TimeZone) -> Result<Option<EventTime>, &'static str> {
        self.time_in(None, zone)
    }

    /// The same, but text is first tried in `format`.
    #[inline(always)]
    pub fn time_in(
        self,
        format: Option<&TimeFormat>,
        zone: &TimeZone,
    ) -> Result<Option<EventTime>, &'static str> {
        let millis = match digits(self.text).filter(|_| format.is_none() && self.kind != Kind::LocalMillis) {
            Some(millis @ 100_000_000_000..100_000_000_000_000) => millis,
            Some(seconds @ ..100_000_000_000) if self.kind != Kind::Millis => seconds * 1000,
            _ if self.is_absent() => return Ok(None),
            _ => self.other_time(format, zone)?,
        };
        Ok(Some(EventTime::from_millis(millis)))
    }

    fn other_time(self, format: Option<&TimeFormat>, zone: &TimeZone) -> Result<i64, &'static str> {
        let (text, is_cell) = (self.text, matches!(self.kind, Kind::Cell(_) | Kind::QuotedCell(_)));
        let whole = || digits(text).or_else(|| text.parse().ok());
        let millis = match self.kind {
            Kind::Millis => whole(),
            Kind::LocalMillis => whole().and_then(|millis| times::convert_local_millis(millis, zone)),
            _ if let Some(millis) = self.parse_with_pattern(format, zone) => Some(millis),
            _ if is_cell && text.len() <= "1.23456E+12".len() && text.contains("E+") => {
                return Err(
                    "a whole time: a spreadsheet has rounded it. Export it again, with all its digits",
                );
            }
            _ => {
                let parse_number = |text: &str| match format.and_then(|format| format.unit) {
                    Some(unit) => unit.convert_to_millis(&DecimalText::parse(text)?, zone),
                    None => DecimalText::parse(text).map(DecimalText::unix_millis),
                };
                parse_number(text)
                    .or_else(|| times::millis_of(text, zone))
                    .or_else(|| read_number(text, self.kind, "", parse_number).ok()?)
            }
        };
        millis.filter(|millis| *millis >= EARLIEST_MILLIS).ok_or_else(|| match format {
            Some(format) if !format.as_str().is_empty() => "a time in the given --time-format",
            _ if self.is_plain() => times::expected_of(text),
            _ => A_TIME,
        })
    }

    fn parse_with_pattern(self, format: Option<&TimeFormat>, zone: &TimeZone) -> Option<i64> {
        let format = format.filter(|format| !format.as_str().is_empty())?;
        format.millis(self.text, zone).or_else(|| format.millis(self.text.strip_suffix(".0")?, zone))
    }

    /// The number, if [`Value::time_in`] would take it for a Unix time whose size gives its unit.
    pub(crate) fn get_unitless_time(self, format: Option<&TimeFormat>) -> Option<f64> {
        let is_settled = matches!(self.kind, Kind::Millis | Kind::LocalMillis)
            || format.is_some_and(|format| format.unit.is_some())
            || self.parse_with_pattern(format, &TimeZone::UTC).is_some();
        if is_settled { None } else { self.number().ok()? }
    }
}

/// The value as an error message shows it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = |text: &str| match text.char_indices().nth(QUOTED_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.into(),
        };
        match self.kind {
            _ if self.is_absent() => f.write_str("absent"),
            Kind::Text | Kind::Cell(_) | Kind::QuotedCell(_) => write!(f, "{:?}", start(self.text)),
            _ => start(self.text).fmt(f),
        }
    }
}

/// Reads a number that is not just digits, in whichever notation it has. A whole [`Value`] would be copied for
/// this call even where it is not made.
fn read_number<T>(
    text: &str,
    kind: Kind,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, &'static str> {
    match kind {
        _ if is_placeholder_number(text) => Ok(None),
        Kind::Cell(marks) | Kind::QuotedCell(marks) => {
            Value::of_text(&marks.plain(text)?).read(expected, parse)
        }
        _ => Value { text, kind }.read(expected, parse),
    }
}

fn read_boolean(text: &str, kind: Kind) -> Result<Option<bool>, &'static str> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim_ascii()));
    if is_one_of(["false", "0", "f", "no"]) {
        return Ok(Some(false));
    } else if is_one_of(["true", "1", "t", "yes"]) {
        return Ok(Some(true));
    }
    read_number(text, kind, "true or false", |text| match DecimalText::parse(text)?.scaled(0)? {
        (number @ (0 | 1), true) => Some(number == 1),
        _ => None,
    })
}

/// Removes the ending `.0` from digits that floating point holds exactly.
#[inline(never)]
fn strip_zero_fraction(text: &str) -> &str {
    let whole = &text[..text.len() - ".0".len()];
    if digits(whole).is_some_and(|number| number < MAX_EXACT_FLOAT) { whole } else { text }
}

/// Enough to identify an `f32`.
const F32_FRACTION_DIGITS: usize = 8;

/// Writes an `f32` as JSON. One that may be a rounded integer gets a notation that [`is_rounded`] recognizes.
pub(crate) fn write_f32(float: f32, json: &mut Vec<u8>) {
    if float.is_finite() && float >= (1 << f32::MANTISSA_DIGITS) as f32 {
        json.extend(format!("{float:.F32_FRACTION_DIGITS$e}").bytes());
    } else {
        serde_json::to_writer(json, &float).expect("writing to memory");
    }
}

/// Whether what follows the decimal mark of a long number lacks digits, or has more than floating point holds.
#[cold]
fn is_rounded(tail: &str) -> bool {
    let is_large_f32 = tail.split_once('e').is_some_and(|(fraction, exponent)| {
        fraction.len() == F32_FRACTION_DIGITS
            && !exponent.starts_with('+')
            && matches!(exponent.parse(), Ok(7..))
    });
    is_large_f32
        || tail.split_once(['e', 'E']).is_some_and(|(fraction, exponent)| {
            let is_lossy = |exponent: usize| exponent > 15 || exponent > fraction.len().max(9);
            fraction.bytes().all(|byte| byte.is_ascii_digit()) && exponent.parse().is_ok_and(is_lossy)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str) -> Option<i64> {
        let zone = TimeZone::get("America/New_York").unwrap();
        Value::of_text(text).time(&zone).ok().map(|time| time.unwrap().millis())
    }

    #[test]
    fn the_size_of_a_unix_time_gives_its_unit() {
        let spellings =
            ["1780315201.001", "1780315201001", "1780315201001.9", "1780315201001999", "1.780315201001e9"];
        for text in spellings.into_iter().chain(["1780315201001999999", " 1780315201001 "]) {
            assert_eq!(millis(text), Some(1_780_315_201_001), "{text}");
        }
        assert_eq!(millis("99999999999"), Some(99_999_999_999_000));
        assert_eq!(millis("100000000000"), Some(100_000_000_000));
        assert_eq!(millis("1e14"), Some(100_000_000_000));
        assert_eq!(millis("1e17"), Some(100_000_000_000));
    }

    #[test]
    fn times_before_1970_are_cut_down_too() {
        assert_eq!(millis("-0.0001"), Some(-1));
        assert_eq!(millis("1969-12-31T23:59:59.9999Z"), Some(-1));
    }

    #[test]
    fn absurd_times_are_far_ahead_or_invalid() {
        assert_eq!(millis("1e999"), Some(i64::MAX));
        assert_eq!(millis("9999-12-31T23:59:59Z"), Some(i64::MAX));
        assert_eq!(
            [millis("-1e999"), millis("-1e12"), millis("yesterday"), millis("."), millis("NaN")],
            [None; 5]
        );
    }

    #[test]
    fn text_without_an_offset_is_in_the_zone() {
        assert_eq!(millis("2026-06-01 08:00:01"), millis("2026-06-01T12:00:01Z"));
        assert_eq!(millis("2026-06-01T17:45:01+05:45"), millis("2026-06-01t12:00:01z"));
        assert_eq!(millis("2025-11-02T01:30:00"), millis("2025-11-02T01:30:00-04:00"));
    }

    #[test]
    fn the_times_of_warehouses_are_read() {
        let instants =
            ["2026-06-01 12:00:01.5+00", "2026-06-01 14:00:01.500+02", "2026-06-01 12:00:01.500000 UTC"];
        let others = [
            "2026-06-01T12:00:01.5 UTC",
            "2026-06-01 05:00:01.500 -0700",
            "2026-06-01 08:00:01.500",
            "2026/06/01 8:00:01.5",
        ];
        for text in instants.into_iter().chain(others) {
            assert_eq!(millis(text), Some(1_780_315_201_500), "{text}");
        }
        assert_eq!(
            [millis("13/04/2026"), millis("2026-06-01 12:00:01 CST"), millis("2026-06-01 1:00:01 PM")],
            [None; 3]
        );
    }

    #[test]
    fn a_format_settles_the_day_and_a_wrong_one_is_refused() {
        let read = |format: &str, text| {
            let time = Value::of_text(text).time_in(Some(&format.parse().unwrap()), &TimeZone::UTC);
            time.ok().map(|time| time.unwrap().to_string())
        };
        assert_eq!(read("%d/%m/%Y", "03/04/2026").unwrap(), "2026-04-03T00:00:00Z");
        assert_eq!(read("%m/%d/%Y %I:%M %p", "3/4/2026 1:05 PM").unwrap(), "2026-03-04T13:05:00Z");
        assert_eq!(read("%Y%m%d%H%M%S", "20260304130500").unwrap(), "2026-03-04T13:05:00Z");
        assert_eq!(read("%d/%b/%Y:%T %z", "04/Mar/2026:14:05:00 +0100").unwrap(), "2026-03-04T13:05:00Z");
        assert_eq!(read("%d/%m/%Y", "03/04/26"), None);
        for format in ["dd/MM/yyyy", "%d/%m %H:%M", "%d/%m/%Y %I:%M", "%d/%m/%Y %H:%m", "%"] {
            assert!(format.parse::<TimeFormat>().is_err(), "{format}");
        }
    }

    #[test]
    fn a_whole_number_may_have_a_fraction_of_zero() {
        let read = |text| Value::of_text(text).integer().ok().flatten();
        assert_eq!([read("3.0"), read("-1e3"), read("+2")], [Some(3), Some(-1000), Some(2)]);
        assert_eq!(read("9223372036854775807"), Some(i64::MAX));
        assert_eq!([read("1.5"), read("9223372036854775808"), read("1e-1"), read("0x1")], [None; 4]);
    }
}
