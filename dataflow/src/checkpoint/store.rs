//! The directory or bucket that holds a job's checkpoints.

use xxhash_rust::xxh3::xxh3_64;

use super::manifest::Unreadable;
use super::{Extent, FORMAT, Manifest};
use crate::{Error, Objects, Result};

pub(super) const CHECKPOINTS: &str = "checkpoints";
pub(super) const SAVEPOINTS: &str = "savepoints";
pub(super) const DATA: &str = "data";
const SUBJECT: &str = "the state";

/// The checkpoints and savepoints of one job. Clones share the connection.
#[derive(Clone)]
pub struct Store(pub(super) Objects);

impl Store {
    /// Opens a directory, or `s3://BUCKET/PREFIX` with the settings in the `AWS_*` variables.
    pub fn open(location: &str) -> Result<Self> {
        Objects::open(SUBJECT, location).map(Self)
    }

    /// As [`Store::open`], but makes the directory if there is none.
    pub fn create(location: &str) -> Result<Self> {
        Objects::create(SUBJECT, location).map(Self)
    }

    /// Where it is, as it was given.
    pub fn location(&self) -> &str {
        self.0.location()
    }

    /// The location of a folder within it.
    pub fn location_of(&self, folder: &str) -> String {
        format!("{}/{folder}", self.location().trim_end_matches('/'))
    }

    /// The directory, unless it is on S3.
    pub fn directory(&self) -> Option<&std::path::Path> {
        self.0.directory()
    }

    /// Its files, for a program that keeps some of its own beside the checkpoints.
    pub fn objects(&self) -> &Objects {
        &self.0
    }

    /// The numbers of the checkpoints, oldest first.
    pub fn checkpoints(&self) -> Result<Vec<u64>> {
        Ok(self.list(CHECKPOINTS)?.iter().filter_map(|name| Self::number_of(name)).collect())
    }

    /// A checkpoint, unless it has been deleted.
    pub fn checkpoint(&self, number: u64) -> Result<Option<Manifest>> {
        self.manifest(CHECKPOINTS, &Self::name_of(number))
    }

    /// The newest checkpoint.
    pub fn newest(&self) -> Result<Option<Manifest>> {
        // A running job may delete it between the two calls.
        while let Some(number) = self.checkpoints()?.pop() {
            if let Some(manifest) = self.checkpoint(number)? {
                return Ok(Some(manifest));
            } else if self.checkpoints()?.last() == Some(&number) {
                return Err(self.damaged(CHECKPOINTS, &Self::name_of(number), "it cannot be found"));
            }
        }
        Ok(None)
    }

    /// Reads every block of a checkpoint, and fails at the first that is missing or damaged.
    pub fn verify(&self, manifest: &Manifest) -> Result<()> {
        manifest.extents().try_for_each(|extent| self.block(extent).map(drop))
    }

    pub(super) fn name_of(number: u64) -> String {
        format!("{number:012}")
    }

    pub(super) fn number_of(name: &str) -> Option<u64> {
        name.parse().ok().filter(|number| Self::name_of(*number) == name)
    }

    pub(super) fn manifest(&self, folder: &str, name: &str) -> Result<Option<Manifest>> {
        let Some(bytes) = self.0.get(&format!("{folder}/{name}"))? else { return Ok(None) };
        Manifest::parse(&bytes).map(Some).map_err(|unreadable| match unreadable {
            Unreadable::Damaged(how) => self.damaged(folder, name, &how),
            Unreadable::Newer(format) => Error::State(format!(
                "the state in {} has format {format}, and this version of tidewheel reads up to {FORMAT}; run a newer \
                 one. If no newer one has written it, {folder}/{name} is damaged",
                self.location()
            )),
        })
    }

    pub(crate) fn block(&self, Extent { file, offset, length, checksum }: &Extent) -> Result<Vec<u8>> {
        let path = format!("{DATA}/{file}");
        match self.0.get_range(&path, *offset..offset + length) {
            Ok(Some(bytes)) if xxh3_64(&bytes) == *checksum => Ok(bytes.into()),
            Ok(Some(_)) => Err(self.damaged(DATA, file, "its checksum is wrong")),
            Ok(None) => Err(self.damaged(DATA, file, "it is missing")),
            Err(error) => match self.0.size(&path) {
                Ok(Some(size)) if size < offset + length => Err(self.damaged(DATA, file, "it is cut off")),
                _ => Err(error),
            },
        }
    }

    pub(super) fn put(&self, file: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.put(&format!("{DATA}/{file}"), bytes)
    }

    /// Writes a manifest unless another has its name, and says whether it did.
    pub(super) fn put_new(&self, folder: &str, name: &str, manifest: &Manifest) -> Result<bool> {
        let random = getrandom::u64().map_err(|cause| Error::Start(cause.to_string()))?;
        let (path, bytes) = (format!("{folder}/{name}"), manifest.to_bytes(random));
        // A request that was retried may have met its own first try.
        Ok(self.0.put_new(&path, bytes.clone())? || self.0.get(&path)?.is_some_and(|found| found == bytes))
    }

    /// The names in a folder, in order.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.0.files(folder)?.into_iter().map(|(name, _)| name).collect())
    }

    pub(super) fn delete(&self, folder: &str, names: impl IntoIterator<Item = String>) -> Result<()> {
        self.0.delete(names.into_iter().map(|name| format!("{folder}/{name}")))
    }

    fn damaged(&self, folder: &str, name: &str, how: &str) -> Error {
        Error::Damaged {
            path: self.location_of(&format!("{folder}/{name}")),
            cause: how.into(),
            remedy: format!(
                "Nothing of it was used. Put a good copy back. Or, if `tidewheel state inspect {0} --verify` lists a \
                 whole checkpoint, go back to it with `tidewheel state restore`. Otherwise a service needs `tidewheel \
                 state rebuild {0}`, and any other job a new state",
                self.location()
            ),
        }
    }
}
