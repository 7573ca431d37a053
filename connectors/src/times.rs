//! Times as people and databases write them.

use std::borrow::Cow;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use tidewheel_dataflow::{EventTime, Span};

use crate::decimal::DecimalText;

pub(crate) const A_TIME: &str = "an RFC 3339 or Unix time";
const AN_UNCLEAR_DATE: &str = "a date with the year first; say which is the day with --time-format, such as '%d/%m/%Y %H:%M:%S' or \
                               '%m/%d/%Y %I:%M %p'";
const OTHER_TEXT: &str =
    "an RFC 3339 or Unix time; any other needs --time-format, such as '%d %b %Y %H:%M:%S %z'";

/// 1970-01-01 as a spreadsheet's serial number.
const UNIX_EPOCH_SERIAL: i64 = 25_569;
/// How many digits of a day's fraction are read. One more would be below a microsecond.
const DAY_FRACTION_DIGITS: u32 = 11;

/// The unit of times that are numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds since 1970.
    Seconds,
    /// Milliseconds since 1970.
    Milliseconds,
    /// Microseconds since 1970.
    Microseconds,
    /// Nanoseconds since 1970.
    Nanoseconds,
    /// Days since 1970-01-01, in local time.
    Days,
    /// Days since 1899-12-30, in local time: the serial numbers of Excel, LibreOffice and Google Sheets.
    SpreadsheetDays,
}

impl TimeUnit {
    pub(crate) fn convert_to_millis(self, number: &DecimalText<'_>, zone: &TimeZone) -> Option<i64> {
        let epoch_day = match self {
            Self::Seconds => return Some(number.scaled_saturating(3)),
            Self::Milliseconds => return Some(number.scaled_saturating(0)),
            Self::Microseconds => return Some(number.scaled_saturating(-3)),
            Self::Nanoseconds => return Some(number.scaled_saturating(-6)),
            Self::Days => 0,
            Self::SpreadsheetDays => UNIX_EPOCH_SERIAL,
        };
        // A fraction such as 1/24 is written inexactly, so it is rounded to the nearest millisecond.
        let (day_millis, unit) = (i128::from(Span::days(1).millis()), 10_i128.pow(DAY_FRACTION_DIGITS));
        let scaled_days = i128::from(number.scaled_saturating(DAY_FRACTION_DIGITS.into()));
        let millis =
            (scaled_days * day_millis + unit / 2).div_euclid(unit) - i128::from(epoch_day) * day_millis;
        convert_local_millis(millis.try_into().ok()?, zone)
    }
}

/// Converts milliseconds on the clock of `zone` to an instant.
pub(crate) fn convert_local_millis(millis: i64, zone: &TimeZone) -> Option<i64> {
    match jiff::Timestamp::from_millisecond(millis) {
        Ok(time) if *zone != TimeZone::UTC => in_zone(Offset::UTC.to_datetime(time), zone),
        _ => Some(millis),
    }
}

/// How times are written: a pattern in the notation of `strftime`, such as `%d/%m/%Y %H:%M`, a unit, or both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeFormat {
    pattern: String,
    pub(crate) unit: Option<TimeUnit>,
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (format, zone) = (
            Self { pattern: text.into(), unit: None },
            TimeZone::get("Europe/Paris").unwrap_or(TimeZone::UTC),
        );
        let example = jiff::civil::date(2026, 3, 14)
            .at(15, 9, 0, 0)
            .to_zoned_datetime(zone.clone())
            .expect("it is a time");
        let written = strtime::format(text, &example).map_err(|problem| problem.to_string())?;
        let parts = strtime::parse(text, &written).map_err(|problem| problem.to_string())?;
        // `%m` for `%M`, or `%I` without `%p`, would give wrong times and no error.
        let wrong = parts.hour().is_some_and(|hour| hour != 15)
            || parts.hour().is_some() && parts.second().is_some() && parts.minute().is_none();
        match format.millis(&written, &zone) {
            Some(_) if !wrong && text.matches("%m").count() < 2 => Ok(format),
            _ => Err("it must give a whole date and time of day: %Y, %m, %d, %H, %M and %S are their parts, and %I needs %p".into()),
        }
    }
}

impl TimeFormat {
    /// Reads the numbers that its pattern does not match in `unit`, whatever their size.
    pub fn with_unit(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    /// Its pattern, which is empty if it has none.
    pub fn as_str(&self) -> &str {
        &self.pattern
    }

    pub(crate) fn millis(&self, text: &str, zone: &TimeZone) -> Option<i64> {
        let parts = BrokenDownTime::parse(&self.pattern, text.trim()).ok()?;
        if parts.offset().is_some() || parts.iana_time_zone().is_some() || parts.timestamp().is_some() {
            let instant =
                parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(|it| it.timestamp()));
            return instant.ok().map(|instant| EventTime::from(instant).millis());
        }
        // `%Y` takes the 26 of 03/04/26 for a year of the first century.
        in_zone(parts.to_datetime().ok().filter(|local| local.year() > 999)?, zone)
    }
}

pub(crate) fn in_zone(local: DateTime, zone: &TimeZone) -> Option<i64> {
    match zone.to_timestamp(local) {
        Ok(instant) => Some(EventTime::from(instant).millis()),
        // The last hours of the year 9999, a common placeholder, are beyond the library's range.
        Err(_) => (local.year() > 0).then_some(i64::MAX),
    }
}

/// RFC 3339 text, or what a database makes of it.
pub(crate) fn millis_of(text: &str, zone: &TimeZone) -> Option<i64> {
    let of = |pieces: Pieces<'_>| {
        let own = pieces
            .to_numeric_offset()
            .map_or_else(|| pieces.to_time_zone().ok(), |it| Some(Some(it.to_time_zone())))?;
        in_zone(pieces.date().to_datetime(pieces.time().unwrap_or_default()), own.as_ref().unwrap_or(zone))
    };
    match Pieces::parse(text.trim_ascii()) {
        Ok(pieces) => of(pieces),
        Err(_) => of(Pieces::parse(&*as_rfc_3339(text.trim_ascii())).ok()?),
    }
}

/// Mends `2026/06/01`, an hour of one digit, `UTC` at the end, and a space before the offset.
fn as_rfc_3339(text: &str) -> Cow<'_, str> {
    let mut words = text.split(' ');
    let (Some(date), time, offset, None) = (words.next(), words.next(), words.next(), words.next()) else {
        return text.into();
    };
    let (time, offset) = match (time, offset) {
        (Some("UTC" | "GMT"), None) => ("", "Z"),
        (time, Some("UTC" | "GMT")) => (time.unwrap_or(""), "Z"),
        (time, offset) => (time.unwrap_or(""), offset.unwrap_or("")),
    };
    let before_time = if time.is_empty() {
        ""
    } else if time.find(':') == Some(1) {
        "T0"
    } else {
        "T"
    };
    [&date.replace('/', "-"), before_time, time, offset].concat().into()
}

/// What to say of text that is no time.
pub(crate) fn expected_of(text: &str) -> &'static str {
    let date = text.trim().split(' ').next().unwrap_or_default();
    let parts = Vec::from_iter(date.split(['/', '.', '-']).take(4));
    match parts[..] {
        [first, _, _] if first.len() <= 2 && parts.iter().all(|part| part.parse::<u16>().is_ok()) => {
            AN_UNCLEAR_DATE
        }
        _ if text.contains(':') => OTHER_TEXT,
        _ => A_TIME,
    }
}
