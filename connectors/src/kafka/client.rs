//! Makes librdkafka's clients, and asks them about a topic.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tidewheel_dataflow::{Error, Result};

use super::Kafka;

/// How long the brokers may take to answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) type Settings<'a> = &'a [(&'a str, &'a str)];

/// What exactness rests on.
const RESERVED: [&str; 7] = [
    "acks",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "request.required.acks",
    "transactional.id",
    "bootstrap.servers",
];
const DEFAULTS: Settings = &[("client.id", "tidewheel"), ("reconnect.backoff.max.ms", "1000")];
const CONSUMER_DEFAULTS: Settings = &[
    ("group.id", "tidewheel"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("fetch.max.bytes", "16777216"),
    // For each partition.
    ("queued.max.messages.kbytes", "2048"),
];
/// About how many messages are fetched ahead, from all partitions together.
const MESSAGES_AHEAD: usize = 250_000;

/// Logs what librdkafka says, and remembers its last complaint, which tells why a call timed out.
#[derive(Clone, Default)]
pub(super) struct Context(Arc<Mutex<String>>);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            // One list of settings serves consumers and producers, and failures come as errors too.
            (_, "CONFWARN" | "FAIL") => {}
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info, _) => {
                tracing::debug!(target: "kafka", "{message}")
            }
            _ => tracing::warn!(target: "kafka", "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let is_news = !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        );
        if is_news && std::mem::replace(&mut *self.0.lock(), reason.into()) != reason {
            tracing::warn!(target: "kafka", "{reason}");
        }
    }
}

impl ConsumerContext for Context {}

impl Kafka {
    /// A client with `defaults`, then the user's settings, then `fixed`.
    pub(super) fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        defaults: Settings,
        fixed: Settings,
    ) -> Result<T> {
        if let Some(name) = RESERVED.iter().find(|name| self.settings.contains_key(**name)) {
            return Err(Error::Plan(format!("the Kafka setting {name} is tidewheel's own; leave it out")));
        }
        let given = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (name, value) in
            DEFAULTS.iter().chain(defaults).copied().chain(given).chain(fixed.iter().copied())
        {
            config.set(name, value);
        }
        config.set("bootstrap.servers", &self.brokers).set_log_level(RDKafkaLogLevel::Warning);
        config.create_with_context(context).map_err(|error| match error {
            // Its own message would repeat the value, which may be a password.
            KafkaError::ClientConfig(_, problem, name, _) => {
                Error::Plan(format!("the Kafka setting {name}: {problem}"))
            }
            other => Error::Plan(format!("the Kafka settings are unusable: {other}")),
        })
    }

    /// A consumer to ask about a topic, or to read a little of it.
    pub(super) fn consumer(&self, topic: &str, fixed: Settings) -> Result<Consumer> {
        self.consumer_with(topic, &[], fixed)
    }

    /// A consumer to read all of a topic. The more partitions, the less it fetches ahead of each, since time
    /// stands still until the last has been heard from.
    pub(super) fn reader(&self, topic: &str, partitions: usize) -> Result<Consumer> {
        let ahead = (MESSAGES_AHEAD / partitions.max(1)).clamp(1_000, 10_000);
        self.consumer_with(topic, &[("queued.min.messages", &ahead.to_string())], &[])
    }

    fn consumer_with(&self, topic: &str, defaults: Settings, fixed: Settings) -> Result<Consumer> {
        let defaults = [CONSUMER_DEFAULTS, defaults].concat();
        let fixed = [&[("enable.auto.commit", "false"), ("enable.partition.eof", "true")], fixed].concat();
        let client = Arc::new(self.client(Context::default(), &defaults, &fixed)?);
        Ok(Consumer { client, topic: topic.into(), brokers: self.brokers.as_str().into() })
    }
}

/// A consumer of one topic. Clones share it.
#[derive(Clone)]
pub(super) struct Consumer {
    pub client: Arc<BaseConsumer<Context>>,
    pub topic: Arc<str>,
    brokers: Arc<str>,
}

impl Consumer {
    /// Takes in librdkafka's complaints. It has no messages but in the partitions' own queues.
    pub fn serve_events(&self) {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
    }

    pub fn unreachable(&self, error: &KafkaError) -> Error {
        self.serve_events();
        let complaint = self.client.context().0.lock().clone();
        let cause = if complaint.is_empty() { error.to_string() } else { complaint };
        Error::Unreachable(format!(
            "cannot reach the topic {} on Kafka at {}: {cause}",
            self.topic, self.brokers
        ))
    }

    pub fn partitions(&self, patience: Duration) -> Result<usize> {
        let metadata =
            self.client.fetch_metadata(Some(&self.topic), patience).map_err(|it| self.unreachable(&it))?;
        let topic = metadata.topics().first();
        match topic.and_then(|topic| topic.error()).map(RDKafkaErrorCode::from) {
            None => Ok(topic.map_or(0, |topic| topic.partitions().len())),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::InvalidTopic) => {
                Err(Error::Input(format!(
                    "Kafka at {} has no topic {}; create it first",
                    self.brokers, self.topic
                )))
            }
            Some(code) => Err(self.unreachable(&KafkaError::MetadataFetch(code))),
        }
    }

    pub fn list(
        &self,
        offsets: impl IntoIterator<Item = (usize, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        let add = |(partition, offset)| list.add_partition_offset(&self.topic, partition as i32, offset);
        offsets.into_iter().try_for_each(add).map(|()| list)
    }

    /// For each partition, the offset of its beginning, of its end, or of the first message from a time
    /// on. It is `None` if there is no such message.
    pub fn offsets(&self, partitions: &[usize], of: Offset, patience: Duration) -> Result<Vec<Option<i64>>> {
        let ask = || {
            let found =
                self.client.offsets_for_times(self.list(partitions.iter().map(|it| (*it, of)))?, patience)?;
            let offset = |partition: &usize| {
                let found = found.find_partition(&self.topic, *partition as i32).expect("it was asked for");
                found.error().map(|()| found.offset().to_raw().filter(|offset| *offset >= 0))
            };
            partitions.iter().map(offset).collect::<KafkaResult<_>>()
        };
        if partitions.is_empty() { Ok(Vec::new()) } else { ask().map_err(|error| self.unreachable(&error)) }
    }

    pub fn ends(&self, partitions: &[usize], patience: Duration) -> Result<Vec<i64>> {
        let ends = self.offsets(partitions, Offset::End, patience)?.into_iter().collect::<Option<_>>();
        ends.ok_or_else(|| self.unreachable(&KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable)))
    }
}
