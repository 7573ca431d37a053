//! Event times, spans of time, and the ticks at which results appear.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// When something happened, in milliseconds since the Unix epoch. Arithmetic saturates.
///
/// In JSON and CSV it is written as RFC 3339 text, and read from that or from a number of milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventTime(i64);

impl EventTime {
    /// Before everything.
    pub const MIN: Self = Self(i64::MIN);
    /// After everything.
    pub const MAX: Self = Self(i64::MAX);

    /// The time `millis` milliseconds after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// The time `seconds` seconds after the epoch.
    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Milliseconds since the epoch.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The machine's clock.
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_millisecond())
    }

    /// The start of the epoch-aligned interval of length `span` that holds this time.
    #[inline]
    pub fn floor(self, span: Span) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(span.0)))
    }
}

impl Add<Span> for EventTime {
    type Output = Self;

    #[inline]
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for EventTime {
    type Output = Self;

    #[inline]
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => timestamp.fmt(f),
            Err(_) => write!(f, "{} ms after 1970", self.0),
        }
    }
}

impl Serialize for EventTime {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Millis(i64);

        impl Serialize for Millis {
            #[inline(always)]
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match serializer.is_human_readable().then(|| jiff::Timestamp::from_millisecond(self.0)) {
                    Some(Ok(timestamp)) => serializer.collect_str(&timestamp),
                    _ => serializer.serialize_i64(self.0),
                }
            }
        }

        serializer.serialize_newtype_struct(crate::wire::COMPACT, &Millis(self.0))
    }
}

impl<'de> Deserialize<'de> for EventTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = EventTime;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an RFC 3339 time with an offset, or whole milliseconds since 1970")
            }

            fn visit_i64<E>(self, millis: i64) -> Result<EventTime, E> {
                Ok(EventTime(millis))
            }

            fn visit_u64<E>(self, millis: u64) -> Result<EventTime, E> {
                Ok(EventTime(millis.try_into().unwrap_or(i64::MAX)))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<EventTime, E> {
                // BigQuery writes " UTC".
                let time = text.parse::<jiff::Timestamp>().or_else(|_| text.replace(" UTC", "Z").parse());
                time.map(EventTime::from)
                    .or_else(|_| text.parse().map(EventTime))
                    .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        if deserializer.is_human_readable() {
            deserializer.deserialize_any(Visitor)
        } else {
            deserializer.deserialize_i64(Visitor)
        }
    }
}

/// Cut down to whole milliseconds.
impl From<jiff::Timestamp> for EventTime {
    fn from(instant: jiff::Timestamp) -> Self {
        Self(instant.as_second() * 1000 + i64::from(instant.subsec_nanosecond().div_euclid(1_000_000)))
    }
}

/// A length of event time, written like `100ms`, `30s`, `5m`, `1h` or `30d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span(i64);

const UNITS: [(&str, i64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The resolution of event time.
    pub const MILLISECOND: Self = Self(1);
    /// The longest span that can be parsed: about a hundred years.
    pub const MAX: Self = Self::days(36_600);

    /// A span of milliseconds.
    pub const fn milliseconds(count: u32) -> Self {
        Self(count as i64)
    }

    /// A span of seconds.
    pub const fn seconds(count: u32) -> Self {
        Self(count as i64 * 1_000)
    }

    /// A span of minutes.
    pub const fn minutes(count: u32) -> Self {
        Self(count as i64 * 60_000)
    }

    /// A span of hours.
    pub const fn hours(count: u32) -> Self {
        Self(count as i64 * 3_600_000)
    }

    /// A span of 24-hour days.
    pub const fn days(count: u32) -> Self {
        Self(count as i64 * 86_400_000)
    }

    /// The length in milliseconds.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The same length of wall time.
    pub const fn duration(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.unsigned_abs())
    }

    /// Whether a whole number of these spans makes `millis` milliseconds.
    pub fn divides(self, millis: i64) -> bool {
        millis.checked_rem(self.0) == Some(0)
    }
}

/// Saturates at zero.
impl Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let Some((_, millis)) = UNITS.iter().find(|(name, _)| *name == unit && !digits.is_empty()) else {
            return Err(format!("`{text}` is not a duration; write one like 0s, 10s, 5m, 1h or 30d"));
        };
        let span = digits.parse::<i64>().ok().and_then(|count| count.checked_mul(*millis)).map(Self);
        span.filter(|span| *span <= Self::MAX).ok_or_else(|| format!("`{text}` is longer than {}", Self::MAX))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, millis)| self.0 != 0 && self.0 % millis == 0) {
            Some((unit, millis)) => write!(f, "{}{unit}", self.0 / millis),
            None => f.write_str("0s"),
        }
    }
}

/// The end of a pane, and so a moment at which results appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tick(EventTime);

impl Tick {
    /// Minus infinity: the arrival tick of a partition's first record.
    pub const MIN: Self = Self(EventTime::MIN);
    /// After every other tick.
    pub const MAX: Self = Self(EventTime::MAX);

    /// The event time at which the pane ends.
    pub const fn time(self) -> EventTime {
        self.0
    }

    pub(crate) fn next_millisecond(self) -> Self {
        Self(self.0 + Span::MILLISECOND)
    }
}

/// How a stream's time is cut into panes, and its configured lateness.
///
/// When a given pane closes also depends on the job's history: see [`LatenessSchedule`](crate::LatenessSchedule).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    refresh: Span,
    lateness: Span,
}

impl Timing {
    /// Panes of `refresh`, which is above zero, with `lateness` rounded up to whole panes.
    pub fn new(refresh: Span, lateness: Span) -> Self {
        let refresh = refresh.max(Span::MILLISECOND);
        Self { refresh, lateness: Span((lateness.0 + refresh.0 - 1) / refresh.0 * refresh.0) }
    }

    /// The length of a pane.
    pub fn refresh(self) -> Span {
        self.refresh
    }

    /// How long after its end a pane still takes records.
    pub fn lateness(self) -> Span {
        self.lateness
    }

    /// The smallest tick strictly above `time`: the end of the pane that holds it.
    #[inline]
    pub fn tick_after(self, time: EventTime) -> Tick {
        Tick(time.floor(self.refresh) + self.refresh)
    }

    /// The smallest tick that is not below `time`.
    pub fn tick_from(self, time: EventTime) -> Tick {
        self.tick_after(time - Span::MILLISECOND)
    }

    /// The largest tick strictly below `tick`, or [`Tick::MIN`].
    pub(crate) fn tick_before(self, tick: Tick) -> Tick {
        Tick((tick.0 - Span::MILLISECOND).floor(self.refresh))
    }

    /// Whether a change can come for a pane that has ended.
    pub fn allows_lateness(self) -> bool {
        self.lateness > Span::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_back_as_they_print() {
        for text in ["0s", "100ms", "90s", "5m", "36h", "365d"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_span_needs_a_count_a_unit_and_a_sane_length() {
        for text in ["", "10", "m", "-1s", "1.5h", "1 h", "1w", "36601d", "99999999999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_tick_after_a_time_is_strictly_above_it_also_before_1970() {
        let timing = Timing::new(Span::minutes(1), Span::ZERO);
        let after = |millis| timing.tick_after(EventTime::from_millis(millis)).time().millis();
        assert_eq!([after(-60_001), after(-1), after(0), after(59_999)], [-60_000, 0, 60_000, 60_000]);
    }

    #[test]
    fn lateness_is_rounded_up_to_whole_panes() {
        assert_eq!(Timing::new(Span::minutes(1), Span::seconds(61)).lateness(), Span::minutes(2));
    }
}
