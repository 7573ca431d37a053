//! Kafka topics, as sources and sinks.
//!
//! ```no_run
//! use tidewheel::connectors::kafka::Kafka;
//! use tidewheel::prelude::*;
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct Click {
//!     page: String,
//!     at: EventTime,
//! }
//!
//! fn main() -> ExitCode {
//!     tidewheel::main(Span::seconds(1), |job| {
//!         let kafka = Kafka::new("localhost:9092").set("compression.type", "zstd");
//!         job.read(kafka.json::<Click>("clicks"))
//!             .event_time(|click| click.at, Watermarks::out_of_order(Span::seconds(5)))
//!             .write_rejects(kafka.json_sink("bad-clicks"))
//!             .key_by(|click| click.page.clone())
//!             .window(Windows::tumbling(Span::minutes(1)))
//!             .count()
//!             .write(kafka.json_sink("clicks-per-minute"));
//!     })
//! }
//! ```

mod client;
mod partition;
mod probe;
mod producer;
mod sink;
mod source;
mod transactions;

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewheel_dataflow::{Error, Result};

pub use partition::{KafkaChunk, KafkaPartition};
pub use producer::Producer;
pub use sink::{KafkaSink, Message};
pub use source::{KafkaSource, Start};

use crate::{ByRecord, Json, Layout, by_format};

/// A Kafka cluster, and the librdkafka settings to reach it with. Nothing connects until a pipeline runs.
#[derive(Clone)]
pub struct Kafka {
    brokers: String,
    settings: BTreeMap<String, String>,
}

impl Kafka {
    /// The cluster of these brokers, as in `a:9092,b:9092`.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), settings: BTreeMap::new() }
    }

    /// The brokers that it starts from.
    pub fn brokers(&self) -> impl Iterator<Item = &str> {
        self.brokers.split(',').map(str::trim)
    }

    /// Sets any librdkafka property, such as `security.protocol`, but for the few that exactness rests on.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// A topic whose messages are each a record. Empty ones are passed over.
    pub fn source<L: Layout>(&self, topic: &str, layout: L) -> KafkaSource<L> {
        KafkaSource::new(self.clone(), topic, layout)
    }

    /// A topic whose messages are each a JSON value.
    pub fn json<T: DeserializeOwned + Send + 'static>(&self, topic: &str) -> KafkaSource<ByRecord<Json<T>>> {
        self.source(topic, by_format(Json::default()))
    }

    /// Writes the message that `encode` makes of each record. With checkpoints, a `read_committed`
    /// consumer sees each once, whatever crashes.
    pub fn sink<T>(
        &self,
        topic: &str,
        encode: impl Fn(T) -> Result<Message> + Send + 'static,
    ) -> KafkaSink<T> {
        KafkaSink::new(self.clone(), topic, Box::new(encode))
    }

    /// Writes each record as JSON, without a key.
    pub fn json_sink<T: Serialize>(&self, topic: &str) -> KafkaSink<T> {
        self.sink(topic, |record| {
            Ok(Message { key: None, value: Some(serde_json::to_vec(&record).map_err(Error::connector)?) })
        })
    }

    /// A producer for records that a program takes in itself.
    pub fn producer(&self, topic: &str) -> Result<Producer> {
        Producer::new(self, topic, None)
    }
}
