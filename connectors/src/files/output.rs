//! Files as sinks.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tidewheel_dataflow::{Bookmark, Error, Result, Resume, Sink};

use super::output_file::{OutputFile, Written};

const BUFFER_BYTES: usize = 256 << 10;

/// Writes each string as a line of the file at `path`. `-` is standard output.
pub fn lines(path: impl AsRef<Path>) -> Lines {
    Lines {
        path: path.as_ref().into(),
        target: None,
        buffer: Vec::new(),
        is_checkpointed: false,
        keeps_old: None,
        header: None,
        has_lines: false,
    }
}

/// Writes each record as a line of JSON to the file at `path`. `-` is standard output.
/// See [`Stream::write`](tidewheel_dataflow::Stream::write) for an example.
pub fn json_lines(path: impl AsRef<Path>) -> JsonLines {
    JsonLines(lines(path))
}

/// The sink of [`lines`]. A run that fails before its first line leaves the file as it was.
///
/// With checkpoints, a file gets each line once. A pipe could not, and is refused.
pub struct Lines {
    path: PathBuf,
    target: Option<Target>,
    /// Whole lines.
    buffer: Vec<u8>,
    is_checkpointed: bool,
    keeps_old: Option<Box<dyn Fn() -> bool + Send>>,
    header: Option<String>,
    /// Whether this run has been given any.
    has_lines: bool,
}

enum Target {
    Stream(Box<dyn Write + Send>),
    File(OutputFile),
}

impl Lines {
    /// Leaves the file as it was if the run writes no line, and `keeps_old` holds at its end.
    pub fn keeping_old_if(self, keeps_old: impl Fn() -> bool + Send + 'static) -> Self {
        Self { keeps_old: Some(Box::new(keeps_old)), ..self }
    }

    /// Starts the file with a line, once.
    pub fn under(self, header: &str) -> Self {
        Self { header: Some(header.into()), ..self }
    }

    /// Whether the job has yet to write its first line.
    pub(super) fn is_empty(&self) -> bool {
        !self.has_lines && !matches!(&self.target, Some(Target::File(file)) if !file.is_empty())
    }

    fn write_header(&mut self) {
        if let Some(header) = self.header.take().filter(|_| self.is_empty()) {
            self.buffer.extend(header.bytes().chain(*b"\n"));
        }
    }

    /// A bookmark that also has the members of `more`.
    pub(super) fn bookmark_with(&mut self, more: impl Serialize) -> Result<Bookmark> {
        #[derive(Serialize)]
        struct Both<M> {
            #[serde(flatten)]
            written: Written,
            #[serde(flatten)]
            more: M,
        }
        self.write_out()?;
        let (name, (written, file)) = (self.name(), self.with_file(OutputFile::written)?.unzip());
        let sync = move || {
            file.map_or(Ok(()), |file| file.sync_data()).map_err(|cause| Error::Write { name, cause })
        };
        Ok(Bookmark::new(&Both { written: written.unwrap_or_default(), more })?.after(sync))
    }

    /// Opens the file, or creates it, so that a wrong path shows before any work is done.
    pub fn open(&mut self) -> Result<()> {
        self.with_target(|_| Ok(()))
    }

    /// Writes a line.
    pub fn write_line(&mut self, line: &str) -> Result<()> {
        self.write_header();
        self.has_lines = true;
        self.buffer.extend_from_slice(line.as_bytes());
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES { self.write_out() } else { Ok(()) }
    }

    /// Writes out what is buffered, and empties the file if no line was written.
    pub fn flush(&mut self) -> Result<()> {
        self.write_header();
        self.write_out()?;
        self.with_file(OutputFile::cut_off).map(drop)
    }

