//! The stateful operators of tidewheel.
//!
//! Most start with [`KeyBy::key_by`]. The others are verbs on [`Stream`](tidewheel_dataflow::Stream),
//! each brought in by its trait.

pub mod aggregate;
mod combine;
mod counts;
mod deduplicate;
mod deduplicate_within;
mod join;
mod keyed;
mod lookahead;
mod net;
mod once_per_slot;
mod ranking_error;
mod revisions;
mod settled;
mod sketch;
mod top_k;
mod window;

pub use aggregate::{Aggregate, Aggregations};
pub use combine::Combine;
pub use deduplicate::{Copies, Deduplicate};
pub use deduplicate_within::DeduplicateWithin;
pub use keyed::{Context, Key, KeyBy, Keyed, KeyedProcess, KeyedStream};
pub use net::Net;
pub use once_per_slot::OncePerSlot;
pub use ranking_error::{RankingError, RankingErrors};
pub use revisions::{Completeness, Emit, Revision, Revisions, revision_after};
pub use settled::Settled;
pub use sketch::{CountMin, Estimate, Precision};
pub use top_k::{Accuracy, Board, Entries, Entry, Rank, Ranked, TopK};
pub use window::{CalendarUnit, Window, Windowed, WindowedStream, Windows};
