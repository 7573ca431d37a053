//! The list of all that is in a checkpoint.
//!
//! It is stored as one line with the format, a checksum and a random number, and then JSON. By the
//! number, a writer tells its own manifest from an equal one that another wrote.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::upgrade::OperatorStart;
use super::upload::instance_of;
use crate::key::KeyRange;
use crate::lateness::LatenessHistory;
use crate::stamp::Moment;
use crate::state::Weights;
use crate::{EventTime, Tick};

/// The newest format of stored state that this version reads, and the one that it writes.
pub const FORMAT: u32 = 2;
const MAGIC: &str = "tidewheel-checkpoint";

/// A checkpoint or a savepoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// Counts up, through all runs.
    pub number: u64,
    /// The number at which the run that took it started.
    pub instance: u64,
    /// The number of the checkpoint that this one is a copy of, or else its own. Format 1 lacks it.
    #[serde(default)]
    pub(crate) copy_of: u64,
    /// Why it was taken.
    pub occasion: Occasion,
    /// When, by the machine's clock.
    pub taken_at: EventTime,
    /// How many workers took it, in all processes.
    pub workers: usize,
    /// How often the job has been set back to a savepoint that it had run past.
    pub rollbacks: u32,
    /// Until a run has taken it up, the savepoint that it is a copy of.
    pub(crate) restored: Option<Restored>,
    /// What a run must share with it to resume from it.
    pub settings: BTreeMap<String, String>,
    /// What it holds, by name.
    pub parts: BTreeMap<String, StoredPart>,
    /// For each source whose lateness has changed, by operator.
    #[serde(default)]
    pub(crate) lateness_changes: BTreeMap<String, LatenessHistory>,
    /// For each part that an upgrade has added.
    #[serde(default)]
    pub(crate) operator_starts: BTreeMap<String, OperatorStart>,
    #[serde(default)]
    pub(crate) dropped_fields: Vec<DroppedField>,
}

/// A field that the pipeline's types need not read from the blocks that were written before a restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DroppedField {
    pub name: String,
    /// The number of the restored checkpoint.
    pub restored_at: u64,
}

/// What each worker stores beside the blocks of an operator's state.
#[derive(Serialize, Deserialize)]
pub(crate) struct OperatorMark {
    pub now: Moment,
    pub rows_arrived: bool,
    /// The estimated size in bytes of the loaded state.
    pub footprint: usize,
    pub weights: Option<Weights>,
    /// A time above those of all rows that it has emitted. Format 1 lacks it.
    #[serde(default)]
    pub emitted_before: Option<EventTime>,
}

/// How far an operator had come, over all workers.
pub(crate) struct OperatorPosition {
    pub tick: Tick,
    pub emitted_before: Option<EventTime>,
}

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    /// A run started. It holds what the one before it does.
    Started,
    /// It was time.
    Running,
    /// The run was asked to stop.
    Stopped,
    /// The input ended, and all results are written.
    Finished,
    /// An earlier one was made the newest.
    Restored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Restored {
    pub savepoint: String,
    /// Whether the savepoint is of the newest checkpoint, so that outputs resume. If not, they are appended to.
    #[serde(default)]
    pub is_upgrade: bool,
}

/// What a checkpoint holds of one source, state, tally or sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPart {
    /// The operator that it belongs to.
    pub operator: String,
    /// The version of its layout.
    pub version: u32,
    #[serde(flatten)]
    pub(crate) share: Share,
}

/// What one or more workers have saved of a part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Share {
    /// One from each.
    pub marks: Vec<Value>,
    /// Each worker's are in the order in which it wrote them.
    pub state: Vec<Piece>,
    /// Rows that wait for their tick.
    pub rows: Vec<Piece>,
}

/// A block, and the key groups in it that count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub groups: KeyRange,
    #[serde(flatten)]
    pub extent: Extent,
}

/// Where a block is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub file: String,
    pub offset: u64,
    pub length: u64,
    pub checksum: u64,
}

impl Extent {
    /// Whether a run that started before the checkpoint number `instance` wrote the block.
    pub fn precedes_instance(&self, instance: u64) -> bool {
        instance_of(&self.file).is_some_and(|writer| writer < instance)
    }
}

impl Share {
    /// A share of just a mark.
    pub fn of(mark: &impl Serialize) -> Self {
        Self { marks: vec![serde_json::to_value(mark).expect("marks are JSON")], ..Self::default() }
    }

    pub fn append(&mut self, other: Self) {
        self.marks.extend(other.marks);
        self.state.extend(other.state);
        self.rows.extend(other.rows);
    }

    fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.state.iter().chain(&self.rows).map(|piece| &piece.extent)
    }
}

impl StoredPart {
    /// How many bytes of blocks it has.
    pub fn bytes(&self) -> u64 {
        self.share.extents().map(|extent| extent.length).sum()
    }

    /// Returns `None` unless it is the state of an operator that has run.
    pub(crate) fn get_operator_position(&self) -> Option<OperatorPosition> {
        let marks =
            Vec::from_iter(self.marks().iter().filter_map(|mark| OperatorMark::deserialize(mark).ok()));
        let (_, tick) = marks.iter().map(|mark| mark.now).min()?;
        Some(OperatorPosition {
            tick,
            emitted_before: marks.iter().filter_map(|mark| mark.emitted_before).max(),
        })
    }

    /// What each worker or process has noted beside the blocks, such as offsets.
    pub fn marks(&self) -> &[Value] {
        &self.share.marks
    }
}

impl Manifest {
    pub(crate) fn empty() -> Self {
        Self {
            number: 0,
            instance: 0,
            copy_of: 0,
            occasion: Occasion::Started,
            taken_at: EventTime::now(),
            workers: 0,
            rollbacks: 0,
            restored: None,
            settings: BTreeMap::new(),
            parts: BTreeMap::new(),
            lateness_changes: BTreeMap::new(),
            operator_starts: BTreeMap::new(),
            dropped_fields: Vec::new(),
        }
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.parts.values().flat_map(|part| part.share.extents())
    }

    pub(crate) fn files(&self) -> BTreeSet<String> {
        self.extents().map(|extent| extent.file.clone()).collect()
    }

    pub(crate) fn to_bytes(&self, random: u64) -> Vec<u8> {
        let body = serde_json::to_string(self).expect("a manifest is JSON") + "\n";
        format!("{MAGIC} {FORMAT} {:016x} {random:016x}\n{body}", xxh3_64(body.as_bytes())).into_bytes()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let damaged = |how: &str| Unreadable::Damaged(how.into());
        let (header, body) = str::from_utf8(bytes)
            .ok()
            .and_then(|text| text.split_once('\n'))
            .ok_or(damaged("it is not a manifest"))?;
        let mut words = header.split(' ');
        let format =
            words.next().filter(|word| *word == MAGIC).and(words.next()).and_then(|word| word.parse().ok());
        match format {
            Some(format @ 1..=FORMAT)
                if words.next() == Some(&format!("{:016x}", xxh3_64(body.as_bytes()))) =>
            {
                let manifest: Self =
                    serde_json::from_str(body).map_err(|cause| damaged(&cause.to_string()))?;
                Ok(if format == 1 { Self { copy_of: manifest.number, ..manifest } } else { manifest })
            }
            Some(1..=FORMAT) => Err(damaged("its checksum is wrong")),
            Some(0) | None => Err(damaged("it is not a manifest")),
            Some(newer) => Err(Unreadable::Newer(newer)),
        }
    }
}

pub(crate) enum Unreadable {
    Damaged(String),
    Newer(u32),
}
