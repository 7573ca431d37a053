//! The live service: views in over HTTP or Kafka, and committed boards out.
//!
//! A [`Service`] outlives the runs of its pipeline. It reads boards only from checkpoints, so every
//! process of a cluster serves the same ones, and goes on serving them while the pipeline is down.

mod archives;
mod backfill;
mod catalog;
mod demo;
mod heartbeat;
mod history;
mod http;
mod ingest;
mod metrics;
mod options;
mod pipeline;
mod rebuild;
mod reconcile;
mod rejects;
mod service;
mod status;
#[cfg(feature = "kafka")]
mod topics;
mod watching;

pub use backfill::setting as backfill_setting;
pub use demo::made_up_catalog;
pub use http::{Serving, serve_metrics};
pub use options::{ArchiveOptions, BoardRetention, HeartbeatPolicy, Input, Limits, Options};
pub use rebuild::{StateLocations, was_rebuilt};
pub use service::{Service, job_id};
#[cfg(feature = "kafka")]
pub use topics::Topics;
