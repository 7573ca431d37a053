//! Folders and patterns as the files that they stand for.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tidewheel_dataflow::{Error, Result};
use walkdir::WalkDir;

use super::table_formats::TableDetector;

const MOST_FILES: usize = 65_536;
/// Where Hadoop and Spark keep the output of tasks that have not committed.
const UNCOMMITTED_DIRECTORY: &str = "_temporary";

/// Replaces each directory by the files in and below it, and each pattern such as `logs/*.gz` by its matches, in
/// order of their names.
///
/// Both skip names that start with `.` or `_`, such as `_SUCCESS` and `_temporary`, but not a partition directory
/// such as `_day=1`. They also skip a file that is listed already. A file of a table that has a commit log, such as
/// Delta or Iceberg, is refused.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut files, mut are_named, mut tables) = (Vec::new(), Vec::new(), TableDetector::default());
    for path in paths.iter().filter(|path| !is_uncommitted_sibling(path, paths)) {
        let (before, failed) = (files.len(), |cause| Error::Read { name: path.display().to_string(), cause });
        for found in matches(path).map_err(failed)? {
            add(found, &mut files).map_err(failed)?;
        }
        files[before..].iter().try_for_each(|file| tables.check_file(file)).map_err(failed)?;
        are_named.extend(files[before..].iter().map(|file| file == path));
        if files.len() == before {
            return Err(failed(io::Error::other(if path.is_dir() {
                "the directory has no files"
            } else {
                "no file matches it"
            })));
        }
    }
    let real = |file: &PathBuf| file.canonicalize().unwrap_or_else(|_| file.clone());
    let all = files.into_iter().zip(are_named);
    let mut listed: HashSet<_> =
        all.clone().filter(|(_, is_named)| *is_named).map(|(file, _)| real(&file)).collect();
    Ok(all.filter(|(file, is_named)| *is_named || listed.insert(real(file))).map(|(file, _)| file).collect())
}

/// Whether `path` is uncommitted output that is listed beside committed output, as by a pattern that a shell expanded.
fn is_uncommitted_sibling(path: &Path, paths: &[PathBuf]) -> bool {
    path.ancestors().filter(|ancestor| ancestor.ends_with(UNCOMMITTED_DIRECTORY)).any(|uncommitted| {
        let output_directory = uncommitted.parent().unwrap_or(uncommitted);
        paths.iter().any(|other| other.starts_with(output_directory) && !other.starts_with(uncommitted))
    })
}

/// Spark's rule.
fn is_hidden(path: &Path) -> bool {
    match path.file_name().map(OsStr::as_encoded_bytes) {
        Some([b'.', ..]) => true,
        Some([b'_', rest @ ..]) => !rest.contains(&b'='),
        name => name.is_some_and(|name| name.ends_with(b"._COPYING_")),
    }
}

fn matches(path: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(pattern) = path.to_str().filter(|pattern| pattern.contains(['*', '?', '[']) && !path.exists())
    else {
        return Ok(vec![path.into()]);
    };
    // A hidden name is matched only by a component of the pattern that is written as a hidden name.
    let hidden_components = path.ancestors().filter(|ancestor| is_hidden(ancestor)).filter_map(get_name);
    let hidden_patterns = Vec::from_iter(hidden_components.filter_map(|name| glob::Pattern::new(name).ok()));
    let is_visible = |found: &Path| {
        let mut hidden_names = found.ancestors().filter(|ancestor| is_hidden(ancestor)).filter_map(get_name);
        hidden_names.all(|name| hidden_patterns.iter().any(|pattern| pattern.matches(name)))
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let all = glob::glob_with(pattern, options).map_err(io::Error::other)?;
    let visible =
        all.filter(|found| is_visible(found.as_ref().map_or_else(glob::GlobError::path, PathBuf::as_path)));
    let mut visible =
        visible.take(MOST_FILES + 1).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    if visible.len() > MOST_FILES {
        return Err(io::Error::other(format!("it matches more than {MOST_FILES} files and directories")));
    }
    // `**/*` matches a directory, and then all that is in it.
    visible.dedup_by(|inner, directory| inner.starts_with(directory));
    Ok(visible)
}

fn get_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn add(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path != Path::new("-") && path.is_dir() {
        let all = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in all.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => add(entry.into_path(), files)?,
                Ok(_) => {}
                // A link to nothing, such as an editor's lock, fails before the filter sees it.
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
                Err(error) => return Err(with_cause(error)),
            }
        }
        Ok(())
    } else if files.len() == MOST_FILES {
        Err(io::Error::other(format!("there are more than {MOST_FILES} files")))
    } else {
        files.push(path);
        Ok(())
    }
}

/// A walk's own message leaves out what the system said.
fn with_cause(error: walkdir::Error) -> io::Error {
    match (error.path(), error.io_error()) {
        (Some(path), Some(cause)) => io::Error::new(cause.kind(), format!("{}: {cause}", path.display())),
        (None, Some(cause)) => io::Error::new(cause.kind(), cause.to_string()),
        (_, None) => error.into(),
    }
}

/// The columns that folders like `region=US` stand for, which Hive, Spark and DuckDB leave out of the files in them.
pub(super) fn constants_of(path: &Path) -> Vec<(String, String)> {
    let pairs = path.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    let text = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let is_null = |value| matches!(value, "__HIVE_DEFAULT_PARTITION__" | "NULL" | "null");
    pairs
        .map(|(name, value)| (text(name), if is_null(value) { String::new() } else { text(value) }))
        .collect()
}
