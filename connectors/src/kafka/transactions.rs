//! Delivers a sink's committed batches, each in one transaction, and each once.
//!
//! Every message names its sender and batch in a header. After a start or any failure, the sender
//! first takes over the transactional id, which settles whatever was under way. It then reads the topic
//! from where the undelivered batches would start, to learn which of them did arrive.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::Producer as _;
use rdkafka::{Message as _, Offset};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{Error, Result, wire};

use super::client::PATIENCE;
use super::{Kafka, Message, Producer};
use crate::delivery::{Destination, Parts};

const HEADER: &str = "tidewheel-batch";
const LOOK: Duration = Duration::from_millis(100);

pub(super) struct Transactions {
    pub kafka: Kafka,
    pub topic: String,
    /// While there is one: the producer, and the last batch that had arrived before it.
    pub session: Option<(Producer, u64)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    /// The transactional id.
    pub sender: String,
    pub topic: String,
    /// For each partition, an offset that no undelivered batch is before.
    pub ends: Vec<i64>,
}

fn trouble(error: KafkaError) -> Error {
    use RDKafkaErrorCode::*;
    let is_lasting = matches!(
        error.rdkafka_error_code(),
        Some(
            MessageSizeTooLarge
                | MessageBatchTooLarge
                | InvalidRecord
                | TopicAuthorizationFailed
                | TransactionalIdAuthorizationFailed
                | ClusterAuthorizationFailed
                | UnsupportedFeature
        )
    );
    (if is_lasting { Error::Input } else { Error::Unreachable })(error.to_string())
}

fn passing(error: Error) -> Error {
    let is_lasting = matches!(error, Error::Plan(_) | Error::Encoding { .. });
    (if is_lasting { Error::Input } else { Error::Unreachable })(error.to_string())
}

impl Destination for Transactions {
    type Batch = Parts;
    type Notes = Notes;

    fn deliver(&mut self, number: u64, batch: &Parts, notes: &mut Notes) -> Result<()> {
        let (producer, arrived) = match self.session.take() {
            Some(session) => session,
            None => {
                let producer =
                    Producer::new(&self.kafka, &self.topic, Some(&notes.sender)).map_err(passing)?;
                producer.client.init_transactions(PATIENCE).map_err(trouble)?;
                (producer, self.last_arrived(notes)?)
            }
        };
        if number > arrived {
            Self::send(&producer, (number, batch), notes)?;
        }
        self.session = Some((producer, arrived));
        Ok(())
    }
}

impl Transactions {
    fn send(producer: &Producer, (number, batch): (u64, &Parts), notes: &mut Notes) -> Result<()> {
        let messages: Vec<Message> =
            batch.read().and_then(|parts| wire::from_bytes(&parts[0])).map_err(passing)?;
        let label = format!("{} {number}", notes.sender);
        let headers = OwnedHeaders::new().insert(Header { key: HEADER, value: Some(&label) });
        let (done, outcome) = crossbeam_channel::bounded(1);
        producer.client.begin_transaction().map_err(trouble)?;
        let messages = messages.iter().map(|Message { key, value }| (key.as_ref(), value.as_deref()));
        producer.send_with(messages, Some(&headers), move |outcome| done.send(outcome).unwrap_or(()));
        let ends = outcome.recv().expect("a receipt always answers").map_err(trouble)?;
        crash_point("kafka-sent");
        producer.client.commit_transaction(PATIENCE).map_err(trouble)?;
        crash_point("kafka-committed");
        for (partition, end) in ends {
            notes.ends.resize(notes.ends.len().max(partition + 1), 0);
            notes.ends[partition] = end.max(0);
        }
        Ok(())
    }

    /// The number of this sender's last batch in the topic, or 0 if there is none after the noted ends.
    fn last_arrived(&self, notes: &Notes) -> Result<u64> {
        let reader = |isolation| {
            self.kafka
                .consumer(&self.topic, &[("isolation.level", isolation), ("auto.offset.reset", "earliest")])
        };
        let (all, committed) =
            (reader("read_uncommitted").map_err(passing)?, reader("read_committed").map_err(passing)?);
        let partitions = Vec::from_iter(0..all.partitions(PATIENCE).map_err(passing)?);
        let (ends, starts) = (all.ends(&partitions, PATIENCE).map_err(passing)?, &notes.ends);
        let start = |partition: usize| starts.get(partition).copied().unwrap_or(0);
        let mut unread: BTreeSet<_> =
            partitions.iter().copied().filter(|it| start(*it) < ends[*it]).collect();
        // Another producer's open transaction would hide all that came after it.
        let began = Instant::now();
        while committed
            .ends(&partitions, PATIENCE)
            .map_err(passing)?
            .iter()
            .zip(&ends)
            .any(|(stable, end)| stable < end)
        {
            if began.elapsed() > PATIENCE {
                return Err(Error::Unreachable("another producer has a transaction open".into()));
            }
            std::thread::sleep(LOOK);
        }
        let assignment =
            committed.list(unread.iter().map(|it| (*it, Offset::Offset(start(*it))))).map_err(trouble)?;
        committed.client.assign(&assignment).map_err(trouble)?;
        let mut last = 0;
        while !unread.is_empty() {
            match committed
                .client
                .poll(PATIENCE)
                .ok_or(Error::Unreachable("the brokers do not answer".into()))?
            {
                Ok(message) => {
                    let labels =
                        message.headers().into_iter().flat_map(Headers::iter).filter(|it| it.key == HEADER);
                    let number = |label: &[u8]| {
                        str::from_utf8(label).ok()?.strip_prefix(&notes.sender)?.trim().parse().ok()
                    };
                    last = labels.filter_map(|label| number(label.value?)).fold(last, u64::max);
                    if message.offset() + 1 >= ends[message.partition() as usize] {
                        unread.remove(&(message.partition() as usize));
                    }
                }
                Err(KafkaError::PartitionEOF(partition)) => drop(unread.remove(&(partition as usize))),
                Err(error) => return Err(trouble(error)),
            }
        }
        Ok(last)
    }
}