    fn write_out(&mut self) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let written = self.with_target(|target| match target {
            Target::Stream(stream) => stream.write_all(&buffer).and_then(|()| stream.flush()),
            Target::File(file) => file.write(&buffer),
        });
        buffer.clear();
        self.buffer = buffer;
        written
    }

    fn connect(&self) -> io::Result<Target> {
        if self.path == Path::new("-") {
            return Ok(Target::Stream(Box::new(io::stdout())));
        }
        let file = File::options()
            .read(self.is_checkpointed)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.path)?;
        match file.metadata()?.is_file() {
            true => OutputFile::new(file, &self.path, self.is_checkpointed).map(Target::File),
            false => Ok(Target::Stream(Box::new(file))),
        }
    }

    fn with_target<R>(&mut self, work: impl FnOnce(&mut Target) -> io::Result<R>) -> Result<R> {
        let target = self.target.take().map_or_else(|| self.connect(), Ok);
        let outcome = target.and_then(|target| work(self.target.insert(target)));
        outcome.map_err(|cause| Error::Write { name: self.name(), cause })
    }

    fn with_file<R>(&mut self, work: impl FnOnce(&mut OutputFile) -> io::Result<R>) -> Result<Option<R>> {
        self.with_target(
            |target| if let Target::File(file) = target { work(file).map(Some) } else { Ok(None) },
        )
    }

    fn name(&self) -> String {
        if self.path == Path::new("-") { "standard output".into() } else { self.path.display().to_string() }
    }
}

impl Sink<String> for Lines {
    /// Without its folder, which may differ between machines.
    fn identity(&self) -> Option<String> {
        self.path.file_name().map(|name| name.display().to_string())
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.is_checkpointed = true;
        let is_kept_by_nobody =
            self.path == Path::new("/dev/null") || self.path == Path::new("-") && io::stdout().is_terminal();
        if self.with_file(|_| Ok(()))?.is_none() && !is_kept_by_nobody {
            return Err(Error::Plan(format!(
                "a resumed run could not give {} each line once; with a state, name a file to write to, as in \
                 --output FILE",
                self.name()
            )));
        }
        let written = |bookmark: Bookmark| bookmark.read::<Option<Written>>().map(Option::unwrap_or_default);
        match from {
            Resume::Start => Ok(()),
            Resume::From(bookmark) if bookmark.is_upgrade() => {
                written(bookmark).and_then(|written| self.with_file(|file| file.upgrade(&written))).map(drop)
            }
            Resume::From(bookmark) => {
                written(bookmark).and_then(|written| self.with_file(|file| file.resume(&written))).map(drop)
            }
            Resume::Savepoint(bookmark) => {
                written(bookmark).and_then(|written| self.with_file(|file| file.append(&written))).map(drop)
            }
        }
    }

    fn open(&mut self) -> Result<()> {
        Self::open(self)
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        self.bookmark_with(())
    }

    fn write(&mut self, line: String) -> Result<()> {
        self.write_line(&line)
    }

    fn flush(&mut self) -> Result<()> {
        self.write_out()
    }

    fn close(&mut self) -> Result<()> {
        if self.keeps_old.as_ref().is_some_and(|keeps_old| keeps_old()) {
            self.write_out()
        } else {
            Self::flush(self)
        }
    }
}

/// The sink of [`json_lines`].
pub struct JsonLines(Lines);

pub(crate) fn json_line<T: Serialize>(record: &T) -> Result<String> {
    serde_json::to_string(record)
        .map_err(|cause| Error::connector(format!("a result cannot be written as JSON: {cause}")))
}

impl<T: Serialize> Sink<T> for JsonLines {
    fn identity(&self) -> Option<String> {
        self.0.identity()
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.0.resume(from)
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        self.0.bookmark()
    }

    fn open(&mut self) -> Result<()> {
        self.0.open()
    }

    fn write(&mut self, record: T) -> Result<()> {
        self.0.write_line(&json_line(&record)?)
    }

    fn text_of(&self) -> Option<fn(&T) -> Result<String>> {
        Some(json_line)
    }

    fn write_text(&mut self, line: String) -> Result<()> {
        self.0.write_line(&line)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.write_out()
    }

    fn close(&mut self) -> Result<()> {
        self.0.close()
    }
}
