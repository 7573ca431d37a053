//! Files whose contents tell their format.

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tidewheel_dataflow::Result;
use tidewheel_dataflow::source::{Either, Source};

use super::FilePartition;
use super::cutter::Cutter;
use super::detecting::detect;
use super::opening::{Opened, open_all};
use crate::formats::{ByRecord, Detected, Syntax, Wanted};
use crate::parquet::{ParquetPartition, ReadsParquet};
use crate::{Csv, DecimalMark, Encoding};

/// What the contents of files do not tell.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Reading {
    /// That of CSV files. Without it, a number like `1,500` may be refused.
    pub decimal_mark: Option<DecimalMark>,
    /// If they hold messages in this, each after its length as a varint.
    pub encoding: Option<Arc<dyn Encoding>>,
}

/// A file of any format.
pub type AnyPartition<L> = Either<FilePartition<L>, ParquetPartition<L>>;

/// `layout` gets the syntax and the first records of a text file.
pub(super) fn open_any<L: ReadsParquet>(
    mut file: Opened<'_>,
    (wanted, reading): (&[Wanted<'_>], &Reading),
    layout: impl FnOnce(Option<(Syntax, &mut Cutter)>) -> io::Result<L>,
) -> io::Result<AnyPartition<L>> {
    if let Some(on_disk) = file.parquet() {
        let (handle, layout) = (on_disk.file.try_clone()?, layout(None)?);
        return ParquetPartition::open(&file.name, handle, layout, Arc::clone(&on_disk.bytes_read))
            .map(Either::Second);
    }
    let mut cutter = file.text(reading)?;
    let (syntax, lines) = detect(&mut cutter, wanted, reading)?;
    let layout = layout(Some((syntax, &mut cutter)))?;
    Ok(Either::First(FilePartition::new(file, cutter, layout, lines)))
}

/// The source of [`records`].
pub struct RecordFiles<T> {
    paths: Vec<PathBuf>,
    reading: Reading,
    records: PhantomData<fn() -> T>,
}

/// Files, folders or patterns of JSON Lines, JSON arrays, CSV, TSV, Parquet or Avro, each record of which is a `T`.
/// See [`parquet`](super::parquet()) for an example.
pub fn records<T: DeserializeOwned + Send + 'static>(
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> RecordFiles<T> {
    let paths = paths.into_iter().map(|path| path.as_ref().into()).collect();
    RecordFiles { paths, reading: Reading::default(), records: PhantomData }
}

impl<T> RecordFiles<T> {
    /// Says how the numbers of CSV files are written.
    pub fn decimal_mark(mut self, mark: DecimalMark) -> Self {
        self.reading.decimal_mark = Some(mark);
        self
    }

    /// Says that they hold length-delimited messages, such as Protobuf's.
    pub fn encoded(mut self, encoding: Arc<dyn Encoding>) -> Self {
        self.reading.encoding = Some(encoding);
        self
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for RecordFiles<T> {
    type Partition = AnyPartition<ByRecord<Detected<T>>>;

    fn open(self) -> Result<Vec<Self::Partition>> {
        open_all(&self.paths, &Default::default(), |file| {
            open_any(file, (&Csv::<T>::wanted(), &self.reading), |text| {
                Detected::new(text.map_or(Syntax::JsonLines, |(syntax, _)| syntax))
                    .map(ByRecord)
                    .map_err(io::Error::other)
            })
        })
    }
}
