//! One partition of a topic.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::source::{Chunk, Decoded, Intake, Liveness, Partition};
use tidewheel_dataflow::{Bookmark, Error, EventTime, Result};

use super::client::Context;
use super::probe::{Probe, Standing};
use crate::formats::{Messages, raw_text};
use crate::{Encoding, Layout};

const CHUNK_BYTES: usize = 256 << 10;

/// A partition of a [`KafkaSource`](super::KafkaSource).
pub struct KafkaPartition<L> {
    /// Absent until the first read, since in a cluster that may be another process's job.
    feed: Option<Feed>,
    probe: Arc<Probe>,
    layout: Arc<Decoding<L>>,
    number: usize,
    next: i64,
    idle: Duration,
}

pub(super) struct Decoding<L> {
    pub layout: L,
    pub encoding: Option<Arc<dyn Encoding>>,
}

struct Feed {
    queue: PartitionQueue<Context>,
    waker: Arc<Mutex<Waker>>,
    standing: Arc<Mutex<Standing>>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    offset: i64,
}

impl<L> KafkaPartition<L> {
    pub(super) fn new(
        (probe, layout): (&Arc<Probe>, &Arc<Decoding<L>>),
        number: usize,
        next: i64,
        idle: Duration,
    ) -> Self {
        Self { feed: None, probe: Arc::clone(probe), layout: Arc::clone(layout), number, next, idle }
    }

    fn label(&self) -> String {
        format!("partition {} of the topic {}", self.number, self.probe.consumer.topic)
    }

    fn connect(&self) -> Result<Feed> {
        let consumer = &self.probe.consumer;
        let failed = |cause: &dyn std::fmt::Display| {
            Error::connector(format!("cannot read {}: {cause}", self.label()))
        };
        let queue = consumer.client.split_partition_queue(&consumer.topic, self.number as i32);
        let mut queue = queue.ok_or_else(|| failed(&"librdkafka has no queue for it"))?;
        let waker = Arc::new(Mutex::new(Waker::noop().clone()));
        let to_wake = Arc::clone(&waker);
        queue.set_nonempty_callback(move || to_wake.lock().wake_by_ref());
        let assignment = consumer.list([(self.number, Offset::Offset(self.next))]);
        assignment
            .and_then(|list| consumer.client.incremental_assign(&list))
            .map_err(|cause| failed(&cause))?;
        Ok(Feed { queue, waker, standing: self.probe.watch(self.number, self.next) })
    }

    /// Fails unless librdkafka gets over the error by itself.
    fn bear(&self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode::*;
        match error.rdkafka_error_code() {
            Some(AutoOffsetReset | OffsetOutOfRange) => Err(Error::Input(format!(
                "{} does not have offset {}, where this job goes on. Retention has deleted records that were not \
                 counted, or the topic was made anew. To go on without them, run once with the Kafka setting \
                 auto.offset.reset=earliest",
                self.label(),
                self.next
            ))),
            // librdkafka would go on after a batch that it cannot unpack.
            Some(BadCompression | BadMessage | NotImplemented | InvalidMessage | Fatal | LogTruncation) => {
                Err(Error::Input(format!("cannot read {} at offset {}: {error}", self.label(), self.next)))
            }
            Some(TopicAuthorizationFailed) => {
                Err(Error::Input(format!("cannot read {}: {error}", self.label())))
            }
            _ => {
                tracing::warn!(target: "kafka", "cannot read {} for now: {error}", self.label());
                Ok(())
            }
        }
    }
}

impl<L: Layout> Partition for KafkaPartition<L> {
    type Chunk = KafkaChunk<L>;

    fn name(&self) -> Option<String> {
        Some(format!("{}/{}", self.probe.consumer.topic, self.number))
    }

    fn identity(&self) -> Option<String> {
        (self.number == 0).then(|| format!("of the topic {}", self.probe.consumer.topic))
    }

    fn liveness(&self) -> Option<Liveness> {
        Some(Liveness::IdlesAfter(self.idle))
    }

    fn intake(&self) -> Intake {
        let unread = || Intake { read_up_to: EventTime::MIN, is_at_end: false };
        self.feed.as_ref().map_or_else(unread, |feed| feed.standing.lock().intake())
    }

