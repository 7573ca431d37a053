//! How a plan becomes a timely dataflow, and runs.
//!
//! The operators between two exchanges form a *chain*: one timely operator, inside which a batch
//! is handed from [`Stage`] to stage while it is still in the cache. A chain starts at a source or
//! at an entry from timely, and ends in exits to timely or in sinks.

mod assembly;
mod backlog;
mod budget;
mod chain;
mod context;
mod coordinator;
mod cut;
mod exit;
mod failure;
mod gate;
mod job;
mod notes;
mod parcel;
mod scratch;
mod shell;
mod stage;
mod topology;
mod worker;

pub(crate) use assembly::{Assembly, PortId, Step};
pub(crate) use backlog::Backlog;
pub(crate) use context::ChainContext;
pub(crate) use failure::Failure;
pub(crate) use gate::Gate;
pub(crate) use job::{Job, OpenSink, ProcessPart, check_workers};
pub(crate) use notes::Reading;
pub(crate) use shell::{Route, Shell};
pub(crate) use stage::{Port, Stage, Transform};
