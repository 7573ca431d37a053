//! JSON Lines and CSV, for any type that serde can read.

use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned, Visitor};

use super::csv_deserializer::{RowError, read_row};
use super::csv_dialect::mark_invalid_bytes;
use super::json_structure::{check_depth, find_next_object, whole_json_records};
use super::names::find;
use super::{Format, Header, Syntax, Wanted, json_deserializer, json_lines, repair_json};

/// One JSON value a line.
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: DeserializeOwned + Send + 'static> Format for Json<T> {
    type Record = T;

    #[inline]
    fn decode(&self, line: &str) -> Result<T, String> {
        // The quick reader gives up long before the limit on depth.
        json_deserializer::read(line).map_or_else(|| decode_unusual_json(line), Ok)
    }

    fn repair(&self, record: &[u8]) -> Option<String> {
        repair_json(record)
    }

    fn find_next_record(&self, line: &[u8]) -> Option<usize> {
        find_next_object(line)
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        whole_json_records(bytes)
    }
}

#[inline(never)]
fn decode_unusual_json<T: DeserializeOwned>(line: &str) -> Result<T, String> {
    // Files that were joined may each have brought a byte-order mark.
    let line = line.trim_start_matches('\u{feff}');
    check_depth(line)?;
    serde_json::from_str(line).or_else(|error| {
        json_deserializer::read_with_long_numbers_as_text(line).ok_or_else(|| json_lines::describe(error))
    })
}

/// The names of the fields of `T`, if it is a struct.
pub(crate) fn fields_of<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Asking<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Asking<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is no value"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    T::deserialize(Asking(&mut fields)).ok();
    fields
}

/// Spells each of `names` as the field that it stands for.
pub(crate) fn respelled(names: &[String], fields: &[&str]) -> Result<Vec<String>, String> {
    let mut respelled = names.to_vec();
    for field in fields {
        // A field may have aliases, which are spellings of each other.
        if let Some(at) = find(names, field)?.filter(|at| !fields.contains(&&*respelled[*at])) {
            respelled[at] = field.to_string();
        }
    }
    Ok(respelled)
}

/// Delimited fields, which a header matches to the fields of a struct.
pub struct Csv<T> {
    header: Header,
    names: Vec<String>,
    records: PhantomData<fn() -> T>,
}

impl<T> Default for Csv<T> {
    fn default() -> Self {
        Self { header: Header::default(), names: Vec::new(), records: PhantomData }
    }
}

impl<T> Clone for Csv<T> {
    fn clone(&self) -> Self {
        Self { header: self.header.clone(), names: self.names.clone(), records: PhantomData }
    }
}

impl<T: DeserializeOwned> Csv<T> {
    pub(crate) fn wanted() -> Vec<Wanted<'static>> {
        fields_of::<T>().iter().map(|field| (*field, false)).collect()
    }

    pub(crate) fn under(header: Header) -> Result<Self, String> {
        Ok(Self { names: respelled(&header.names, fields_of::<T>())?, header, records: PhantomData })
    }
}

impl<T: DeserializeOwned + Send + 'static> Format for Csv<T> {
    type Record = T;
    const HAS_HEADER: bool = true;
    const SPANS_LINES: bool = true;

    fn read_header(&mut self, header: &str) -> Result<(), String> {
        Self::under(Header::find(header.as_bytes(), &Self::wanted()).unwrap_or_default()).map(|it| *self = it)
    }

    fn decode(&self, record: &str) -> Result<T, String> {
        let Header { names, dialect, marks, .. } = &self.header;
        read_row(&self.names, dialect.fields(record)?, *marks).map_err(|error| match error {
            RowError::Invalid(Some(index), _) if index < names.len() => {
                format!("column {}: {error}", names[index])
            }
            RowError::MissingField(_) => {
                format!("{error}; the columns are {}", names[..names.len().min(50)].join(", "))
            }
            _ => error.to_string(),
        })
    }

    fn repair(&self, record: &[u8]) -> Option<String> {
        str::from_utf8(record).is_err().then(|| mark_invalid_bytes(record).into())
    }

    fn is_blank(&self, record: &str) -> bool {
        self.header.dialect.is_blank(record) || self.header.is_repeated_by(record)
    }

    fn first_record(&self, bytes: &[u8]) -> usize {
        self.header.dialect.record_length(bytes)
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        self.header.dialect.whole_records(bytes)
    }
}

/// Whichever of [`Json`] and [`Csv`] a file has turned out to be.
pub struct Detected<T>(Option<Csv<T>>);

impl<T> Clone for Detected<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: DeserializeOwned> Detected<T> {
    pub(crate) fn new(syntax: Syntax) -> Result<Self, String> {
        if let Syntax::Csv(header) = syntax { Csv::under(header).map(Some) } else { Ok(None) }.map(Self)
    }
}

impl<T: DeserializeOwned + Send + 'static> Format for Detected<T> {
    type Record = T;
    const SPANS_LINES: bool = true;

    #[inline]
    fn decode(&self, record: &str) -> Result<T, String> {
        self.0.as_ref().map_or_else(|| Json::default().decode(record), |csv| csv.decode(record))
    }

    fn repair(&self, record: &[u8]) -> Option<String> {
        self.0.as_ref().map_or_else(|| repair_json(record), |csv| csv.repair(record))
    }

    fn find_next_record(&self, line: &[u8]) -> Option<usize> {
        if self.0.is_none() { find_next_object(line) } else { None }
    }

    fn is_blank(&self, record: &str) -> bool {
        self.0.as_ref().map_or_else(|| Json::<T>::default().is_blank(record), |csv| csv.is_blank(record))
    }

    fn first_record(&self, bytes: &[u8]) -> usize {
        self.0.as_ref().map_or_else(|| super::line_length(bytes), |csv| csv.first_record(bytes))
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        self.0.as_ref().map_or_else(|| whole_json_records(bytes), |csv| csv.whole_records(bytes))
    }
}
