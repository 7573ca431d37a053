//! Checkpoints that are kept under a name, and going back to one.

use super::store::{DATA, SAVEPOINTS};
use super::upload::instance_of;
use super::{DroppedField, Manifest, Occasion, Restored, Store};
use crate::{Error, EventTime, Result};

impl Store {
    /// The names of the savepoints, in order.
    pub fn savepoints(&self) -> Result<Vec<String>> {
        self.list(SAVEPOINTS)
    }

    /// The savepoint with this name, or the checkpoint with this number.
    pub fn find(&self, name: &str) -> Result<Manifest> {
        let found = match name.parse() {
            Ok(number) => self.checkpoint(number)?,
            Err(_) => self.manifest(SAVEPOINTS, name)?,
        };
        found.ok_or_else(|| {
            let numbers = self.checkpoints().unwrap_or_default().into_iter().map(|number| number.to_string());
            let names: Vec<_> = self.savepoints().unwrap_or_default().into_iter().chain(numbers).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            Error::State(format!(
                "{} has no savepoint or checkpoint `{name}`; it has {others}",
                self.location()
            ))
        })
    }

    /// Keeps the newest checkpoint under a name. The job may be running.
    pub fn save(&self, name: &str) -> Result<Manifest> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(Error::Plan(
                "a savepoint's name is a letter, then letters, digits, `-`, `_` or `.`".into(),
            ));
        }
        loop {
            let newest = self.newest()?.filter(|newest| !newest.parts.is_empty());
            let newest =
                newest.ok_or_else(|| Error::State(format!("{} has no checkpoint yet", self.location())))?;
            if !self.put_new(SAVEPOINTS, name, &newest)? {
                return Err(Error::State(format!("{} already has a savepoint `{name}`", self.location())));
            }
            // If its checkpoint is still there, every clean-up that could reach its files will see it.
            if self.checkpoints()?.contains(&newest.number) {
                return Ok(newest);
            }
            self.delete(SAVEPOINTS, [name.into()])?;
        }
    }

    /// Deletes a savepoint. Its files go with the job's next checkpoint.
    pub fn forget(&self, name: &str) -> Result<()> {
        match self.savepoints()?.iter().any(|savepoint| savepoint == name) {
            true => self.delete(SAVEPOINTS, [name.into()]),
            false => Err(Error::State(format!("{} has no savepoint `{name}`", self.location()))),
        }
    }

    /// Makes a savepoint, or a checkpoint by its number, the newest checkpoint, without the state of
    /// the `dropped` operators. A running job is fenced.
    ///
    /// After a savepoint, the pipeline may have new operators and other watermarks. If the job has committed
    /// nothing since the savepoint, this is an upgrade: outputs resume, and must match what they already have.
    /// Otherwise it is a rollback, and outputs are appended to. After a checkpoint, the same pipeline writes
    /// the same output again.
    pub fn restore(&self, name: &str, dropped: &[String]) -> Result<Manifest> {
        self.restore_with(
            name,
            &RestoreOptions { dropped_operators: dropped.into(), ..RestoreOptions::default() },
        )
    }

    /// Makes an empty checkpoint the newest, for a job that can compute its state again from elsewhere. That is a
    /// rollback, so revision numbers jump, and it fences a running job. Damaged checkpoints do not prevent it.
    pub fn roll_back_to_empty(&self) -> Result<()> {
        loop {
            let numbers = self.checkpoints()?;
            let readable = numbers.iter().filter_map(|number| self.checkpoint(*number).ok().flatten());
            let rollbacks = readable.map(|manifest| manifest.rollbacks).max().unwrap_or(0) + 1;
            let instances = Vec::from_iter(self.list(DATA)?.iter().filter_map(|file| instance_of(file)));
            let number = numbers.iter().chain(&instances).max().unwrap_or(&0) + 1;
            let (instance, copy_of, occasion) = (number, number, Occasion::Restored);
            if self.append(&Manifest {
                number,
                instance,
                copy_of,
                occasion,
                rollbacks,
                ..Manifest::empty()
            })? {
                return Ok(());
            }
        }
    }

    /// As [`Store::restore`], with more options.
    pub fn restore_with(&self, name: &str, options: &RestoreOptions) -> Result<Manifest> {
        let mut source = self.find(name)?;
        for operator in &options.dropped_operators {
            let parts = source.parts.len();
            source.parts.retain(|_, part| part.operator != *operator);
            source.settings.retain(|setting, _| !setting.ends_with(&format!(" of `{operator}`")));
            source.lateness_changes.remove(operator);
            if source.parts.len() == parts {
                return Err(Error::State(format!("`{name}` has no state of an operator `{operator}`")));
            }
        }
        self.verify(&source)?;
        loop {
            let (mut manifest, numbers) = (source.clone(), self.checkpoints()?);
            let readable =
                Vec::from_iter(numbers.iter().filter_map(|number| self.checkpoint(*number).ok().flatten()));
            manifest.rollbacks =
                readable.iter().map(|other| other.rollbacks).fold(source.rollbacks, Ord::max);
            let is_savepoint = name.parse::<u64>().is_err();
            if is_savepoint || options.is_rollback || manifest.rollbacks > source.rollbacks {
                let is_same_state = |newest: &&Manifest| {
                    Some(&newest.number) == numbers.last() && newest.copy_of == source.copy_of
                };
                let newest = readable.last().filter(is_same_state);
                let is_rollback_pending = newest.is_some_and(Manifest::is_rollback);
                let is_upgrade = newest.is_some() && !is_rollback_pending && !options.is_rollback;
                manifest.rollbacks += u32::from(!is_upgrade && !is_rollback_pending);
                manifest.restored = Some(Restored { savepoint: name.into(), is_upgrade });
            }
            manifest.number = numbers.last().map_or(source.number, |newest| source.number.max(*newest)) + 1;
            (manifest.instance, manifest.occasion) = (manifest.number, Occasion::Restored);
            manifest.taken_at = EventTime::now();
            let to_dropped_field =
                |name: &String| DroppedField { name: name.clone(), restored_at: manifest.number };
            manifest.dropped_fields.extend(options.dropped_fields.iter().map(to_dropped_field));
            if self.append(&manifest)? {
                return Ok(manifest);
            }
        }
    }
}

/// What [`Store::restore_with`] discards.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Operators whose state is dropped.
    pub dropped_operators: Vec<String>,
    /// Names of stored fields that the pipeline's types need not read.
    pub dropped_fields: Vec<String>,
    /// Whether to roll back even to a savepoint of the newest checkpoint.
    pub is_rollback: bool,
}

impl Manifest {
    /// Whether it is a restored savepoint that no run has taken up yet.
    pub fn is_restored(&self) -> bool {
        self.restored.is_some()
    }

    /// Whether it is a restored savepoint after which outputs are appended to, and revision numbers jump.
    pub fn is_rollback(&self) -> bool {
        self.rollbacks > 0 && self.restored.as_ref().is_some_and(|restored| !restored.is_upgrade)
    }
}
