//! Files in a directory or under a prefix on S3.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;

use crate::checkpoint::Access;
use crate::{Error, Result};

/// Files that appear whole and are durable once written. Paths have `/` between their parts. Clones share
/// the connection.
#[derive(Clone)]
pub struct Objects {
    /// What they are, for messages.
    subject: &'static str,
    location: Arc<str>,
    objects: Arc<dyn ObjectStore>,
    /// Set for a directory. Its files are written here, since `object_store` cannot set their permissions.
    local: Option<(Arc<LocalFileSystem>, Access)>,
    /// A directory has none, and so is used on the caller's thread. A pool's threads would each hoard memory.
    runtime: Option<Arc<Runtime>>,
}

impl Objects {
    /// Opens a directory, or `s3://BUCKET/PREFIX` with the settings in the `AWS_*` variables. Messages call it
    /// `subject`, as in "the state".
    pub fn open(subject: &'static str, location: &str) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::State(format!("cannot open {subject} in {location}: {cause}"))
        };
        let mut local = None;
        let objects: Arc<dyn ObjectStore> = match location.split_once("://") {
            Some(("s3", place)) => s3(place).map_err(|cause| failed(&cause))?,
            // The rest of a URL may have a password.
            Some((scheme, _)) => {
                return Err(Error::Plan(format!(
                    "{scheme}://… is neither a directory nor s3://BUCKET/PREFIX"
                )));
            }
            None => {
                if !std::fs::metadata(location).map_err(|cause| failed(&cause))?.is_dir() {
                    return Err(failed(&std::io::Error::from(std::io::ErrorKind::NotADirectory)));
                }
                let files = LocalFileSystem::new_with_prefix(location).map_err(|cause| failed(&cause))?;
                let files = Arc::new(files.with_fsync(true));
                local = Some((Arc::clone(&files), Access::below(location.as_ref())));
                files
            }
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().map(Arc::new);
        let runtime = location.contains("://").then(runtime).transpose().map_err(|cause| failed(&cause))?;
        Ok(Self { subject, location: location.into(), objects, local, runtime })
    }

    /// As [`Objects::open`], but creates the directory if there is none. Only the owner can read what is created.
    pub fn create(subject: &'static str, location: &str) -> Result<Self> {
        if !location.contains("://") && !std::path::Path::new(location).is_dir() {
            Access::Owner.create_directory(location.as_ref()).map_err(|cause| {
                Error::State(format!("cannot make the directory {location} for {subject}: {cause}"))
            })?;
        }
        Self::open(subject, location)
    }

    /// Where they are, as it was given.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The directory, unless they are on S3.
    pub fn directory(&self) -> Option<&std::path::Path> {
        self.runtime.is_none().then(|| std::path::Path::new(&*self.location))
    }

