//! What must hold of each parser, whatever its input. The fuzzer and the tests share it.

mod files;
mod frames;
mod json;
mod stored;
mod values;

use tidewheel::connectors::{Schema, Value};

pub type Target = (&'static str, fn(&[u8]));

pub const ALL: [Target; 5] = [
    ("files", files::check),
    ("frames", frames::check),
    ("json", json::check),
    ("stored", stored::check),
    ("values", values::check),
];

/// Gives each of its columns as text, and reads it in every other way too.
struct Texts(Vec<Option<String>>);

impl Texts {
    fn of(columns: &[&str]) -> Self {
        Self(columns.iter().map(|name| Some(name.to_string())).collect())
    }
}

impl Schema for Texts {
    type Record = Vec<String>;

    fn columns(&self) -> &[Option<String>] {
        &self.0
    }

    fn record(&self, values: &[Value<'_>]) -> Result<Vec<String>, String> {
        let text = |value: &Value<'_>| {
            let zone = &tidewheel::prelude::TimeZone::UTC;
            std::hint::black_box((
                value.integer().ok(),
                value.number().ok(),
                value.boolean().ok(),
                value.time(zone).ok(),
            ));
            value.text().map_or_else(|_| value.to_string(), |text| text.unwrap_or_default().into())
        };
        Ok(values.iter().map(text).collect())
    }
}
