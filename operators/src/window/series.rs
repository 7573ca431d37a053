//! Series of windows, and the buckets that they are made of.
//!
//! A series cuts time into numbered buckets. Window `w` is the last [`Windows::buckets`] of them up
//! to and including bucket `w`, so the first window that holds a time has its bucket's number.

use std::fmt;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{EventTime, Span, Stream, Timing};

/// An interval of event time that includes its start and not its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The first moment in it.
    pub start: EventTime,
    /// The first moment after it.
    pub end: EventTime,
}

/// A unit of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalendarUnit {
    /// From midnight to midnight, which is not always 24 hours.
    Day,
    /// From the first of a month to the first of the next.
    Month,
    /// From the first of January to the next.
    Year,
}

/// A series of windows.
///
/// ```
/// # use tidewheel::{prelude::*, testing::results};
/// let days = Windows::Calendar(CalendarUnit::Day, TimeZone::get("Asia/Tokyo").unwrap());
/// let counts = results([(0, 'a')], |letters| letters.key_by(|letter| *letter).window(days).count());
/// assert_eq!(counts[0].window.end.to_string(), "1970-01-01T15:00:00Z");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Windows of `size` that end at each multiple of `step` since the epoch.
    Sliding {
        /// A multiple of `step`; equal to it for tumbling windows.
        size: Span,
        /// The distance between two windows.
        step: Span,
    },
    /// The days, months or years of a time zone.
    Calendar(CalendarUnit, TimeZone),
}

/// As [`Windows::parse`] reads it, and for calendars the zone.
impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sliding { size, step } => write!(f, "{size}/{step}"),
            Self::Calendar(unit, zone) => {
                let offset = || zone.to_offset(Timestamp::UNIX_EPOCH).to_string();
                write!(
                    f,
                    "{} in {}",
                    format!("{unit:?}").to_lowercase(),
                    zone.iana_name().map_or_else(offset, String::from)
                )
            }
        }
    }
}

const EPOCH: Date = date(1970, 1, 1);
const DAY_HOURS: i64 = 24;
/// Calendars cover about 7,000 years either side of the epoch.
const CALENDAR_MILLIS: i64 = 220_000_000_000_000;

impl Windows {
    /// Windows of `size` that follow one another, aligned to the epoch.
    pub fn tumbling(size: Span) -> Self {
        Self::Sliding { size, step: size }
    }

    /// Windows of `size`, one ending at each multiple of `step`.
    pub fn sliding(size: Span, step: Span) -> Self {
        Self::Sliding { size, step }
    }

    /// Refuses the pipeline unless `reader` can put the rows of `stream` in these windows.
    pub(crate) fn require_fit<T>(&self, stream: &Stream<T>, reader: &str) {
        stream.require_event_time(reader);
        if let Err(problem) = self.check(stream.timing().refresh()) {
            stream.refuse(format!(
                "`{reader}` cannot use its window: {problem}; change that, or the pipeline's refresh"
            ));
        }
    }

