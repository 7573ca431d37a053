//! Recognizes tables whose commit log, and not their directory, says which files count.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

struct TableFormat {
    name: &'static str,
    /// The directory in the table's root that holds the log.
    log_directory: &'static str,
    /// If `log_directory` has a common name: tests whether a file in it belongs to this format.
    is_log_file: Option<fn(&str) -> bool>,
}

const TABLE_FORMATS: [TableFormat; 5] = [
    TableFormat { name: "a Delta table", log_directory: "_delta_log", is_log_file: None },
    TableFormat { name: "a Hudi table", log_directory: ".hoodie", is_log_file: None },
    TableFormat {
        name: "the output of Spark's streaming file sink",
        log_directory: "_spark_metadata",
        is_log_file: None,
    },
    TableFormat {
        name: "an Iceberg table",
        log_directory: "metadata",
        is_log_file: Some(is_iceberg_metadata),
    },
    TableFormat { name: "a Paimon table", log_directory: "snapshot", is_log_file: Some(is_paimon_snapshot) },
];

/// Such as `v3.metadata.json`, or `00003-UUID.gz.metadata.json`.
fn is_iceberg_metadata(name: &str) -> bool {
    name.contains(".metadata.json")
        && name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
}

fn is_paimon_snapshot(name: &str) -> bool {
    name.strip_prefix("snapshot-").is_some_and(|number| number.parse::<u64>().is_ok())
}

impl TableFormat {
    fn has_root_at(&self, directory: &Path) -> bool {
        let log = directory.join(self.log_directory);
        let Some(is_log_file) = self.is_log_file else { return log.is_dir() };
        log.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| entry.file_name().to_str().is_some_and(is_log_file))
    }
}

/// Looks for a commit log in the directories above input files.
#[derive(Default)]
pub(super) struct TableDetector {
    directories_without_log: HashSet<PathBuf>,
}

impl TableDetector {
    /// Fails if `file` is a data file of such a table, by its own path or by the target of a link.
    pub fn check_file(&mut self, file: &Path) -> io::Result<()> {
        let file = if file == "-" { Path::new("/dev/stdin") } else { file };
        let directory = file.parent().map(|parent| Path::new(".").join(parent).canonicalize());
        let in_directory = directory.and_then(|directory| Some(directory.ok()?.join(file.file_name()?)));
        in_directory.into_iter().chain(file.canonicalize()).try_for_each(|file| self.check_ancestors(&file))
    }

    fn check_ancestors(&mut self, file: &Path) -> io::Result<()> {
        for (child, directory) in file.ancestors().zip(file.ancestors().skip(1)) {
            if self.directories_without_log.contains(directory) {
                continue;
            }
            match TABLE_FORMATS.iter().find(|format| format.has_root_at(directory)) {
                None => drop(self.directories_without_log.insert(directory.into())),
                // The log itself may be read as records.
                Some(format) if child.file_name() == Some(OsStr::new(format.log_directory)) => {}
                Some(TableFormat { name, log_directory, .. }) => {
                    return Err(io::Error::other(format!(
                        "{} is {name}. Only its commit log, in {log_directory}, says which of its files and rows count, \
                         and tidewheel does not read that log. Export the table to plain Parquet files, with Spark or \
                         DuckDB for example, and read those",
                        directory.display()
                    )));
                }
            }
        }
        Ok(())
    }
}
