//! Recorded views, be they files or archives.

use std::path::PathBuf;

use tidewheel_connectors::Columns;
use tidewheel_connectors::archive::{Archive, ArchivePartition, File, Stretches};
use tidewheel_connectors::files::{AnyPartition, Files, Reading, expand};
use tidewheel_dataflow::Result;
use tidewheel_dataflow::source::Either;

use crate::archive::archived_views;
use crate::{ViewRecord, ViewSchema};

/// A file, or the files of an archive.
pub type RecordedPartition = Either<AnyPartition<Columns<ViewSchema>>, ArchivePartition<ViewRecord>>;

/// What some paths hold.
#[derive(Clone)]
pub struct Recorded {
    /// The files that are no archive's.
    pub files: Vec<PathBuf>,
    /// Each archive beside its files, in order. Files of one that are named singly count as one more.
    pub archives: Vec<(Option<Archive>, Vec<File>)>,
    reading: Reading,
}

impl Recorded {
    /// Looks what each path is.
    pub fn find(paths: &[PathBuf], reading: Reading) -> Result<Self> {
        let (mut recorded, mut single) =
            (Self { files: Vec::new(), archives: Vec::new(), reading }, Vec::new());
        let mut others = Vec::new();
        for path in paths {
            let in_state = path.join("archive");
            let path = if path.join("checkpoints").is_dir() && in_state.is_dir() { &in_state } else { path };
            let location = path.to_str().filter(|location| location.contains("://") || path.is_dir());
            if let Some(archive) = location.map(Archive::open).transpose()?.flatten() {
                archive.check_whole(&Stretches::all())?;
                recorded.archives.push((Some(archive.clone()), archive.files(&Stretches::all())?));
            } else {
                others.push(path.clone());
            }
        }
        for path in expand(&others)? {
            match File::at(&path) {
                Some(file) => single.push(file?),
                None => recorded.files.push(path),
            }
        }
        recorded.archives.extend((!single.is_empty()).then_some((None, single)));
        Ok(recorded)
    }

    /// Opens a partition for each file, and then one for each archive.
    pub fn open(&self, schema: &ViewSchema) -> Result<(Files, Vec<RecordedPartition>)> {
        let (files, texts) = Files::open_with(&self.files, schema.clone(), &self.reading)?;
        let archives = self.archives.iter().map(|(archive, files)| {
            archived_views(
                archive.as_ref().map_or("the archive", Archive::location),
                files.clone(),
                schema.clone(),
            )
        });
        Ok((files, texts.into_iter().map(Either::First).chain(archives.map(Either::Second)).collect()))
    }
}
