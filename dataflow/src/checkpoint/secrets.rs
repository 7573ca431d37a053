//! Values that all processes of a job share, each in a file with a checksum file beside it.

use xxhash_rust::xxh3::xxh3_64;

use super::{Store, create_private_folder};
use crate::{Cluster, Error, Result};

const SECRETS: &str = "secrets";

fn get_paths(name: &str) -> (String, String) {
    (format!("{SECRETS}/{name}"), format!("{SECRETS}/{name}.xxh3"))
}

fn format_checksum(secret: &[u8]) -> Vec<u8> {
    format!("{:016x}\n", xxh3_64(secret)).into()
}

impl Store {
    /// A random secret that all processes of the job share, made by the first to ask for it.
    pub fn secret(&self, name: &str) -> Result<Vec<u8>> {
        self.secret_or(name, Cluster::random_secret()?.into())
    }

    /// As [`Store::secret`], but the first to ask says what it is.
    pub fn secret_or(&self, name: &str, new: Vec<u8>) -> Result<Vec<u8>> {
        let private = self.directory().map_or(Ok(()), |root| create_private_folder(&root.join(SECRETS)));
        private.map_err(|cause| Error::Write { name: format!("the state in {}", self.location()), cause })?;
        let (path, checksum_path) = get_paths(name);
        loop {
            if let Some(secret) = self.known_secret(name)? {
                // A secret of format 1, or one that an operator copied, has no checksum yet. A full disk defers it.
                if self.0.size(&checksum_path)?.is_none() {
                    self.0.put_new(&checksum_path, format_checksum(&secret)).ok();
                }
                return Ok(secret);
            }
            self.0.put_new(&path, new.clone())?;
        }
    }

    /// A secret, if it has been made.
    pub fn known_secret(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let (path, checksum_path) = get_paths(name);
        // The checksum is written last, so it is read first.
        let (checksum, secret) = (self.0.get(&checksum_path)?, self.0.get(&path)?.map(Vec::from));
        if checksum.is_some_and(|checksum| secret.as_deref().map(format_checksum) != Some(checksum.into())) {
            return Err(Error::Damaged {
                path: self.location_of(&path),
                cause: format!("it does not match the checksum in {checksum_path}"),
                remedy: "Put a good copy of both back. To accept the secret as it is, delete the checksum"
                    .into(),
            });
        }
        Ok(secret)
    }
}
