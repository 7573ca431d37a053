//! Exact top-K leaderboards of video views, built from tidewheel's public operators.
//!
//! [`leaderboard`] is the whole pipeline. `docs/counting.md` gives its rules.

pub mod archive;
mod csv;
mod fields;
mod generator;
mod inputs;
mod json;
mod limits;
mod newest;
mod pipeline;
mod scope;
mod scope_limits;
mod settings;
#[cfg(feature = "stores")]
pub mod stores;
mod summary;
mod view;
mod view_encoding;

pub use csv::{CSV_HEADER, revision_rows};
pub use fields::{Field, FieldMap};
pub use generator::{Generator, MadeUpView, Traffic};
pub use inputs::{Recorded, RecordedPartition};
pub use json::{EXAMPLE_REVISION, reject_line, revision_line, write_revision};
pub use limits::LONGEST_LABEL;
pub use newest::newest_in_replay;
pub use pipeline::{Leaderboard, Repairs, Revision, ViewSource, Views, leaderboard};
pub use scope::{Dimensions, Scope, is_placeholder_label};
pub use scope_limits::{Refusals, SCOPE_TABLE_OPERATOR, ScopeAdmission, ScopeKind, ScopeLimits, ScopeTable};
pub use settings::{Algorithm, MAX_SERIES, MAX_TOP, Series, Settings};
pub use summary::{Counters, Summary};
pub use view::{Cell, ViewRecord, ViewSchema};
