//! How partitions and sinks say where they are.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Attachment, Manifest, Share, Store};
use crate::{Error, Result};

type Step = Box<dyn FnOnce() -> Result<()> + Send>;

/// What a sink has done around a commit.
#[derive(Default)]
pub(crate) struct Durability {
    pub before: Option<Step>,
    pub after: Option<Step>,
}

/// A small value that a checkpoint keeps for a partition or a sink, such as an offset.
///
/// ```
/// use tidewheel::Bookmark;
///
/// assert_eq!(Bookmark::new(&("orders", 42))?.read::<(String, u64)>()?.1, 42);
/// # Ok::<(), tidewheel::Error>(())
/// ```
#[derive(Default)]
pub struct Bookmark {
    pub(crate) value: Value,
    pub(crate) durability: Durability,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) is_upgrade: bool,
}

impl Bookmark {
    /// A bookmark of any value that JSON can hold.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        serde_json::to_value(value).map(Self::of).map_err(Error::connector)
    }

    pub(crate) fn of(value: Value) -> Self {
        Self { value, ..Self::default() }
    }

    /// For a sink: the checkpoint is committed only after `make_durable`, which holds no worker up.
    pub fn after(mut self, make_durable: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        self.durability.before = Some(Box::new(make_durable));
        self
    }

    /// For a sink: `publish` is called once the checkpoint is committed, and before the next is begun.
    pub fn then(mut self, publish: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        self.durability.after = Some(Box::new(publish));
        self
    }

    /// For a sink: the checkpoint keeps these too. Its first bookmark must have just those that it resumed with.
    pub fn with(self, attachments: Vec<Attachment>) -> Self {
        Self { attachments, ..self }
    }

    /// What it was given by [`Bookmark::with`], in order.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// Whether a sink resumes from it in an upgrade. The records that it is given again may then differ from
    /// those that it had after the bookmark, and a sink that can compare them should fail if they do.
    pub fn is_upgrade(&self) -> bool {
        self.is_upgrade
    }

    /// The value.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.value).map_err(|cause| {
            Error::State(format!(
                "the checkpoint is of another kind of source or sink than this pipeline's: {cause}"
            ))
        })
    }
}

impl Store {
    /// The bookmark that a checkpoint has of the sink of an operator, for readers of what that publishes.
    pub fn bookmark(&self, manifest: &Manifest, operator: &str) -> Option<Bookmark> {
        self.bookmark_in(&manifest.parts.get(&format!("{operator}: sink"))?.share)
    }

    pub(crate) fn bookmark_in(&self, share: &Share) -> Option<Bookmark> {
        let attachments = share.state.iter().map(|piece| Attachment::stored(self, piece)).collect();
        Some(Bookmark::of(share.marks.first()?.clone()).with(attachments))
    }
}

/// Where a sink of a checkpointed pipeline goes on from.
pub enum Resume {
    /// The start. An instance that has just been fenced may still hold what the sink writes to.
    Start,
    /// Its bookmark. What it was given after that, it is given again, in the same order.
    From(Bookmark),
    /// Its bookmark in a savepoint, after a rollback or a change of destination. What it was given after that stays, and other records may follow.
    Savepoint(Bookmark),
}
