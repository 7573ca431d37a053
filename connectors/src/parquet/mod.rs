//! Parquet files that others have written, or are going to read.

mod cells;
mod columns_of_json;
mod json;
mod partition;
mod sink;

pub(crate) use json::row_as_json;
pub use partition::{ParquetChunk, ParquetPartition, ReadsParquet};
pub use sink::{ParquetFile, parquet, parquet_of_json};
