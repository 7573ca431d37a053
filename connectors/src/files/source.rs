//! Files in one format, as a source.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tidewheel_dataflow::Result;
use tidewheel_dataflow::source::Source;

use super::cutter::{Cutter, RECORD_LIMIT};
use super::detecting::skip_blank_lines;
use super::opening::open_all;
use super::{FilePartition, Reading};
use crate::formats::{ByRecord, count_lines, without_line_end};
use crate::{Csv, Format, Json};

/// Files to be read in a [`Format`]. Each is one partition, and may be plain, gzip or zstd.
/// `-` is standard input, and folders and patterns are [expanded](super::expand).
pub struct FileSource<F> {
    paths: Vec<PathBuf>,
    format: F,
}

/// Files in any format. See [`Format`] for an example.
pub fn read<F: Format>(paths: impl IntoIterator<Item: AsRef<Path>>, format: F) -> FileSource<F> {
    FileSource { paths: paths.into_iter().map(|path| path.as_ref().into()).collect(), format }
}

/// JSON Lines files, each line of which is a `T`.
///
/// ```
/// # use tidewheel::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("points.jsonl");
/// std::fs::write(&path, "[1, 2]\n").unwrap();
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let points = pipeline.read(files::json::<(u8, u8)>([&path])).without_event_time().fail_on_rejects().collect();
/// pipeline.run(1)?;
/// assert_eq!(points.take(), [(1, 2)]);
/// # Ok::<(), Error>(())
/// ```
pub fn json<T: DeserializeOwned + Send + 'static>(
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> FileSource<Json<T>> {
    read(paths, Json::default())
}

/// CSV files with a header, each row of which is a `T`.
///
/// ```
/// # use tidewheel::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("sales.csv");
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Sale {
///     item: String,
///     at: EventTime,
/// }
///
/// std::fs::write(&path, "at,item\r\n2026-06-01T12:00:00Z,\"nuts, salted\"\r\n,\r\n1780315201000,007\r\n").unwrap();
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let sales = pipeline.read(files::csv::<Sale>([&path])).event_time(|sale| sale.at, Watermarks::default());
/// let items = sales.fail_on_rejects().map(|sale| sale.item).collect();
/// pipeline.run(1)?;
/// assert_eq!(items.take(), ["nuts, salted", "007"]);
/// # Ok::<(), Error>(())
/// ```
pub fn csv<T: DeserializeOwned + Send + 'static>(
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> FileSource<Csv<T>> {
    read(paths, Csv::default())
}

impl<F: Format> Source for FileSource<F> {
    type Partition = FilePartition<ByRecord<F>>;

    fn open(self) -> Result<Vec<Self::Partition>> {
        open_all(&self.paths, &Default::default(), |mut file| {
            let (mut format, mut cutter) = (self.format.clone(), file.text(&Reading::default())?);
            let lines = if F::HAS_HEADER { take_header(&mut cutter, &mut format)? } else { 0 };
            Ok(FilePartition::new(file, cutter, ByRecord(format), lines))
        })
    }
}

/// Returns how many lines it took.
fn take_header(cutter: &mut Cutter, format: &mut impl Format) -> io::Result<u32> {
    let blank_lines = skip_blank_lines(cutter)?;
    while !cutter.at_end && format.whole_records(&cutter.buffer) == 0 && cutter.buffer.len() < RECORD_LIMIT {
        cutter.grow()?;
    }
    let header = cutter.take(format.first_record(&cutter.buffer));
    let text = String::from_utf8(header.clone()).ok().or_else(|| format.repair(&header));
    let text = text.ok_or_else(|| io::Error::other("its header is not UTF-8 text"))?;
    format.read_header(without_line_end(&text)).map_err(io::Error::other)?;
    Ok(blank_lines.saturating_add(count_lines(&header)))
}