    /// A file's contents, if there is one.
    pub fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.found(self.wait(async { self.objects.get(&path.into()).await?.bytes().await }))
    }

    /// A part of them.
    pub fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.found(self.wait(self.objects.get_range(&path.into(), range)))
    }

    /// A file's size, if there is one.
    pub fn size(&self, path: &str) -> Result<Option<u64>> {
        self.found(self.wait(self.objects.head(&path.into())).map(|found| found.size))
    }

    /// Writes a file, or replaces it.
    pub fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.write(path, bytes, PutMode::Overwrite).map(drop)
    }

    /// Returns `false` if `mode` is `Create`, and the file exists.
    fn write(&self, path: &str, bytes: Vec<u8>, mode: PutMode) -> Result<bool> {
        let Some((files, access)) = &self.local else {
            return match self.wait(self.objects.put_opts(&path.into(), bytes.into(), mode.into())) {
                Ok(_) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(cause) => Err(self.failed("write", cause)),
            };
        };
        let local_path =
            files.path_to_filesystem(&path.into()).map_err(|cause| self.failed("write", cause))?;
        match access.write_file(&local_path, &bytes, mode == PutMode::Overwrite) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists && local_path.is_file() => {
                Ok(false)
            }
            Err(cause) => Err(self.failed("write", format_args!("{path}: {cause}"))),
        }
    }

    /// Says that a file will not be read soon, so that it need not crowd others out of the system's cache.
    pub fn let_cool(&self, path: &str) {
        #[cfg(target_os = "linux")]
        if let Some(Ok(file)) = self.directory().map(|root| std::fs::File::open(root.join(path))) {
            rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).ok();
        }
        #[cfg(not(target_os = "linux"))]
        let _ = path;
    }

    /// Writes a file unless there is one, and says whether it did.
    pub fn put_new(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.write(path, bytes, PutMode::Create)
    }

    /// Moves a file.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        if let (Some((_, access)), Some(root), Some((directory, _))) =
            (&self.local, self.directory(), to.rsplit_once('/'))
        {
            access.create_directory(&root.join(directory)).map_err(|cause| self.failed("write", cause))?;
        }
        let renamed = self.wait(self.objects.rename(&from.into(), &to.into()));
        renamed.map_err(|cause| self.failed("write", cause))
    }

    /// The names and sizes of the files in a folder, in order.
    pub fn files(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let found: Result<Vec<_>, _> = self.wait(self.objects.list(Some(&folder.into())).try_collect());
        let found = found.map_err(|cause| self.failed("read", cause))?;
        let mut files: Vec<_> =
            found.iter().filter_map(|file| Some((file.location.filename()?.into(), file.size))).collect();
        files.sort();
        Ok(files)
    }

    /// The names of the folders at the top, in order.
    pub fn folders(&self) -> Result<Vec<String>> {
        let found = self.wait(self.objects.list_with_delimiter(None));
        let found = found.map_err(|cause| self.failed("read", cause))?.common_prefixes;
        let mut names: Vec<_> = found.iter().filter_map(Path::filename).map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// Deletes those of the files that there are.
    pub fn delete(&self, paths: impl IntoIterator<Item = String>) -> Result<()> {
        let paths: Vec<_> = paths.into_iter().map(|path| Ok(path.into())).collect();
        let outcomes: Vec<_> = self.wait(self.objects.delete_stream(stream::iter(paths).boxed()).collect());
        let mut causes = outcomes.into_iter().filter_map(Result::err);
        let cause = causes.find(|cause| !matches!(cause, object_store::Error::NotFound { .. }));
        cause.map_or(Ok(()), |cause| Err(self.failed("clean up", cause)))
    }

    /// Deletes those files that a killed process was writing in a folder, which listings do not show, for whose
    /// names `is_abandoned` holds. What fails is left for the next time.
    pub fn delete_half_written(&self, folder: &str, is_abandoned: impl Fn(&str) -> bool) {
        let entries = self.directory().into_iter().flat_map(|root| std::fs::read_dir(root.join(folder)));
        for entry in entries.flatten().flatten() {
            if entry.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_abandoned(name))
            {
                std::fs::remove_file(entry.path()).ok();
            }
        }
    }

    fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        match &self.runtime {
            Some(runtime) => runtime.block_on(request),
            None => pollster::block_on(request),
        }
    }

    fn found<T>(&self, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|cause| self.failed("read", cause)),
        }
    }

    fn failed(&self, verb: &str, cause: impl std::fmt::Display) -> Error {
        Error::Storage(format!("cannot {verb} {} in {}: {cause}", self.subject, self.location))
    }
}

#[cfg(feature = "s3")]
fn s3(place: &str) -> Result<Arc<dyn ObjectStore>, object_store::Error> {
    use std::time::Duration;

    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let backoff = object_store::BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
    let retry =
        object_store::RetryConfig { backoff, max_retries: 1000, retry_timeout: Duration::from_secs(30) };
    let bucket =
        object_store::aws::AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?;
    Ok(Arc::new(object_store::prefix::PrefixStore::new(bucket, prefix)))
}

#[cfg(not(feature = "s3"))]
fn s3(_: &str) -> Result<Arc<dyn ObjectStore>, &'static str> {
    Err("this program was built without the `s3` feature")
}
