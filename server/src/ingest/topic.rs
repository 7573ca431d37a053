//! Produces views to the topic that the pipeline reads.

use std::sync::Arc;

use parking_lot::Mutex;
use tidewheel_connectors::kafka::{Kafka, Producer};
use tidewheel_connectors::log::Refusal;
use tidewheel_dataflow::{Fingerprint, Result};

use super::screening::Taken;

pub struct Topic {
    kafka: Kafka,
    name: String,
    producer: Mutex<Arc<Producer>>,
}

impl Topic {
    pub fn new(kafka: &Kafka, name: &str) -> Result<Self> {
        Ok(Self {
            kafka: kafka.clone(),
            name: name.into(),
            producer: Mutex::new(Arc::new(kafka.producer(name)?)),
        })
    }

    pub fn send(
        &self,
        lines: &[u8],
        taken: &[Taken],
        done: impl FnOnce(Result<(), Refusal>) + Send + 'static,
    ) {
        let mut current = self.producer.lock();
        if current.is_broken()
            && let Ok(new) = self.kafka.producer(&self.name)
        {
            *current = Arc::new(new);
        }
        let producer = Arc::clone(&current);
        drop(current);
        let message = |record: &Taken| {
            let line = &lines[record.line.clone()];
            // The salt spreads a viral video over all partitions. Its counts meet again in the pipeline.
            let [high, low, ..] = Fingerprint::of(line).to_array();
            (format!("{}#{high:02x}{low:02x}", record.video), line)
        };
        producer.send(taken.iter().map(message), done);
    }
}
