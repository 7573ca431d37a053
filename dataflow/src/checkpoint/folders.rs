//! Local files and directories that are private, and durable once created.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

/// Who may read a new file or directory.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Owner,
    OwnerAndGroup,
}

impl Access {
    /// A directory that is setgid and readable by its group is the conventional way to share its contents.
    pub fn below(directory: &Path) -> Self {
        #[cfg(unix)]
        if directory.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o2040 == 0o2040) {
            return Self::OwnerAndGroup;
        }
        Self::Owner
    }

    #[cfg(unix)]
    fn get_directory_mode(self) -> u32 {
        match self {
            Self::Owner => 0o700,
            Self::OwnerAndGroup => 0o750,
        }
    }

    pub fn create_directory(self, directory: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, self.get_directory_mode());
        builder.recursive(true).create(directory)?;
        sync_name(directory)
    }

    fn get_file_options(self) -> OpenOptions {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, self.get_directory_mode() & 0o666);
        options.write(true).create(true);
        options
    }

    /// Writes `path` atomically and durably. Unless `replaces`, it fails with `AlreadyExists` if there is one.
    pub fn write_file(self, path: &Path, bytes: &[u8], replaces: bool) -> io::Result<()> {
        let directory = path.parent().expect("a file is in a directory");
        if !directory.is_dir() {
            self.create_directory(directory)?;
        }
        // The listings of `object_store` skip names that end in `#` and digits.
        let mut temporary_path = path.as_os_str().to_owned();
        temporary_path
            .push(format!("#{}", getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?));
        let mut file = self.get_file_options().open(&temporary_path)?;
        let outcome = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| match replaces {
            true => fs::rename(&temporary_path, path),
            false => fs::hard_link(&temporary_path, path),
        });
        if outcome.is_err() || !replaces {
            fs::remove_file(&temporary_path).ok();
        }
        match outcome.and_then(|()| sync_directory(directory)) {
            // A newer instance has deleted the temporary file, after creating `path`.
            Err(cause) if cause.kind() == ErrorKind::NotFound && !replaces && path.exists() => {
                Err(ErrorKind::AlreadyExists.into())
            }
            outcome => outcome,
        }
    }
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

/// Makes the name of a file or directory durable, where the system has a way to.
pub fn sync_name(path: &Path) -> io::Result<()> {
    path.canonicalize()?.parent().map_or(Ok(()), sync_directory)
}

/// Creates a durable directory that only its owner can read, unless there is one.
pub fn create_private_folder(directory: &Path) -> io::Result<()> {
    Access::Owner.create_directory(directory)
}

/// Opens a file for writing, without truncating it. If it is new, only its owner can read it.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    Access::Owner.get_file_options().open(path)
}
