//! The runtime of tidewheel.
//!
//! A [`Pipeline`] is a plan: sources, [`Stream`]s, [`Operator`]s and [`Sink`]s. Running it builds
//! the same timely dataflow on every worker. Records carry their own [`EventTime`]; [`Tick`]s only
//! set when results appear, and depend on nothing but the input, so the output is the same
//! whatever the number of workers.

pub mod canonical;
mod changelog;
pub mod checkpoint;
mod cluster;
mod decimal;
mod deployment;
mod differential;
mod error;
mod in_place;
mod inlet;
mod key;
mod lateness;
mod lineage;
mod machine;
pub mod monitor;
mod objects;
mod operator;
mod pipeline;
mod plan;
mod row;
mod runtime;
mod shape;
mod sink;
pub mod source;
mod stamp;
pub mod state;
mod stateless;
mod stream;
mod tally;
pub mod testing;
mod text;
mod time;
pub mod wire;

pub use changelog::{Change, Upsert};
pub use checkpoint::{Attachment, Bookmark, Excerpt, Resume};
pub use cluster::Cluster;
pub use decimal::{Decimal, DecimalTotal, ParseDecimalError};
pub use deployment::Deployment;
pub use differential::{Changes, differential_dataflow, timely};
pub use error::{Error, Result};
pub use in_place::push_in_place;
pub use inlet::Inlet;
pub use key::{Fingerprint, KeyGroup, stable_hash};
pub use lateness::LatenessSchedule;
pub use monitor::Monitor;
pub use objects::Objects;
pub use operator::{Operator, Output};
pub use pipeline::Pipeline;
pub use row::{Data, Origin, Row, consolidate};
pub use shape::Updates;
pub use sink::{Collected, Sink};
pub use stamp::{Era, Stamp};
pub use stream::Stream;
pub use tally::Tally;
pub use text::Text;
pub use time::{EventTime, Span, Tick, Timing};
