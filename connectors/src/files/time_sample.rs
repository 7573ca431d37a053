//! Refuses a file whose numeric times are more likely dates or day numbers than Unix times.

use std::io;
use std::ops::RangeInclusive;

use jiff::civil::DateTime;
use tidewheel_dataflow::source::Decoded;

use crate::{Schema, TimeFormat, Value};

/// How many of a file's first records decide.
const SAMPLE_RECORD_COUNT: usize = 1_000;
/// The years 1997 to 2189 as days since 1970, or 1927 to 2119 as a spreadsheet's serial numbers.
const DAY_NUMBERS: RangeInclusive<f64> = 10_000.0..=80_000.0;
const COMPACT_DATE_YEARS: RangeInclusive<i16> = 1990..=2100;
/// By the number of digits.
const COMPACT_DATE_PATTERNS: [(usize, &str); 3] = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")];

/// Reads a record's time if it is a number whose unit is not given.
pub(super) struct UnitlessTime {
    column: [Option<String>; 1],
    format: Option<TimeFormat>,
}

impl UnitlessTime {
    /// Returns `None` if `schema` reads no time.
    pub fn new(schema: &impl Schema) -> Option<Self> {
        let column = schema.columns()[schema.time_field()?].clone();
        Some(Self { column: [column], format: schema.time_format().cloned() })
    }
}

impl Schema for UnitlessTime {
    type Record = Option<f64>;

    fn columns(&self) -> &[Option<String>] {
        &self.column
    }

    fn record(&self, values: &[Value<'_>]) -> Result<Option<f64>, String> {
        Ok(values[0].get_unitless_time(self.format.as_ref()))
    }
}

/// What a number may be, besides a Unix time.
#[derive(Clone, Copy)]
enum Alternative {
    DayNumber,
    /// With its `strftime` pattern.
    CompactDate(&'static str),
}

fn find_alternative(number: f64) -> Option<Alternative> {
    if DAY_NUMBERS.contains(&number) {
        return Some(Alternative::DayNumber);
    }
    let digits = number.to_string();
    let (_, pattern) = COMPACT_DATE_PATTERNS.into_iter().find(|(length, _)| *length == digits.len())?;
    let time = DateTime::strptime(pattern, &digits).ok()?;
    COMPACT_DATE_YEARS.contains(&time.year()).then_some(Alternative::CompactDate(pattern))
}

/// The evidence of a file's first records.
#[derive(Default)]
pub(super) struct TimeSample {
    record_count: usize,
    /// The first numeric time, if it has an alternative.
    first_ambiguous: Option<(f64, Alternative)>,
    has_counterexample: bool,
    has_zero: bool,
}

impl TimeSample {
    pub fn extend(&mut self, decoded: Decoded<Option<f64>>) {
        for parsed in decoded.records {
            if self.is_complete() {
                return;
            }
            self.record_count += 1;
            let Ok(Some(number)) = parsed.record else { continue };
            // Among dates, 0 stands for a missing one. Among small numbers, it suggests seconds from some start.
            self.has_zero |= number == 0.0;
            self.has_counterexample = number != 0.0
                && find_alternative(number).is_none_or(|alternative| {
                    let (_, first) = self.first_ambiguous.get_or_insert((number, alternative));
                    std::mem::discriminant(first) != std::mem::discriminant(&alternative)
                });
        }
    }

    /// Whether more records cannot change the verdict.
    pub fn is_complete(&self) -> bool {
        self.has_counterexample || self.record_count == SAMPLE_RECORD_COUNT
    }

    pub fn check(&self) -> io::Result<()> {
        let Some((number, alternative)) = self.first_ambiguous.filter(|_| !self.has_counterexample) else {
            return Ok(());
        };
        Err(io::Error::other(match alternative {
            Alternative::DayNumber if self.has_zero => return Ok(()),
            Alternative::DayNumber => format!(
                "its times, such as {number}, look like day numbers rather than Unix times. Give --time-unit \
                 spreadsheet-days for a spreadsheet's serial numbers, --time-unit days for days since 1970, or \
                 --time-unit seconds"
            ),
            Alternative::CompactDate(pattern) => format!(
                "its times, such as {number}, look like dates rather than Unix times. Give --time-format {pattern} \
                 for dates, or else --time-unit seconds or --time-unit milliseconds"
            ),
        }))
    }
}
