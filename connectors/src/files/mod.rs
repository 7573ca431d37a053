//! Files and standard streams, as sources and sinks.

mod any_format;
mod by_schema;
mod csv_output;
mod cutter;
mod detecting;
mod opening;
mod output;
mod output_file;
mod partition;
mod paths;
mod pipe;
mod source;
mod table_formats;
mod time_sample;

pub use any_format::{AnyPartition, Reading, RecordFiles, records};
pub use by_schema::{Files, InputFile};
pub use csv_output::{CsvRows, csv_rows, write_csv_text};
pub use cutter::RECORD_LIMIT;
pub(crate) use output::json_line;
pub use output::{JsonLines, Lines, json_lines, lines};
pub use partition::{FileChunk, FilePartition};
pub(crate) use partition::{check, identity_of};
pub use paths::expand;
pub use source::{FileSource, csv, json, read};

pub use crate::parquet::{
    ParquetChunk, ParquetFile, ParquetPartition, ReadsParquet, parquet, parquet_of_json,
};
