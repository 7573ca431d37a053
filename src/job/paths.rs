//! Keeps a run's outputs from harming its other files.

use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::{Error, Result};

/// Fails if a flag's file is also an input, or another flag's file. `-` is a standard stream.
pub fn check_outputs(outputs: &[(&str, Option<&Path>)], inputs: &[PathBuf]) -> Result<()> {
    for (index, (flag, path)) in outputs.iter().enumerate() {
        let Some(path) = path else { continue };
        let file = regular_file(path, Handle::stdout);
        let is_same = |other: &Path, standard| file.is_some() && file == regular_file(other, standard);
        if inputs.iter().any(|input| is_same(input, Handle::stdin)) {
            return Err(Error::Plan(format!(
                "{flag} {} is also an input, and would be overwritten",
                path.display()
            )));
        }
        for (other_flag, other) in outputs[..index].iter().filter_map(|(flag, path)| Some((flag, (*path)?))) {
            if is_same(other, Handle::stdout) || !path.exists() && *path != "-" && place(path) == place(other)
            {
                return Err(Error::Plan(format!(
                    "{other_flag} and {flag} are the same file, {}",
                    path.display()
                )));
            }
        }
    }
    Ok(())
}

/// Only a regular file can be clobbered, and opening a named pipe to look at it would block.
fn regular_file(path: &Path, standard: fn() -> std::io::Result<Handle>) -> Option<Handle> {
    if path == "-" {
        standard().ok().filter(|handle| handle.as_file().metadata().is_ok_and(|metadata| metadata.is_file()))
    } else {
        path.is_file().then(|| Handle::from_path(path).ok())?
    }
}

/// Where a file that does not exist yet would be.
fn place(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(path.file_name()).map(|(folder, name)| folder.join(name)).unwrap_or(path)
}
