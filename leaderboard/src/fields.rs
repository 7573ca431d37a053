//! The fields of a view record, and the columns that feed them.

use std::fmt;
use std::str::FromStr;

use tidewheel_connectors::files::Files;
use tidewheel_connectors::{Encoding, TimeFormat, is_same_name};
use tidewheel_dataflow::{Error, Result};

/// A file with fewer records, none of which has a column, has bad lines rather than other columns.
const TELLING_RECORDS: u64 = 10;

/// A field of a view record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "docs/counting.md describes each")]
pub enum Field {
    VideoId,
    EventTime,
    EventId,
    SessionId,
    Region,
    Category,
    WatchSeconds,
    WatchMillis,
    Bot,
    Eligible,
    EligibilityVersion,
    Delta,
}

impl Field {
    /// Every field, in the order of their declaration.
    pub const ALL: [Self; 12] = [
        Self::VideoId,
        Self::EventTime,
        Self::EventId,
        Self::SessionId,
        Self::Region,
        Self::Category,
        Self::WatchSeconds,
        Self::WatchMillis,
        Self::Bot,
        Self::Eligible,
        Self::EligibilityVersion,
        Self::Delta,
    ];

    /// Whether a record without it is invalid.
    pub fn is_required(self) -> bool {
        matches!(self, Self::VideoId | Self::EventTime)
    }

    /// What a zero or `false` does to a record that was meant to lack this field.
    fn describe_effect_of_zero(self) -> Option<&'static str> {
        match self {
            Self::Delta => Some("counts no view"),
            Self::Eligible => Some("is ineligible"),
            Self::WatchSeconds | Self::WatchMillis => Some("is too short to count"),
            Self::EventId => Some("is a copy of every other without it"),
            Self::SessionId => Some("shares one session with every other without it"),
            _ => None,
        }
    }

    /// A word that a column with this field's meaning is likely to have in its name.
    fn keyword(self) -> String {
        match self {
            Self::VideoId => "video".into(),
            Self::EventTime => "time".into(),
            other => letters(&other.to_string()),
        }
    }
}

/// The name that records and flags use, such as `videoId`.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{self:?}");
        f.pad(&(name[..1].to_lowercase() + &name[1..]))
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|field| is_same_name(&field.to_string(), name)).ok_or_else(|| {
            format!(
                "there is no field `{name}`; the fields are {}",
                Self::ALL.map(|field| field.to_string()).join(", ")
            )
        })
    }
}

/// Which column feeds each field. By default it is the column of the field's own name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldMap {
    columns: [Option<String>; Field::ALL.len()],
    /// How times are written, if not in one of the usual ways.
    pub time_format: Option<TimeFormat>,
}

impl Default for FieldMap {
    fn default() -> Self {
        Self { columns: Field::ALL.map(|field| Some(field.to_string())), time_format: None }
    }
}

impl FieldMap {
    /// Applies `NAME=COLUMN`, or `NAME=`, which switches the field off.
    pub fn assign(&mut self, assignment: &str) -> Result<(), String> {
        let (name, column) =
            assignment.split_once('=').ok_or("write it as NAME=COLUMN, or NAME= to switch it off")?;
        let field: Field = name.parse()?;
        if column.is_empty() && field.is_required() {
            return Err(format!("{field} is required, so it cannot be switched off"));
        }
        self.columns[field as usize] = Some(column.to_owned()).filter(|column| !column.is_empty());
        Ok(())
    }

    /// The column of a field, unless it is switched off.
    pub fn column(&self, field: Field) -> Option<&str> {
        self.columns[field as usize].as_deref()
    }

    pub(crate) fn columns(&self) -> &[Option<String>] {
        &self.columns
    }

    /// Whether the input must have the field's column: it is required, or the user named one.
    pub fn expects(&self, field: Field) -> bool {
        field.is_required() || self.column(field).is_some_and(|column| column != field.to_string())
    }