    /// Reads `SIZE/STEP`, `SIZE`, `day`, `month` or `year`.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, String> {
        let unit = match text {
            "day" => CalendarUnit::Day,
            "month" => CalendarUnit::Month,
            "year" => CalendarUnit::Year,
            _ => {
                let (size, step) = text.split_once('/').unwrap_or((text, text));
                let hint = |problem| format!("{problem}. A window is SIZE/STEP, SIZE, day, month or year");
                return Ok(Self::Sliding {
                    size: size.parse().map_err(hint)?,
                    step: step.parse().map_err(hint)?,
                });
            }
        };
        Ok(Self::Calendar(unit, zone.clone()))
    }

    /// Says what is wrong, unless every window is a whole number of panes of `refresh`.
    pub fn check(&self, refresh: Span) -> Result<(), String> {
        match self {
            Self::Sliding { size, step } if *size == Span::ZERO || *step == Span::ZERO => {
                Err("its size and step must be longer than 0s".into())
            }
            Self::Sliding { size, step } if !step.divides(size.millis()) => {
                Err(format!("its size, {size}, is not a multiple of its step, {step}"))
            }
            Self::Sliding { step, .. } if !refresh.divides(step.millis()) => {
                Err(format!("the refresh, {refresh}, does not divide its step, {step}"))
            }
            Self::Sliding { .. } => Ok(()),
            Self::Calendar(..) => {
                // Earlier, many zones had offsets of odd minutes; there, a boundary moves to the next tick.
                let [first, last] =
                    [2000, 2040].map(|year| self.exact_bucket_of(start_of_day(date(year, 1, 2), None)));
                match (first..=last)
                    .map(|bucket| self.exact_start(bucket))
                    .find(|at| !refresh.divides(at.millis()))
                {
                    Some(at) => Err(format!("the refresh, {refresh}, does not divide its boundary at {at}")),
                    None => Ok(()),
                }
            }
        }
    }

    /// How many buckets make a window.
    pub fn buckets(&self) -> i64 {
        match self {
            Self::Sliding { size, step } => size.millis() / step.millis(),
            Self::Calendar(..) => 1,
        }
    }

    /// The number of the bucket that holds the pane of `time`.
    pub fn bucket_of(&self, time: EventTime, timing: Timing) -> i64 {
        self.exact_bucket_of(time.floor(timing.refresh()))
    }

    /// The tick-aligned start of a bucket.
    pub fn start_of(&self, bucket: i64, timing: Timing) -> EventTime {
        timing.tick_from(self.exact_start(bucket)).time()
    }

    /// The window that ends with a bucket.
    pub fn window(&self, last_bucket: i64, timing: Timing) -> Window {
        let end = last_bucket + 1;
        Window { start: self.start_of(end - self.buckets(), timing), end: self.start_of(end, timing) }
    }

    /// Maps a time to the end of the last window that starts before it. Results from then on are all complete.
    pub(crate) fn create_warm_up(&self, timing: Timing) -> impl Fn(EventTime) -> EventTime + use<> {
        let windows = self.clone();
        move |time| {
            windows.start_of(windows.bucket_of(time - Span::MILLISECOND, timing) + windows.buckets(), timing)
        }
    }

    fn exact_bucket_of(&self, time: EventTime) -> i64 {
        let (unit, zone) = match self {
            Self::Sliding { step, .. } => return time.millis().div_euclid(step.millis()),
            Self::Calendar(unit, zone) => (unit, zone),
        };
        let instant = Timestamp::from_millisecond(time.millis().clamp(-CALENDAR_MILLIS, CALENDAR_MILLIS));
        let day = zone.to_datetime(instant.expect("clamped to the calendar")).date();
        let bucket = match unit {
            CalendarUnit::Day => day.duration_since(EPOCH).as_hours() / DAY_HOURS,
            CalendarUnit::Month => i64::from(day.year()) * 12 + i64::from(day.month()) - 1,
            CalendarUnit::Year => i64::from(day.year()),
        };
        // Where clocks go back across midnight, the date does too, but the new day has begun.
        bucket + i64::from(time >= self.exact_start(bucket + 1))
    }

    fn exact_start(&self, bucket: i64) -> EventTime {
        let (unit, zone) = match self {
            Self::Sliding { step, .. } => {
                return EventTime::from_millis(bucket.saturating_mul(step.millis()));
            }
            Self::Calendar(unit, zone) => (unit, zone),
        };
        let day = match unit {
            CalendarUnit::Day => EPOCH.saturating_add(SignedDuration::from_hours(bucket * DAY_HOURS)),
            CalendarUnit::Month => date(bucket.div_euclid(12) as i16, bucket.rem_euclid(12) as i8 + 1, 1),
            CalendarUnit::Year => date(bucket as i16, 1, 1),
        };
        start_of_day(day, Some(zone))
    }
}

fn start_of_day(day: Date, zone: Option<&TimeZone>) -> EventTime {
    let start = zone.unwrap_or(&TimeZone::UTC).to_timestamp(day.into()).expect("within the calendar");
    EventTime::from_millis(start.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(text: &str, zone: &str) -> Windows {
        Windows::parse(text, &TimeZone::get(zone).unwrap()).unwrap()
    }

    fn first_window(text: &str, zone: &str, time: &str) -> String {
        let (windows, timing) = (series(text, zone), Timing::new(Span::minutes(1), Span::ZERO));
        let time = EventTime::from_millis(time.parse::<Timestamp>().unwrap().as_millisecond());
        let window = windows.window(windows.bucket_of(time, timing), timing);
        format!("{} {}", window.start, window.end)
    }

    #[test]
    fn a_sliding_window_ends_one_step_after_the_time_at_most() {
        assert_eq!(
            first_window("1h/1m", "UTC", "1969-12-31T23:59:30Z"),
            "1969-12-31T23:00:00Z 1970-01-01T00:00:00Z"
        );
    }

    #[test]
    fn a_day_whose_midnight_was_skipped_starts_when_the_clocks_changed() {
        let day = first_window("day", "America/Sao_Paulo", "2018-11-04T12:00:00Z");
        assert_eq!(day, "2018-11-04T03:00:00Z 2018-11-05T02:00:00Z");
    }

    #[test]
    fn a_day_does_not_end_when_the_clocks_go_back_across_midnight() {
        let day = first_window("day", "America/St_Johns", "2010-11-07T02:45:00Z");
        assert_eq!(day, "2010-11-07T02:30:00Z 2010-11-08T03:30:00Z");
    }

    #[test]
    fn december_runs_into_the_next_year() {
        let month = first_window("month", "Asia/Tokyo", "2025-12-31T14:59:59Z");
        assert_eq!(month, "2025-11-30T15:00:00Z 2025-12-31T15:00:00Z");
    }

    #[test]
    fn a_refresh_must_divide_every_boundary() {
        assert!(series("day", "Asia/Kolkata").check(Span::minutes(30)).is_ok());
        assert!(series("day", "Asia/Kolkata").check(Span::hours(1)).is_err());
        assert!(series("day", "Europe/London").check(Span::hours(2)).is_err());
        assert!(series("1h/1m", "UTC").check(Span::seconds(45)).is_err());
        assert!(series("1h/7m", "UTC").check(Span::minutes(1)).is_err());
        assert!(series("0s", "UTC").check(Span::minutes(1)).is_err());
    }
}
