//! Whether a checkpoint, or another process, is of the same job.

use std::collections::{BTreeMap, BTreeSet};

use super::{Manifest, Share, StoredPart};
use crate::lineage::StreamLineage;
use crate::runtime::PortId;
use crate::{Error, Result, Timing};

/// The stored names of a sink's and a source's settings.
pub(crate) const DESTINATION: &str = "the destination";
pub(crate) const WATERMARK: &str = "the watermark";
/// The watermark setting of a source without event time.
pub(crate) const NO_WATERMARK: &str = "none";

/// Something that checkpoints hold, as a plan has it.
#[derive(Clone)]
pub(crate) struct PartPlan {
    pub name: String,
    pub operator: String,
    pub version: u32,
    pub kind: PartKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartKind {
    Source(Timing),
    /// With the port that it reads.
    Sink(PortId),
    /// See [`Operator::MAY_START_EMPTY`](crate::Operator::MAY_START_EMPTY).
    OptionalState,
    Other,
}

/// What makes a job the job that it is.
#[derive(Clone, Default)]
pub(crate) struct Description {
    pub settings: BTreeMap<String, String>,
    /// The names of the settings that may change when a savepoint is restored.
    pub adjustable_settings: BTreeSet<String>,
    pub parts: Vec<PartPlan>,
    /// By port.
    pub streams: Vec<StreamLineage>,
    /// Streams that are read as final only because their sources allow no lateness, each with its operator.
    pub zero_lateness_dependents: Vec<(PortId, String)>,
    /// Whether it has a source that never ends.
    pub is_live: bool,
}

fn refuse(location: &str, problems: Vec<String>, remedy: &str) -> Result<()> {
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Error::State(format!(
            "the state in {location} is of another job:\n  {}\n{remedy}",
            problems.join("\n  ")
        ))),
    }
}

impl Description {
    pub fn accept_settings(&self, manifest: &Manifest, location: &str) -> Result<()> {
        // The pipeline's own settings come first, since those of its operators follow from them.
        for are_of_operators in [false, true] {
            let settings = self.settings.iter().filter(|(name, _)| name.ends_with('`') == are_of_operators);
            let changes = settings.filter_map(|(name, now)| {
                let before = manifest.settings.get(name).filter(|before| *before != now)?;
                let is_adjustable = self.adjustable_settings.contains(name)
                    && !(name.starts_with(WATERMARK) && before == NO_WATERMARK);
                let is_accepted = is_adjustable && manifest.restored.is_some();
                (!is_accepted).then(|| (format!("{name} was {before}, and is now {now}"), is_adjustable))
            });
            let (problems, are_adjustable): (Vec<_>, Vec<_>) = changes.unzip();
            let remedy = match are_adjustable.contains(&false) {
                true => "Run it as before, or give this job a state of its own.",
                false => {
                    "Run it as before. To change that, make a savepoint with `tidewheel state savepoint`, and restore \
                     it with `tidewheel state restore`."
                }
            };
            refuse(location, problems, remedy)?;
        }
        Ok(())
    }

    /// A destination that passes to another sink would be overwritten from its start.
    fn find_moved_destinations(&self, manifest: &Manifest) -> Vec<String> {
        let list_changed = |own: &BTreeMap<String, String>, other: &BTreeMap<String, String>| {
            let changed = own
                .iter()
                .filter(|(name, value)| name.starts_with(DESTINATION) && other.get(*name) != Some(value));
            BTreeMap::from_iter(changed.map(|(name, value)| (value.clone(), name.clone())))
        };
        let previous = list_changed(&manifest.settings, &self.settings);
        let moved =
            list_changed(&self.settings, &manifest.settings).into_iter().filter_map(|(destination, name)| {
                Some(format!("{destination} was {}, and is now {name}", previous.get(&destination)?))
            });
        moved.collect()
    }

    /// Whether the sink of the checkpoint part `part` has another destination than in `settings`.
    pub fn has_new_destination(&self, part: usize, settings: &BTreeMap<String, String>) -> bool {
        let name = format!("{DESTINATION} of `{}`", self.parts[part].operator);
        self.settings.get(&name) != settings.get(&name)
    }

    /// Fails unless this job can go on from a checkpoint with nothing lost, and says why not.
    pub fn accept(&self, manifest: &Manifest, location: &str) -> Result<()> {
        self.accept_settings(manifest, location)?;
        if manifest.parts.is_empty() {
            return Ok(());
        }

        refuse(
            location,
            self.find_moved_destinations(manifest),
            "Sinks are identified by their order, so add a new one after the others.",
        )?;

        let orphans =
            manifest.parts.iter().filter(|(name, _)| self.parts.iter().all(|part| part.name != **name));
        let orphans = orphans.filter(|(_, part)| !(self.is_live && manifest.has_read_all(&part.operator)));
        let mut orphans: Vec<_> = orphans
            .map(|(_, part)| format!("it has state of `{}`, which this pipeline lacks", part.operator))
            .collect();
        orphans.dedup();
        refuse(
            location,
            orphans,
            "If a flag brought it in, give that again. If the operator was renamed, give it its old name with `.named(...)`. To drop its state, restore a \
             savepoint with `tidewheel state restore --drop NAME`.",
        )?;

        // No one expects a sink that joins a live job to get what came before.
        let parts =
            self.parts.iter().filter(|part| !(self.is_live && matches!(part.kind, PartKind::Sink(_))));
        let mut problems: Vec<_> = parts.filter_map(|part| part.problem_with(manifest)).collect();
        problems.dedup();
        refuse(
            location,
            problems,
            "To add an operator or a sink, make a savepoint with `tidewheel state savepoint`, and restore it with \
             `tidewheel state restore`. A new source or another version of a state needs a new state.",
        )
    }

    /// The parts of a manifest, from what the workers have saved of each.
    pub fn parts_of(&self, shares: impl IntoIterator<Item = (usize, Share)>) -> BTreeMap<String, StoredPart> {
        let mut parts = BTreeMap::new();
        for (part, share) in shares {
            let PartPlan { name, operator, version, .. } = &self.parts[part];
            let blank =
                || StoredPart { operator: operator.clone(), version: *version, share: Share::default() };
            parts.entry(name.clone()).or_insert_with(blank).share.append(share);
        }
        parts
    }
}

impl PartPlan {
    fn problem_with(&self, manifest: &Manifest) -> Option<String> {
        let Self { name, operator, version, kind } = self;
        match manifest.parts.get(name) {
            Some(stored) if stored.version == *version => None,
            Some(stored) => {
                Some(format!("its state of `{operator}` has version {}, not {version}", stored.version))
            }
            None if matches!(kind, PartKind::Source(_)) => {
                Some(format!("it has never read the source `{operator}`"))
            }
            None if manifest.restored.is_some() || *kind == PartKind::OptionalState => None,
            None => Some(format!("it has no state of `{operator}`")),
        }
    }
}
