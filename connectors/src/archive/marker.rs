//! The file that says whose an archive is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_dataflow::{Error, Objects, Result};

const NAME: &str = "_tidewheel.json";
/// Read only if the other is damaged, since nothing else says what it does. Format 1 lacks it.
const COPY_NAME: &str = "_tidewheel.copy.json";
const FORMAT: u32 = 2;
/// Format 2 starts with this, and then the CRC-32 of all that follows that member.
const CHECKSUM_PREFIX: &str = r#"{"checksum":""#;

fn format_checksum_member(other_members: &[u8]) -> String {
    format!("{CHECKSUM_PREFIX}{:08x}\",", crc32fast::hash(other_members))
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Marker {
    format: u32,
    pub job: String,
    /// In milliseconds.
    pub complete_from: i64,
    /// No file is of a later batch.
    pub last_batch: u64,
    pub end: Option<(u64, Value)>,
    /// Whether the job was stopped, or has finished, with all its rows in here.
    pub is_closed: bool,
    /// How many rows each of the latest days has at least, by its start in milliseconds.
    pub rows: BTreeMap<i64, u64>,
}

impl Marker {
    pub fn of(job: &str) -> Self {
        Self {
            format: FORMAT,
            job: job.into(),
            complete_from: i64::MIN,
            last_batch: 0,
            end: None,
            is_closed: false,
            rows: BTreeMap::new(),
        }
    }

    pub fn read(objects: &Objects) -> Result<Option<Self>> {
        match Self::read_file(objects, NAME) {
            Err(error @ Error::Damaged { .. }) => {
                let copy = Self::read_file(objects, COPY_NAME).ok().flatten().ok_or(error)?;
                tracing::warn!("{}/{NAME} is damaged, so {COPY_NAME} is used", objects.location());
                Ok(Some(copy))
            }
            outcome => outcome,
        }
    }

    fn read_file(objects: &Objects, name: &str) -> Result<Option<Self>> {
        let Some(bytes) = objects.get(name)? else { return Ok(None) };
        let (location, fields) =
            (objects.location(), serde_json::from_slice::<Value>(&bytes).unwrap_or_default());
        let to_error = |cause: String| Error::Damaged {
            path: format!("{location}/{name}"),
            cause,
            remedy: "Put a good copy back".into(),
        };
        let (first_member, other_members) =
            bytes.split_at(format_checksum_member(&[]).len().min(bytes.len()));
        let is_format_1 = fields["format"] == 1 && !bytes.starts_with(CHECKSUM_PREFIX.as_bytes());
        if !is_format_1 && first_member != format_checksum_member(other_members).as_bytes() {
            return Err(to_error("it fails its checksum".into()));
        } else if fields["format"].as_u64() > Some(FORMAT.into()) {
            return Err(Error::State(format!(
                "the archive in {location} is of a newer tidewheel; run that one"
            )));
        }
        let marker = Self::deserialize(fields).map_err(|cause| to_error(cause.to_string()))?;
        Ok(Some(Self { format: FORMAT, ..marker }))
    }

    pub fn write(&self, objects: &Objects) -> Result<()> {
        let members = &serde_json::to_vec(self).expect("text and numbers serialize")["{".len()..];
        let bytes = [format_checksum_member(members).as_bytes(), members].concat();
        // The copy comes first, so that it is never the older one.
        [COPY_NAME, NAME].into_iter().try_for_each(|name| objects.put(name, bytes.clone()))
    }

    pub fn delete(objects: &Objects) -> Result<()> {
        objects.delete([NAME.into(), COPY_NAME.into()])
    }
}
