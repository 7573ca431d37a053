//! The sources and sinks of tidewheel, and the formats that they read.

pub mod archive;
mod binary;
#[cfg(any(feature = "stores", feature = "registry"))]
mod clients;
mod decimal;
mod delivery;
pub mod files;
mod formats;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod log;
mod numerals;
mod parquet;
mod placeholders;
mod schema;
#[cfg(feature = "stores")]
pub mod stores;
mod times;
mod value;

pub use binary::Encoding;
#[cfg(feature = "protobuf")]
pub use binary::Protobuf;
#[cfg(feature = "registry")]
pub use binary::SchemaRegistry;
pub use delivery::Health;
pub use formats::names::is_same_name;
pub use formats::{
    ByRecord, Columns, Csv, Detected, Format, Json, Layout, Messages, NESTING_LIMIT, by_format, by_schema,
    convert_to_json_lines, repair_json,
};
pub use numerals::{AMBIGUOUS_NUMBER, DecimalMark};
pub use placeholders::is_placeholder_id;
pub use schema::Schema;
pub use times::{TimeFormat, TimeUnit};
pub use value::Value;
