//! Makes an archive what it was at the checkpoint that a run resumes from.
//!
//! The delivery thread does that before its first batch, and retries. So unavailable storage stops no start.

use std::collections::BTreeMap;

use tidewheel_dataflow::{Error, EventTime, Result};

use super::{Archive, Stretches};

const SET_ASIDE: &str = "_set-aside";

pub(super) struct Preparation {
    /// The last batch that the checkpoint knows to be in the archive.
    pub published_batch: u64,
    /// The last batch that the checkpoint has sealed.
    pub last_batch: u64,
    /// How many rows each day had at the checkpoint, by its start in milliseconds.
    pub row_counts: BTreeMap<i64, u64>,
    /// Set if the sink has no checkpoint.
    pub complete_from: Option<EventTime>,
}

impl Preparation {
    /// Fails with [`Error::Input`] if trying again is of no use.
    pub fn apply(&self, archive: &Archive) -> Result<()> {
        self.try_apply(archive).map_err(|error| match error {
            Error::Storage(cause) => Error::Unreachable(cause),
            error => Error::Input(error.to_string()),
        })
    }

    fn try_apply(&self, archive: &Archive) -> Result<()> {
        archive.load_marker()?;
        let stored_batch = archive.marker.lock().last_batch;
        if self.published_batch > stored_batch {
            let message = "it lacks what this job has written to it. Put it back, or say where it is now";
            return Err(Error::State(message.into()));
        } else if stored_batch > self.last_batch {
            archive.change_marker(|marker| marker.rows = self.row_counts.clone())?;
            for file in archive.files(&Stretches::all())?.iter().filter(|file| file.batch > self.last_batch) {
                archive
                    .objects
                    .rename(&file.path, &format!("{SET_ASIDE}/{}.old", file.path.replace('/', "_")))?;
            }
        }
        archive.change_marker(|marker| {
            (marker.last_batch, marker.is_closed) = (stored_batch.min(self.last_batch), false);
            marker.end.take_if(|(batch, _)| *batch > self.last_batch);
            marker.complete_from = self.complete_from.map_or(marker.complete_from, EventTime::millis);
        })
    }
}