    /// Fails if `encoding` reads a field that was never set as zero, where that changes the counts. The fields in
    /// `zero_as_written` are accepted.
    pub fn check_presence(&self, encoding: &dyn Encoding, zero_as_written: &[Field]) -> Result<()> {
        let problems = Field::ALL.into_iter().filter(|field| !zero_as_written.contains(field)).filter_map(|field| {
            let (column, effect) = (self.column(field)?, field.describe_effect_of_zero()?);
            encoding.has_implicit_zero(column).then(|| {
                format!(
                    "the Protobuf field for {field} has no presence, so a message that never set it reads as zero or \
                     false, and {effect}. Declare it `optional`, switch it off with --field {field}=, or, if every \
                     message sets it, give --zero-as-written {field}"
                )
            })
        });
        match Vec::from_iter(problems).join("\n") {
            problems if problems.is_empty() => Ok(()),
            problems => Err(Error::Input(problems)),
        }
    }

    /// If some file has the column of `delta`, which weights the counts: its name in that file.
    pub fn find_weight_column(&self, files: &Files) -> Option<String> {
        let column = self.column(Field::Delta)?;
        files
            .columns_found()
            .into_iter()
            .filter(|name| is_same_name(name, column))
            .min_by_key(|name| name != column)
    }

    /// Fails if a file's header or schema lacks an expected column.
    pub fn check_headers(&self, files: &Files) -> Result<()> {
        let mut with_header = files.list().iter().filter(|file| file.has_header);
        with_header.try_for_each(|file| self.check(&file.name, &file.columns(), |field| self.expects(field)))
    }

    /// The same, and also if the first records of any other file lack a required one.
    pub fn check_starts(&self, files: &Files) -> Result<()> {
        self.check_headers(files)?;
        files.list().iter().try_for_each(|file| self.check(&file.name, &file.columns(), Field::is_required))
    }

    /// Fails if no record had an expected column, or none in some file had a required one. JSON has
    /// no header, so only the whole input can tell.
    pub fn check_records(&self, files: &Files) -> Result<()> {
        let input = if let [only] = files.list() { &only.name } else { "the input" };
        self.check(input, &files.columns_found(), |field| self.expects(field))?;
        let mut telling = files.list().iter().filter(|file| file.records() >= TELLING_RECORDS);
        telling.try_for_each(|file| self.check(&file.name, &file.columns(), Field::is_required))
    }

    fn check(&self, input: &str, found: &[String], is_needed: impl Fn(Field) -> bool) -> Result<()> {
        let missing = Field::ALL.into_iter().filter(|field| is_needed(*field) && !found.is_empty());
        let missing = missing.filter_map(|field| Some((field, self.column(field)?)));
        let (names, flags): (Vec<_>, Vec<_>) = missing
            .filter(|(_, column)| !found.iter().any(|name| is_same_name(name, column)))
            .map(|(field, column)| {
                (format!("{column:?}"), format!("--field {field}={}", guess(field, found)))
            })
            .unzip();
        if names.is_empty() {
            return Ok(());
        }
        let (names, flags) = (names.join(" or "), flags.join(" "));
        let found = found
            .iter()
            .take(60)
            .map(|name| format!("{:?}", format!("{name:.80}")))
            .collect::<Vec<_>>()
            .join(", ");
        Err(Error::Input(format!(
            "{input} has no column {names}.\nColumns found: {found}.\nName the right one, with dots if it is nested, as in: {flags}\n\
             If those are no columns: a table needs a header, and JSON records must not be wrapped in another object."
        )))
    }
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

/// The column that most likely holds a field, as a word for a shell.
fn guess(field: Field, found: &[String]) -> String {
    let is_plain =
        |name: &&String| name.chars().all(|letter| letter.is_alphanumeric() || " _-.".contains(letter));
    let (exact, keyword) = (letters(&field.to_string()), field.keyword());
    let likely = found.iter().filter(is_plain).filter(|name| letters(name).contains(&keyword));
    match likely.min_by_key(|name| (letters(name) != exact, name.len())) {
        Some(name) if name.contains(' ') => format!("'{name}'"),
        Some(name) => name.clone(),
        None => "COLUMN".into(),
    }
}
