//! Keeps asking the brokers how many partitions a topic has, and where each ends.
//!
//! librdkafka says once that a partition is at its end, and nothing if its broker is then lost. So
//! only a recent answer to this question shows that nothing is waiting.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewheel_dataflow::source::Intake;
use tidewheel_dataflow::{Error, EventTime, Result};

use super::Kafka;
use super::client::Consumer;

const PAUSE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);
/// For how long an answer holds.
const FRESH: Duration = Duration::from_secs(2);
/// How many ends that have not been reached are remembered.
const ENDS_AHEAD: usize = 256;

pub(super) struct Probe {
    pub consumer: Consumer,
    pub partitions: AtomicUsize,
    watched: Mutex<BTreeMap<usize, Arc<Mutex<Standing>>>>,
}

/// How far a partition has been read, against where it ends.
pub(super) struct Standing {
    next: i64,
    /// Whether the last thing in its queue was the end.
    has_met_end: bool,
    /// The next offset and the end, at the last answer.
    last_seen: (i64, i64),
    confirmed: Option<Instant>,
    ends_ahead: VecDeque<(i64, EventTime)>,
    read_up_to: EventTime,
}

impl Standing {
    pub fn has_read(&mut self, next: i64, has_met_end: Option<bool>) {
        (self.next, self.has_met_end) = (next, has_met_end.unwrap_or(self.has_met_end));
        while let Some((_, asked)) = self.ends_ahead.pop_front_if(|(end, _)| *end <= next) {
            self.read_up_to = asked;
        }
    }

    pub fn intake(&self) -> Intake {
        Intake {
            read_up_to: self.read_up_to,
            is_at_end: self.confirmed.is_some_and(|at| at.elapsed() < FRESH),
        }
    }

    /// Takes the partition's end, and where its first open transaction starts, if it has one.
    fn hear(&mut self, asked: EventTime, end: i64, stable_end: i64) {
        // Transaction markers and compaction leave offsets that no message has.
        let is_still = std::mem::replace(&mut self.last_seen, (self.next, end)) == (self.next, end);
        let is_reached = end <= self.next || self.has_met_end && is_still && stable_end >= end;
        self.confirmed = is_reached.then(Instant::now);
        if is_reached {
            self.read_up_to = asked;
            self.ends_ahead.clear();
        } else if self.ends_ahead.len() < ENDS_AHEAD {
            self.ends_ahead.push_back((end, asked));
        }
    }
}

impl Probe {
    /// The consumer that [`Probe::start`] needs beside the one that reads.
    pub fn seeing_all(kafka: &Kafka, topic: &str) -> Result<Consumer> {
        kafka.consumer(topic, &[("isolation.level", "read_uncommitted")])
    }

    pub fn start(consumer: Consumer, sees_all: Consumer, partitions: usize) -> Result<Arc<Self>> {
        let probe = Arc::new(Self { consumer, partitions: partitions.into(), watched: Mutex::default() });
        let weak = Arc::downgrade(&probe);
        let ask = move || {
            let mut is_in_touch = true;
            while let Some(probe) = Weak::upgrade(&weak) {
                let outcome = probe.ask(&sees_all);
                if std::mem::replace(&mut is_in_touch, outcome.is_ok()) {
                    outcome.unwrap_or_else(|error| tracing::warn!(target: "kafka", "{error}"));
                }
                [&probe.consumer, &sees_all].into_iter().for_each(Consumer::serve_events);
                std::thread::sleep(PAUSE);
            }
        };
        std::thread::Builder::new()
            .name("kafka probe".into())
            .spawn(ask)
            .map_err(|it| Error::Start(it.to_string()))?;
        Ok(probe)
    }

    pub fn watch(&self, partition: usize, next: i64) -> Arc<Mutex<Standing>> {
        let (ends_ahead, read_up_to) = (VecDeque::new(), EventTime::MIN);
        let standing = Standing {
            next,
            has_met_end: false,
            last_seen: (-1, -1),
            confirmed: None,
            ends_ahead,
            read_up_to,
        };
        Arc::clone(self.watched.lock().entry(partition).or_insert(Arc::new(Mutex::new(standing))))
    }

    fn ask(&self, sees_all: &Consumer) -> Result<()> {
        let (watched, asked) = (self.watched.lock().clone(), EventTime::now());
        self.partitions.fetch_max(sees_all.partitions(PATIENCE)?, Ordering::Relaxed);
        let numbers = Vec::from_iter(watched.keys().copied());
        let ends =
            sees_all.ends(&numbers, PATIENCE)?.into_iter().zip(self.consumer.ends(&numbers, PATIENCE)?);
        watched
            .values()
            .zip(ends)
            .for_each(|(standing, (end, stable_end))| standing.lock().hear(asked, end, stable_end));
        Ok(())
    }
}
