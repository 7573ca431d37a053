//! Files that are read by a schema, in whichever format each turns out to be.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use tidewheel_dataflow::Result;
use tidewheel_dataflow::source::{Chunk, Partition};

use super::any_format::open_any;
use super::cutter::{Cutter, RECORD_LIMIT};
use super::opening::{Opened, open_all};
use super::paths::constants_of;
use super::time_sample::{TimeSample, UnitlessTime};
use super::{AnyPartition, Reading};
use crate::Schema;
use crate::formats::{Columns, FoundColumns, Layout, Syntax, Wanted};

/// What is known about a set of input files, while and after they are read.
///
/// They may be of any format that [`records`](super::records) reads.
pub struct Files {
    files: Vec<InputFile>,
    bytes_read: Arc<AtomicU64>,
}

/// One input file.
pub struct InputFile {
    /// Its path as given, or `standard input`.
    pub name: String,
    /// Its size on disk, unless it is a pipe.
    pub size: Option<u64>,
    /// Whether a header or a schema gives all of its columns from the start.
    pub has_header: bool,
    found: Arc<FoundColumns>,
}

impl InputFile {
    /// The columns seen so far: all that the schema reads, and up to 50 in all.
    pub fn columns(&self) -> Vec<String> {
        self.found.names()
    }

    /// How many of its records have been decoded.
    pub fn records(&self) -> u64 {
        self.found.records.load(Ordering::Relaxed)
    }
}

impl Files {
    /// Opens each path, where `-` is standard input, and returns one partition for each.
    pub fn open<S: Schema>(paths: &[PathBuf], schema: S) -> Result<(Self, Vec<AnyPartition<Columns<S>>>)> {
        Self::open_with(paths, schema, &Reading::default())
    }

    /// The same, with what their contents do not tell.
    pub fn open_with<S: Schema>(
        paths: &[PathBuf],
        schema: S,
        reading: &Reading,
    ) -> Result<(Self, Vec<AnyPartition<Columns<S>>>)> {
        let (mut files, bytes_read, schema) = (Vec::new(), Arc::default(), Arc::new(schema));
        let wanted = schema.columns().iter().enumerate();
        let wanted = Vec::from_iter(
            wanted.filter_map(|(field, column)| Some((column.as_deref()?, schema.is_required(field)))),
        );
        let time_schema = UnitlessTime::new(&*schema).map(Arc::new);
        let partitions = open_all(paths, &bytes_read, |file| {
            let (path, name, size) = (file.path, file.name.clone(), file.on_disk.as_ref().map(|it| it.size));
            let (found, mut is_json) = (Arc::<FoundColumns>::default(), false);
            let partition = open_any(file, (&wanted, reading), |text| {
                let Some((syntax, cutter)) = text else {
                    return Ok(Columns::new(
                        Syntax::JsonLines,
                        Arc::clone(&schema),
                        constants_of(path),
                        Arc::clone(&found),
                    ));
                };
                if let (Some(time_schema), None) = (&time_schema, size) {
                    let columns =
                        Columns::new(syntax.clone(), Arc::clone(time_schema), Vec::new(), Arc::default());
                    check_times_in_pipe(cutter, &columns)?;
                }
                is_json = matches!(syntax, Syntax::JsonLines);
                let columns =
                    Columns::new(syntax, Arc::clone(&schema), constants_of(path), Arc::clone(&found));
                if is_json {
                    // Decoding the first records shows their keys before the run starts.
                    columns.decode_chunk(cutter.peek(&columns));
                    found.records.store(0, Ordering::Relaxed);
                }
                Ok(columns)
            })?;
            if let (Some(time_schema), Some(_)) = (&time_schema, size) {
                check_times_in_file(path, time_schema, &wanted, reading)?;
            }
            let has_header = !is_json && !found.has_map_keys.load(Ordering::Relaxed);
            files.push(InputFile { name, size, has_header, found });
            Ok(partition)
        })?;
        Ok((Self { files, bytes_read }, partitions))
    }

    /// The files, in the order of their partitions.
    pub fn list(&self) -> &[InputFile] {
        &self.files
    }

    /// How many bytes have been read from disk or pipes, before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// The columns seen so far in any file, in order.
    pub fn columns_found(&self) -> Vec<String> {
        let mut names: Vec<_> = self.files.iter().flat_map(InputFile::columns).collect();
        names.sort();
        names.dedup();
        names
    }
}

/// Opens the file a second time, so that the sample does not stay in memory until the file's turn.
fn check_times_in_file(
    path: &Path,
    schema: &Arc<UnitlessTime>,
    wanted: &[Wanted<'_>],
    reading: &Reading,
) -> io::Result<()> {
    let mut partition =
        open_any(Opened::new(path, String::new(), &Arc::default())?, (wanted, reading), |text| {
            let syntax = text.map_or(Syntax::JsonLines, |(syntax, _)| syntax);
            Ok(Columns::new(syntax, Arc::clone(schema), constants_of(path), Arc::default()))
        })?;
    let mut sample = TimeSample::default();
    // The run itself reports a file that cannot be read.
    while !sample.is_complete()
        && let Poll::Ready(Ok(Some(chunk))) = partition.read(Waker::noop())
        && let Ok(decoded) = chunk.try_decode()
    {
        sample.extend(decoded);
    }
    sample.check()
}

/// Waits for more of a pipe only until its first records are there, and while they are ambiguous.
fn check_times_in_pipe(cutter: &mut Cutter, columns: &Columns<UnitlessTime>) -> io::Result<()> {
    let (mut sample, mut sampled_length) = (TimeSample::default(), 0);
    loop {
        let records = cutter.peek(columns);
        sample.extend(columns.decode_chunk(records.get(sampled_length..).unwrap_or_default()));
        sampled_length = sampled_length.max(records.len());
        let is_waiting = sampled_length == 0 || sample.check().is_err();
        if !is_waiting || sample.is_complete() || cutter.at_end || cutter.buffer.len() >= RECORD_LIMIT {
            return sample.check();
        }
        cutter.grow()?;
    }
}
