//! Sends batches of messages to a topic, and says when the brokers have them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, OwnedHeaders};
use rdkafka::producer::{BaseRecord, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};
use tidewheel_dataflow::Result;

use super::Kafka;
use super::client::{Context, Settings};
use crate::log::Refusal;

const DEFAULTS: Settings = &[
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("message.timeout.ms", "15000"),
    // Callers bound what they have under way.
    ("queue.buffering.max.messages", "10000000"),
];

/// The producer of [`Kafka::producer`].
pub struct Producer {
    pub(super) client: ThreadedProducer<Reports>,
    topic: String,
}

pub(super) struct Reports(Context);

/// The offset after the last message in each partition, or the first failure.
pub(super) type Outcome = KafkaResult<BTreeMap<usize, i64>>;

type Done = Box<dyn FnOnce(Outcome) + Send>;

/// Shared by the messages of a batch. It tells how they fared when the last lets go of it.
pub(super) struct Receipt(Mutex<(Outcome, Option<Done>)>);

impl Drop for Receipt {
    fn drop(&mut self) {
        let (outcome, done) = self.0.get_mut();
        done.take().into_iter().for_each(|done| done(outcome.clone()));
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<Receipt>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Arc<Receipt>) {
        match (&mut receipt.0.lock().0, result) {
            (Ok(ends), Ok(message)) => drop(ends.insert(message.partition() as usize, message.offset() + 1)),
            (outcome @ Ok(_), Err((error, _))) => *outcome = Err(error.clone()),
            (Err(_), _) => {}
        }
    }
}

impl Producer {
    pub(super) fn new(kafka: &Kafka, topic: &str, transactions: Option<&str>) -> Result<Self> {
        let fixed = [("enable.idempotence", "true")]
            .into_iter()
            .chain(transactions.map(|id| ("transactional.id", id)));
        Ok(Self {
            client: kafka.client(Reports(Context::default()), DEFAULTS, &Vec::from_iter(fixed))?,
            topic: topic.into(),
        })
    }

    /// Sends (key, value) pairs, and calls `done` once all replicas have them. If it fails, some may have arrived.
    pub fn send<'a, Key: AsRef<[u8]>>(
        &self,
        messages: impl IntoIterator<Item = (Key, &'a [u8])>,
        done: impl FnOnce(Result<(), Refusal>) + Send + 'static,
    ) {
        let failed = |error| Refusal::Failed(format!("Kafka did not confirm the records: {error}"));
        let messages = messages.into_iter().map(|(key, value)| (Some(key), Some(value)));
        self.send_with(messages, None, move |outcome| done(outcome.map(drop).map_err(failed)));
    }

    /// Whether librdkafka has given this producer up, so that only a new one can send.
    pub fn is_broken(&self) -> bool {
        rdkafka::producer::Producer::client(&self.client).fatal_error().is_some()
    }

    pub(super) fn send_with<'a, Key: AsRef<[u8]>>(
        &self,
        messages: impl Iterator<Item = (Option<Key>, Option<&'a [u8]>)>,
        headers: Option<&OwnedHeaders>,
        done: impl FnOnce(Outcome) + Send + 'static,
    ) {
        let receipt = Arc::new(Receipt(Mutex::new((Ok(BTreeMap::new()), Some(Box::new(done))))));
        for (key, payload) in messages {
            let blank = BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.topic, Arc::clone(&receipt));
            let mut record = BaseRecord {
                key: key.as_ref().map(Key::as_ref),
                payload,
                headers: headers.cloned(),
                ..blank
            };
            while let Err((error, unsent)) = self.client.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    receipt.0.lock().0 = Err(error);
                    return;
                }
                std::thread::sleep(Duration::from_millis(10));
                record = unsent;
            }
        }
    }
}
