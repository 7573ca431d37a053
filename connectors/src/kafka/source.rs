//! A topic as a source.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use tidewheel_dataflow::source::Source;
use tidewheel_dataflow::{Error, EventTime, Result};

use super::client::PATIENCE;
use super::partition::Decoding;
use super::probe::Probe;
use super::{Kafka, KafkaPartition};
use crate::{Encoding, Layout};

const DEFAULT_IDLE: Duration = Duration::from_secs(10);

/// Where a job without a checkpoint starts in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest message.
    #[default]
    Earliest,
    /// After the newest.
    Latest,
    /// At the first message whose Kafka timestamp is not before this.
    At(EventTime),
}

/// Reads `earliest`, `latest` or an RFC 3339 time.
impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => (text.parse::<jiff::Timestamp>().map(|time| Self::At(time.into())))
                .map_err(|_| "write earliest, latest, or a time like 2026-06-01T00:00:00Z"),
        }
    }
}

/// The source of [`Kafka::source`].
pub struct KafkaSource<L> {
    kafka: Kafka,
    topic: String,
    layout: L,
    encoding: Option<Arc<dyn Encoding>>,
    start: Start,
    idle: Duration,
}

impl<L> KafkaSource<L> {
    pub(super) fn new(kafka: Kafka, topic: &str, layout: L) -> Self {
        Self {
            kafka,
            topic: topic.into(),
            layout,
            encoding: None,
            start: Start::default(),
            idle: DEFAULT_IDLE,
        }
    }

    /// Says that the messages are binary, such as Avro or Protobuf. The layout gets each as JSON.
    pub fn encoded(self, encoding: Arc<dyn Encoding>) -> Self {
        Self { encoding: Some(encoding), ..self }
    }

    /// Says where to start if there is no checkpoint.
    pub fn starting(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Says when a partition is [idle](tidewheel_dataflow::source::Liveness::IdlesAfter); by default after 10 s.
    pub fn idle_after(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }
}

impl<L: Layout> Source for KafkaSource<L> {
    type Partition = KafkaPartition<L>;

    fn open(self) -> Result<Vec<KafkaPartition<L>>> {
        if self.layout.has_header() {
            return Err(Error::Plan("a format with a header, such as CSV, cannot be read from Kafka".into()));
        }
        let sees_all = Probe::seeing_all(&self.kafka, &self.topic)?;
        let partitions = Vec::from_iter(0..sees_all.partitions(PATIENCE)?);
        let consumer = self.kafka.reader(&self.topic, partitions.len())?;
        // The ends come first, so that a message that arrives between the two calls is not passed over.
        let ends = consumer.ends(&partitions, PATIENCE)?;
        let wanted = match self.start {
            Start::Earliest => Offset::Beginning,
            Start::Latest => Offset::End,
            Start::At(time) => Offset::Offset(time.millis().max(0)),
        };
        let starts = consumer.offsets(&partitions, wanted, PATIENCE)?;
        let (probe, layout) = (
            Probe::start(consumer, sees_all, partitions.len())?,
            Arc::new(Decoding { layout: self.layout, encoding: self.encoding }),
        );
        let partition = |(number, (start, end)): (usize, (Option<i64>, i64))| {
            KafkaPartition::new((&probe, &layout), number, start.unwrap_or(end), self.idle)
        };
        Ok(starts.into_iter().zip(ends).enumerate().map(partition).collect())
    }
}
