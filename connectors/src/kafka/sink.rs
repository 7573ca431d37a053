//! A topic as a sink.
//!
//! librdkafka cannot take up a transaction after a crash. So messages go into the checkpoint as a
//! numbered batch, and are [delivered](super::transactions) only once that is committed.

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Bookmark, Cluster, Result, Resume, Sink, wire};

use super::Kafka;
use super::client::PATIENCE;
use super::transactions::{Notes, Transactions};
use crate::Health;
use crate::delivery::Outbox;

/// What a record becomes in a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Messages with the same key keep their order.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
}

/// The sink of [`Kafka::sink`].
pub struct KafkaSink<T> {
    kafka: Kafka,
    topic: String,
    encode: Box<dyn Fn(T) -> Result<Message> + Send>,
    gathered: Vec<Message>,
    outbox: Outbox<Transactions>,
}

impl<T> KafkaSink<T> {
    pub(super) fn new(kafka: Kafka, topic: &str, encode: Box<dyn Fn(T) -> Result<Message> + Send>) -> Self {
        let outbox = Outbox::new(format!("the topic {topic}"), Health::default());
        Self { kafka, topic: topic.into(), encode, gathered: Vec::new(), outbox }
    }

    /// The batch must then be sealed, since two such lists do not read back as one.
    fn pack(&mut self) -> Result<()> {
        if !self.gathered.is_empty() {
            self.outbox.gathered = wire::to_bytes(&std::mem::take(&mut self.gathered))?;
        }
        Ok(())
    }
}

impl<T: 'static> Sink<T> for KafkaSink<T> {
    fn identity(&self) -> Option<String> {
        Some(format!("the topic {}", self.topic))
    }

    fn awaits_commits(&self) -> bool {
        true
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.outbox.resume(from)
    }

    fn open(&mut self) -> Result<()> {
        let consumer = self.kafka.consumer(&self.topic, &[])?;
        let ends = consumer.ends(&Vec::from_iter(0..consumer.partitions(PATIENCE)?), PATIENCE)?;
        let (sender, topic) = (format!("tidewheel-{:.24}", Cluster::random_secret()?), self.topic.clone());
        let destination = Transactions { kafka: self.kafka.clone(), topic: topic.clone(), session: None };
        self.outbox.open(destination, |notes, has_backlog| {
            if notes.topic != topic || !has_backlog {
                let sender = if notes.sender.is_empty() { sender } else { notes.sender.clone() };
                *notes = Notes { sender, topic, ends };
            }
        })
    }

    fn write(&mut self, record: T) -> Result<()> {
        self.gathered.push((self.encode)(record)?);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.outbox.is_checkpointed() {
            Ok(())
        } else {
            self.pack().and_then(|()| self.outbox.flush(true))
        }
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        self.pack()?;
        self.outbox.bookmark(true, (), |_| Ok(()))
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        self.outbox.end_run(is_finished);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.outbox.close()
    }
}
