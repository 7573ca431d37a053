//! Checkpoints: what they hold, where they lie, and how one is committed.
//!
//! | under the state's location | what |
//! | --- | --- |
//! | `data/INSTANCE-….blocks` | blocks of state. A file never changes, and many checkpoints may refer to it |
//! | `checkpoints/NUMBER` | a [`Manifest`]. Creating it, only if it is absent, is the commit |
//! | `savepoints/NAME` | a copy of a manifest, which keeps its files from being deleted |
//!
//! A run starts by copying the newest manifest to the next number. That is the number that an older
//! instance would commit next, so it is fenced.

mod attachment;
mod bookmark;
mod committer;
mod folders;
mod manifest;
mod resuming;
mod savepoints;
mod secrets;
mod store;
mod upgrade;
mod upload;

pub use attachment::{Attachment, Excerpt};
pub(crate) use bookmark::Durability;
pub use bookmark::{Bookmark, Resume};
pub(crate) use committer::Committer;
pub(crate) use folders::Access;
pub use folders::{create_private_folder, open_private_file, sync_name};
pub(crate) use manifest::{DroppedField, Extent, OperatorMark, Piece, Restored, Share};
pub use manifest::{FORMAT, Manifest, Occasion, StoredPart};
pub(crate) use resuming::{DESTINATION, Description, NO_WATERMARK, PartKind, PartPlan, WATERMARK};
pub use savepoints::RestoreOptions;
pub use store::Store;
pub(crate) use upload::{Bundler, Uploads};

/// Kills the process if `TIDEWHEEL_CRASH_AT` is `step:N` and this is the Nth time at that step. It is
/// how tests reach the moments between the steps of a commit.
pub fn crash_point(step: &str) {
    use std::sync::atomic::{AtomicU64, Ordering};
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if let Ok(wanted) = std::env::var("TIDEWHEEL_CRASH_AT")
        && let Some((_, count)) = wanted.split_once(':').filter(|(name, _)| *name == step)
        && count.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1)
    {
        crate::machine::kill_this_process();
    }
}
