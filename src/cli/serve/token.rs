//! The bearer token, and the file that it is kept in.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tidewheel::checkpoint::create_private_folder;
use tidewheel::{Cluster, Error, Result};

pub struct Token {
    pub secret: String,
    pub file: Option<PathBuf>,
}

impl Token {
    pub fn given(secret: &str) -> Result<Self> {
        Self::checked(secret, None).ok_or(Error::Plan("--token must be one word of ASCII characters".into()))
    }

    /// Reads it from a file, which is made if there is none.
    pub fn in_file(file: PathBuf) -> Result<Self> {
        let name = format!("the token in {}", file.display());
        if !file.exists() {
            create(&file, &Cluster::random_secret()?)
                .map_err(|cause| Error::Write { name: name.clone(), cause })?;
        }
        let secret =
            std::fs::read_to_string(&file).map_err(|cause| Error::Read { name: name.clone(), cause })?;
        Self::checked(&secret, Some(file))
            .ok_or(Error::Plan(format!("{name} must be one word of ASCII characters")))
    }

    fn checked(secret: &str, file: Option<PathBuf>) -> Option<Self> {
        let secret = secret.trim_start_matches('\u{feff}').trim();
        (!secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Self { secret: secret.into(), file })
    }
}

/// Only its owner can read it, and it appears whole. If another process is first, that one's stands.
fn create(file: &Path, secret: &str) -> io::Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_private_folder(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{secret}")?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
