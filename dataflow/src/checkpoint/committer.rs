//! Commits checkpoints, and deletes what none refers to.

use std::collections::{BTreeMap, BTreeSet};

use super::bookmark::Durability;
use super::store::{CHECKPOINTS, DATA, SAVEPOINTS};
use super::upload::instance_of;
use super::{DroppedField, Manifest, Occasion, Store, StoredPart, crash_point};
use crate::{Error, EventTime, Result};

/// The one instance that may write to a store.
pub(crate) struct Committer {
    store: Store,
    pub newest: Manifest,
}

impl Committer {
    /// Fences all other instances, if `accept` takes the newest checkpoint. It may amend the copy.
    pub fn claim(store: &Store, mut accept: impl FnMut(&mut Manifest) -> Result<()>) -> Result<Self> {
        loop {
            let mut newest = store.newest()?.unwrap_or_else(Manifest::empty);
            accept(&mut newest)?;
            newest.number += 1;
            (newest.instance, newest.occasion, newest.taken_at) =
                (newest.number, Occasion::Started, EventTime::now());
            if store.append(&newest)? {
                crash_point("claim");
                if store.directory().is_none()
                    && store.put_new(CHECKPOINTS, &Store::name_of(newest.number), &newest)?
                {
                    return Err(Error::State(format!(
                        "the server of {} ignores `If-None-Match`, so two instances could overwrite each other",
                        store.location()
                    )));
                }
                return Ok(Self { store: store.clone(), newest });
            }
        }
    }

    pub fn commit(
        &mut self,
        occasion: Occasion,
        workers: usize,
        parts: BTreeMap<String, StoredPart>,
        mut durabilities: Vec<Durability>,
        announce: impl FnOnce(&Manifest),
    ) -> Result<()> {
        crash_point("saved");
        durabilities
            .iter_mut()
            .filter_map(|it| it.before.take())
            .try_for_each(|make_durable| make_durable())?;
        crash_point("synced");
        let number = self.newest.number + 1;
        // The first commit of an upgrade has processed nothing, so its savepoint still counts as the newest state.
        let is_upgrade = self.newest.restored.as_ref().is_some_and(|restored| restored.is_upgrade);
        let copy_of = if is_upgrade { self.newest.copy_of } else { number };
        let mut manifest = Manifest {
            number,
            copy_of,
            occasion,
            taken_at: EventTime::now(),
            workers,
            restored: None,
            parts,
            settings: self.newest.settings.clone(),
            lateness_changes: self.newest.lateness_changes.clone(),
            operator_starts: self.newest.operator_starts.clone(),
            dropped_fields: Vec::new(),
            ..self.newest
        };
        let is_needed = |field: &&DroppedField| {
            manifest.extents().any(|extent| extent.precedes_instance(field.restored_at))
        };
        manifest.dropped_fields = self.newest.dropped_fields.iter().filter(is_needed).cloned().collect();
        if !self.store.append(&manifest)? {
            return Err(self.fenced());
        }
        crash_point("committed");
        announce(&manifest);
        durabilities.into_iter().filter_map(|it| it.after).try_for_each(|publish| publish())?;
        let previous = std::mem::replace(&mut self.newest, manifest);
        self.clean_up(&previous)
    }

    /// Fails if another instance has started.
    pub fn check(&self) -> Result<()> {
        if self.store.checkpoints()?.last() > Some(&self.newest.number) { Err(self.fenced()) } else { Ok(()) }
    }

    fn fenced(&self) -> Error {
        Error::Fenced(self.store.location().into())
    }

    /// Keeps the last two checkpoints, the savepoints, and the files of any later instance.
    fn clean_up(&self, previous: &Manifest) -> Result<()> {
        let old = self.store.checkpoints()?.into_iter().filter(|number| *number < previous.number);
        self.store.delete(CHECKPOINTS, old.map(Store::name_of))?;
        crash_point("cleaning");
        // Savepoints are listed after that, and whoever makes one then looks that its checkpoint is still there.
        let mut needed: BTreeSet<_> = self.newest.files().into_iter().chain(previous.files()).collect();
        for name in self.store.list(SAVEPOINTS)? {
            match self.store.manifest(SAVEPOINTS, &name) {
                Ok(savepoint) => needed.extend(savepoint.iter().flat_map(Manifest::files)),
                // It may yet be mended, and is no reason to stop the job.
                Err(_) => return Ok(()),
            }
        }
        let is_unneeded = |file: &String| {
            instance_of(file).is_some_and(|instance| instance <= self.newest.instance)
                && !needed.contains(file)
        };
        self.store.delete(DATA, self.store.list(DATA)?.into_iter().filter(is_unneeded))?;
        if self.newest.number == self.newest.instance + 1 {
            self.store.delete_half_written(&self.newest);
        }
        Ok(())
    }
}

impl Store {
    /// Makes a manifest the newest checkpoint, unless another has its number or a higher one.
    pub(super) fn append(&self, manifest: &Manifest) -> Result<bool> {
        let name = Self::name_of(manifest.number);
        if !self.put_new(CHECKPOINTS, &name, manifest)? {
            return Ok(false);
        }
        // An instance that was frozen for long may find its number free again.
        let Some(newest) = self.checkpoints()?.pop().filter(|newest| *newest > manifest.number) else {
            return Ok(true);
        };
        // One that started just now has built on this checkpoint; the others have cleaned its number away.
        if newest > manifest.number + 1 {
            self.delete(CHECKPOINTS, [name])?;
        }
        Ok(false)
    }

    fn delete_half_written(&self, newest: &Manifest) {
        let is_abandoned = |file: &str| {
            instance_of(file).or(Self::number_of(file)).is_some_and(|number| number < newest.instance)
                || Self::number_of(file) == Some(newest.instance)
        };
        [DATA, CHECKPOINTS].into_iter().for_each(|folder| self.0.delete_half_written(folder, is_abandoned));
    }
}
