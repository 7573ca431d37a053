//! A job being put together.

use crate::checkpoint::{Manifest, Store};
use crate::plan::{Plan, SettingScope};
use crate::source::Progress;
use crate::{Deployment, Result, Span};

/// Sources, operators and sinks. Nothing is opened or read until [`Pipeline::run`].
///
/// ```
/// use tidewheel::prelude::*;
///
/// let pipeline = Pipeline::new(Span::seconds(1));
/// let numbers = pipeline.read(in_memory([vec![3, 1, 2]])).without_event_time().fail_on_rejects();
/// let doubled = numbers.map(|number| number * 2).collect();
/// pipeline.run(2)?;
/// assert_eq!(doubled.take(), [6, 2, 4]);
/// # Ok::<(), Error>(())
/// ```
pub struct Pipeline {
    pub(crate) refresh: Span,
    pub(crate) plan: Plan,
}

impl Pipeline {
    /// An empty pipeline whose results appear once every `refresh` of event time.
    ///
    /// Windows must be whole multiples of it. A longer one revises results less often.
    pub fn new(refresh: Span) -> Self {
        let plan = Plan::default();
        if refresh == Span::ZERO {
            plan.refuse("the refresh must be longer than 0s".into());
        }
        plan.add_setting("the refresh", refresh.to_string(), SettingScope::State);
        Self { refresh, plan }
    }

    /// Reports the first mistake in the pipeline, as [`Pipeline::run`] would before reading anything.
    pub fn check(&self) -> Result<()> {
        self.plan.check()
    }

    /// Fails if a checkpoint in `store` was taken under other values of what the pipeline
    /// [depends on](Pipeline::depends_on). A run checks that and more, but only once its sources are open.
    pub fn check_settings(&self, checkpoint: &Manifest, store: &Store) -> Result<()> {
        self.plan.describe_own_settings().accept_settings(checkpoint, store.location())
    }

    /// What it has been said to [depend on](Pipeline::depends_on) so far.
    pub fn settings(&self) -> std::collections::BTreeMap<String, String> {
        self.plan.describe_own_settings().settings
    }

    /// The operators as a Mermaid flowchart, with a cylinder for each that keeps state.
    pub fn mermaid(&self) -> String {
        self.plan.mermaid()
    }

    /// The counts of each source, to be watched while the pipeline runs.
    pub fn progress(&self) -> Vec<Progress> {
        self.plan.progress()
    }

    /// Says that the results depend on a setting. A checkpoint that was taken under another value is
    /// then refused, and so is a process of the cluster that has another.
    ///
    /// Windows, watermarks and the like are known without this. What closures do is not.
    pub fn depends_on(&self, setting: &str, value: impl std::fmt::Display) {
        self.plan.add_setting(setting, value.to_string(), SettingScope::State);
    }

    /// As [`Pipeline::depends_on`], but the value may change when a savepoint is restored.
    pub fn depends_on_adjustable(&self, setting: &str, value: impl std::fmt::Display) {
        self.plan.add_setting(setting, value.to_string(), SettingScope::Savepoint);
    }

    /// Runs on `workers` threads to the end of the input, or to the first error on any of them.
    pub fn run(self, workers: usize) -> Result<()> {
        self.run_with(Deployment::new(workers))
    }

    /// As [`Pipeline::run`], with checkpoints, in a cluster, or within a budget of memory.
    pub fn run_with(self, deployment: Deployment) -> Result<()> {
        self.plan.open(&deployment)?.run(deployment, |_| ())
    }
}
