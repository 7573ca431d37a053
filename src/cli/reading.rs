//! The flags that say what the input itself does not.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tidewheel::Result;
use tidewheel::connectors::files::Reading;
use tidewheel::connectors::{DecimalMark, TimeFormat, TimeUnit};
use tidewheel::leaderboard::{Field, FieldMap};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct ReadingFlags {
    /// How times are written, if not as RFC 3339 or Unix times, such as '%d/%m/%Y %H:%M:%S'
    #[arg(long, env = "TIDEWHEEL_TIME_FORMAT", value_name = "FORMAT")]
    time_format: Option<TimeFormat>,

    /// The unit of times that are numbers [default: that of a Unix time of their size]
    #[arg(long, env = "TIDEWHEEL_TIME_UNIT", value_name = "UNIT")]
    time_unit: Option<Unit>,

    /// What comes before a fraction in CSV, where a number like 1,500 leaves that open
    #[arg(long, env = "TIDEWHEEL_DECIMAL_MARK", value_name = "MARK")]
    decimal_mark: Option<Mark>,

    /// Read Protobuf by this descriptor set: a topic's messages, or else files of length-delimited ones
    #[arg(long, env = "TIDEWHEEL_PROTOBUF", value_name = "FILE")]
    protobuf: Option<PathBuf>,

    /// Their type, if the set has several
    #[arg(long, env = "TIDEWHEEL_PROTOBUF_MESSAGE", value_name = "NAME")]
    protobuf_message: Option<String>,

    /// Take 0 or false as written in this Protobuf field, though an unset one reads the same; repeatable
    #[arg(long, env = "TIDEWHEEL_ZERO_AS_WRITTEN", value_name = "NAME", value_delimiter = ',')]
    zero_as_written: Vec<Field>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Unit {
    #[value(alias = "s")]
    Seconds,
    #[value(alias = "ms")]
    Milliseconds,
    #[value(alias = "us")]
    Microseconds,
    #[value(alias = "ns")]
    Nanoseconds,
    /// Since 1970-01-01
    #[value(alias = "d")]
    Days,
    /// Since 1899-12-30, as in Excel
    SpreadsheetDays,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mark {
    Point,
    Comma,
}

impl ReadingFlags {
    /// Combines `--time-format` and `--time-unit`.
    pub fn get_time_format(&self) -> Option<TimeFormat> {
        let Some(unit) = self.time_unit else { return self.time_format.clone() };
        Some(self.time_format.clone().unwrap_or_default().with_unit(match unit {
            Unit::Seconds => TimeUnit::Seconds,
            Unit::Milliseconds => TimeUnit::Milliseconds,
            Unit::Microseconds => TimeUnit::Microseconds,
            Unit::Nanoseconds => TimeUnit::Nanoseconds,
            Unit::Days => TimeUnit::Days,
            Unit::SpreadsheetDays => TimeUnit::SpreadsheetDays,
        }))
    }

    /// Fails if the encoding cannot tell one of `fields` that is unset from one that is zero.
    pub fn reading(&self, fields: &FieldMap) -> Result<Reading> {
        let mut reading = Reading::default();
        reading.decimal_mark = self.decimal_mark.map(|mark| match mark {
            Mark::Point => DecimalMark::Point,
            Mark::Comma => DecimalMark::Comma,
        });
        match (&self.protobuf, self.protobuf_message.as_deref()) {
            (None, None) => {}
            #[cfg(feature = "protobuf")]
            (Some(set), message) => {
                reading.encoding =
                    Some(std::sync::Arc::new(tidewheel::connectors::Protobuf::new(set, message)?));
            }
            #[cfg(not(feature = "protobuf"))]
            (Some(_), _) => {
                return Err(tidewheel::Error::Plan("this build lacks the Cargo feature `protobuf`".into()));
            }
            (None, Some(_)) => {
                return Err(tidewheel::Error::Plan("--protobuf-message needs --protobuf FILE".into()));
            }
        }
        if let Some(encoding) = &reading.encoding {
            fields.check_presence(&**encoding, &self.zero_as_written)?;
        }
        Ok(reading)
    }

    /// What results depend on, as words to go after the column of times.
    pub fn describe(&self) -> String {
        let format =
            self.time_format.as_ref().map(|format| format!(" with --time-format {}", format.as_str()));
        let mark = self.decimal_mark.map(|mark| format!(" with --decimal-mark {mark:?}").to_lowercase());
        let message = self.protobuf_message.as_ref().map(|name| format!(" with --protobuf-message {name}"));
        let unit = self.time_unit.and_then(|unit| unit.to_possible_value());
        let unit = unit.map(|unit| format!(" with --time-unit {}", unit.get_name()));
        [format, unit, mark, message].into_iter().flatten().collect()
    }
}