    fn newcomers(&mut self, known: usize) -> Result<Vec<Self>> {
        let numbers = known..self.probe.partitions.load(Ordering::Relaxed);
        Ok(numbers.map(|number| Self::new((&self.probe, &self.layout), number, 0, self.idle)).collect())
    }

    fn start_as_newcomer(&mut self) {
        self.next = 0;
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Bookmark::new(&Place { offset: self.next }).map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.next = from.map_or(Ok(self.next), |bookmark| bookmark.read().map(|Place { offset }| offset))?;
        Ok(())
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<KafkaChunk<L>>>> {
        if self.feed.is_none() {
            self.feed = Some(self.connect()?);
        }
        let feed = self.feed.as_ref().expect("just connected");
        feed.waker.lock().clone_from(waker);
        let (mut messages, mut offsets, mut has_met_end) = (Messages::default(), Vec::new(), None);
        // A poll also comes back empty after an event that is no message, so it takes two to show an empty queue.
        let poll = || feed.queue.poll(Duration::ZERO).or_else(|| feed.queue.poll(Duration::ZERO));
        while messages.bytes.len() < CHUNK_BYTES
            && let Some(polled) = poll()
        {
            match polled {
                Ok(message) => {
                    let push =
                        if self.layout.encoding.is_some() { Messages::push_bytes } else { Messages::push };
                    push(&mut messages, message.payload().unwrap_or_default());
                    offsets.push((message.offset(), message.timestamp().to_millis()));
                    (self.next, has_met_end) = (message.offset() + 1, Some(false));
                }
                Err(KafkaError::PartitionEOF(_)) => has_met_end = Some(true),
                Err(error) => self.bear(&error)?,
            }
        }
        feed.standing.lock().has_read(self.next, has_met_end);
        if offsets.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(Ok(Some(KafkaChunk {
            messages,
            as_json: OnceLock::new(),
            offsets,
            received: EventTime::now(),
            layout: Arc::clone(&self.layout),
        })))
    }
}

/// Consecutive messages of a [`KafkaPartition`].
pub struct KafkaChunk<L> {
    messages: Messages,
    /// Once binary ones have been decoded.
    as_json: OnceLock<Messages>,
    /// Each message's offset and timestamp.
    offsets: Vec<(i64, Option<i64>)>,
    received: EventTime,
    layout: Arc<Decoding<L>>,
}

impl<L: Layout> Chunk for KafkaChunk<L> {
    type Record = L::Record;

    fn decode(&self) -> Decoded<L::Record> {
        self.try_decode().unwrap_or_else(|problem| panic!("{problem}"))
    }

    fn try_decode(&self) -> Result<Decoded<L::Record>> {
        let Decoding { layout, encoding } = &*self.layout;
        let (json, problems) =
            encoding.as_ref().map(|it| self.messages.transcoded(&**it)).transpose()?.unzip();
        let mut decoded =
            layout.decode_messages(json.map_or(&self.messages, |json| self.as_json.get_or_init(|| json)));
        let mut problems = problems.into_iter().flatten().peekable();
        for parsed in &mut decoded.records {
            if let Some((_, problem)) = problems.next_if(|(position, _)| *position == parsed.position) {
                parsed.record = Err(problem);
            } else if encoding.is_none()
                && parsed.record.is_err()
                && self.messages.bytes[parsed.extent.start as usize] == 0
            {
                parsed.record = Err("it starts as the Confluent wire format does; Avro needs --schema-registry, and Protobuf --protobuf".into());
            }
            let (offset, _) = self.offsets[parsed.position as usize - 1];
            parsed.position = (offset - self.offsets[0].0).try_into().unwrap_or(u32::MAX);
        }
        Ok(decoded)
    }

    fn raw(&self, extent: Range<u32>) -> String {
        raw_text(&self.as_json.get().unwrap_or(&self.messages).bytes, extent)
    }

    fn received(&self) -> Option<EventTime> {
        Some(self.received)
    }

    fn sent(&self, position: u32) -> Option<EventTime> {
        let wanted = self.offsets[0].0 + i64::from(position);
        let without_gaps = self.offsets.get(position as usize).filter(|(offset, _)| *offset == wanted);
        let found = without_gaps
            .or_else(|| self.offsets.get(self.offsets.partition_point(|(offset, _)| *offset < wanted)));
        found?.1.map(EventTime::from_millis)
    }

    fn base_position(&self) -> Option<u64> {
        Some(self.offsets[0].0 as u64)
    }
}
