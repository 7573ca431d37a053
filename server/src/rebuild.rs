//! Rebuilds a damaged state from the archive and the log.
//!
//! The job starts again without operator state or archived counts, and reads its input from where the archive ends.
//! All archived panes count as touched, so the first reconciliation counts them, as it does a backfill.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tidewheel_connectors::archive::{Archive, File, Stretches};
use tidewheel_connectors::log::{Log, OnDamage};
use tidewheel_dataflow::checkpoint::Store;
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result};

use crate::archives::{ARCHIVE, COUNTS, End, SESSION_KEY};
use crate::{Input, backfill, job_id};

/// A file in the state, which says that the archive has all of the job's history.
const REBUILT: &str = "rebuilt";

/// Whether the job's state has ever been rebuilt. It then reads no `--backfill`.
pub fn was_rebuilt(store: &Store) -> Result<bool> {
    Ok(store.objects().size(REBUILT)?.is_some())
}

/// Where a service keeps its data, as its flags say.
#[derive(Clone)]
pub struct StateLocations {
    /// `--state`.
    pub state: String,
    /// `--archive`, if it is given.
    pub archive: Option<String>,
    /// `--log`, if it is given.
    pub log: Option<PathBuf>,
}

fn quote_if_needed(word: &str) -> String {
    match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-:".contains(&byte)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn read_end(archive: &Archive) -> Result<Option<(u64, End)>> {
    let parse = |(batch, end)| serde_json::from_value(end).map(|end| (batch, end));
    archive.end().map(parse).transpose().map_err(Error::connector)
}

impl StateLocations {
    fn get_log_directory(&self) -> PathBuf {
        self.log.clone().unwrap_or_else(|| Path::new(&self.state).join("log"))
    }

    fn format_command(&self) -> String {
        let log = self.log.as_ref().map(|log| log.display().to_string());
        let format_flag = |(flag, value): (&str, &Option<String>)| {
            Some(format!(" {flag} {}", quote_if_needed(value.as_ref()?)))
        };
        let flags: String =
            [("--archive", &self.archive), ("--log", &log)].into_iter().filter_map(format_flag).collect();
        format!("tidewheel state rebuild {}{flags}", quote_if_needed(&self.state))
    }

    /// Names the command that repairs it, in an error about a damaged file.
    pub fn add_remedy(&self, mut error: Error) -> Error {
        let Error::Damaged { path, remedy, .. } = &mut error else { return error };
        let is_in_state = |directory| Path::new(path).starts_with(Path::new(&self.state).join(directory));
        if ["checkpoints", "data", COUNTS].into_iter().any(is_in_state) {
            *remedy = format!(
                "Nothing of it was used. Put a good copy back, or rebuild the state from the archive and the log, while \
                 the service is stopped, with `{}`",
                self.format_command()
            );
        } else if Path::new(path).starts_with(self.get_log_directory()) {
            *remedy = format!(
                "It is left as it is. Put a good copy back, or give up the records of that write with `{} \
                 --discard-damaged-log`",
                self.format_command()
            );
        }
        error
    }

    fn open_archive(&self, store: &Store) -> Result<Archive> {
        let location = self.archive.clone().unwrap_or_else(|| store.location_of(ARCHIVE));
        let exists = location.contains("://") || Path::new(&location).is_dir();
        if !exists || store.known_secret("job")?.is_none() || Archive::open(&location)?.is_none() {
            return Err(Error::Input(format!(
                "there is no archive of a service in {location}, and a rebuild needs it. If it is elsewhere, give --archive"
            )));
        }
        Archive::of_job(&location, &job_id(store)?)
    }

    /// Verifies the archive and the log, and then makes the next start count them again. Returns what it has done.
    pub fn rebuild(&self, on_log_damage: OnDamage) -> Result<String> {
        let store = Store::open(&self.state)?;
        let archive = self.open_archive(&store)?;
        [SESSION_KEY, "heartbeat"].into_iter().try_for_each(|name| store.known_secret(name).map(drop))?;
        let (last_batch, end) = read_end(&archive)?.unzip();
        let has_history = store.objects().size(backfill::DONE)?.is_some();
        let is_filling =
            store.newest().ok().flatten().is_some_and(|newest| backfill::is_set(&newest)) && !has_history;
        if is_filling || has_history && end.is_none() {
            return Err(Error::Input(
                "the archive may lack some of this job's --backfill. Start the job again with a new --state, and give \
                 it this one's log with --log"
                    .into(),
            ));
        }
        archive.check_whole(&Stretches::all())?;
        let mut files = archive.files(&Stretches::all())?;
        files.retain(|file| Some(file.batch) <= last_batch);
        files.iter().try_for_each(File::verify)?;
        let mut summary =
            format!("The archive's {} records are intact.", files.iter().map(|file| file.rows).sum::<u64>());
        if end.as_ref().is_none_or(|end| end.input == Input::LOG_NAME) {
            let from = end.as_ref().and_then(|end| end.bookmarks.get(&0)).map(Bookmark::new).transpose()?;
            summary += &match Log::verify(&self.get_log_directory(), from.as_ref(), on_log_damage) {
                Ok(0) => " So is the log.".into(),
                Ok(bytes) => format!(
                    " {bytes} damaged bytes of the log are discarded, and copied beside their segment. Their records are lost, unless the archive has them."
                ),
                Err(error) => return Err(self.add_remedy(error)),
            };
        }
        if archive.complete_from() > EventTime::MIN {
            summary += &format!(
                " The boards will lack the views before {}, where the archive starts.",
                archive.complete_from()
            );
        }
        store.objects().put(REBUILT, b"The archive has all of this job's history.\n".into())?;
        store.objects().delete([backfill::DONE.into()])?;
        store.roll_back_to_empty()?;
        Archive::delete(&store.location_of(COUNTS))?;
        Ok(summary + "\nStart the service as usual. It is ready once it has counted them again.")
    }

    /// The bookmark of each partition at which a job that has just been rebuilt resumes `input`.
    pub(crate) fn read_resume_bookmarks(
        &self,
        store: &Store,
        input: &Input,
    ) -> Result<BTreeMap<usize, Value>> {
        match read_end(&self.open_archive(store)?)? {
            Some((_, end)) if end.input != input.to_string() => Err(Error::Plan(format!(
                "this job was rebuilt from an archive of {}, not of {input}",
                end.input
            ))),
            end => Ok(end.map(|(_, end)| end.bookmarks).unwrap_or_default()),
        }
    }
}
