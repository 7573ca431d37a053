//! How a service is set up.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use tidewheel_connectors::files::Reading;
#[cfg(feature = "kafka")]
use tidewheel_connectors::kafka::{Kafka, Start};
use tidewheel_connectors::log::Retention;
use tidewheel_dataflow::{EventTime, LatenessSchedule, Span, Tick, Timing};
use tidewheel_leaderboard::{Algorithm, Field, ScopeLimits, Settings};

use crate::StateLocations;

/// All that a [`Service`](crate::Service) is told.
pub struct Options {
    /// What to count.
    pub settings: Settings,
    /// How many scopes may have boards, and which.
    pub scope_limits: ScopeLimits,
    /// How to rank.
    pub algorithm: Algorithm,
    /// How often boards are revised.
    pub refresh: Span,
    /// Where views come from.
    pub input: Input,
    /// Where revisions and rejects also go.
    #[cfg(feature = "kafka")]
    pub topics: Option<crate::Topics>,
    /// Where boards and counts also go.
    #[cfg(feature = "stores")]
    pub stores: tidewheel_leaderboard::stores::Stores,
    /// Without it, nothing is reconciled.
    pub archive: Option<ArchiveOptions>,
    /// Files or archives that a new job counts first.
    pub backfill: Vec<PathBuf>,
    /// What those files do not tell.
    pub reading: Reading,
    /// After how long a quiet partition no longer holds boards back.
    pub idle: Span,
    /// How old a view may be.
    pub horizon: Span,
    /// How long revisions can be read.
    pub keeping: BoardRetention,
    /// The longest time between two checkpoints of a healthy pipeline.
    pub checkpoint_every: Duration,
    /// This process's number, and how many there are.
    pub seat: (usize, usize),
    /// Its threads.
    pub workers: usize,
    /// Its budget of memory.
    pub memory: u64,
    /// Where state beyond that goes.
    pub scratch: Option<PathBuf>,
    /// The bearer token. Without one, only this machine's own pages and programs may write.
    pub token: Option<String>,
    /// A table of titles and categories.
    pub catalog: Option<PathBuf>,
    /// Which videos a heartbeat may count.
    pub heartbeats: HeartbeatPolicy,
    /// What clients may use up.
    pub limits: Limits,
    /// What a rebuild of the state would read.
    pub locations: StateLocations,
    /// Whether to make traffic up.
    pub is_demo: bool,
}

/// Which videos a heartbeat, which needs no token, may count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeartbeatPolicy {
    /// Those in the catalog.
    Catalog,
    /// Any.
    Any,
}

/// How records are archived, and boards healed from them.
#[derive(Clone)]
pub struct ArchiveOptions {
    /// A directory, or `s3://BUCKET/PREFIX`.
    pub location: String,
    /// For how long, if not for good.
    pub keep: Option<Span>,
    /// The wall time between reconciliations. With none, there are only those that are asked for.
    pub reconcile_every: Span,
}

/// Where views come from, and where those that are posted go.
#[derive(Clone)]
pub enum Input {
    /// The embedded log in this folder, which process 0 has.
    Log(PathBuf, Retention),
    /// A topic, where a new job starts in it, and its encoding if that is not JSON.
    #[cfg(feature = "kafka")]
    Topic(Kafka, String, Start, Option<std::sync::Arc<dyn tidewheel_connectors::Encoding>>),
}

impl Input {
    pub(crate) const LOG_NAME: &str = "the embedded log";

    pub(crate) fn brokers(&self) -> Vec<String> {
        match self {
            Self::Log(..) => Vec::new(),
            #[cfg(feature = "kafka")]
            Self::Topic(kafka, ..) => kafka.brokers().map(String::from).collect(),
        }
    }

    /// Whether a job without a checkpoint may yet start after what is there now.
    pub(crate) fn may_start_later(&self) -> bool {
        match self {
            Self::Log(..) => false,
            #[cfg(feature = "kafka")]
            Self::Topic(_, _, start, _) => *start != Start::Earliest,
        }
    }
}

/// What a job must keep to.
impl std::fmt::Display for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Log(..) => f.write_str(Self::LOG_NAME),
            #[cfg(feature = "kafka")]
            Self::Topic(_, topic, ..) => write!(f, "the topic {topic}"),
        }
    }
}

/// How long revisions can be read, in event time.
#[derive(Clone, Copy)]
pub struct BoardRetention {
    /// After the next one of their board.
    pub revisions: Span,
    /// After their window has closed, unless their series steps by a day or more.
    pub boards: Span,
}

/// What clients may use up.
pub struct Limits {
    /// The bytes of one request's body.
    pub body: usize,
    /// Open connections. Streams may take half of them, and one address a tenth.
    pub connections: usize,
    /// How long a connection may be idle between requests.
    pub keep_alive: Duration,
    /// Heartbeats a second from one session.
    pub session_rate: NonZeroU32,
    /// Heartbeats a second from one address.
    pub address_rate: NonZeroU32,
    /// The peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
}

impl Limits {
    pub(crate) fn streams(&self) -> usize {
        self.connections.div_ceil(2)
    }
}

impl Options {
    pub(crate) fn timing(&self) -> Timing {
        Timing::new(self.refresh, self.settings.watermarks.lateness)
    }

    /// The column of session ids, if they are masked before they are stored.
    pub(crate) fn masked_column(&self) -> Option<&str> {
        let fields = &self.settings.fields;
        let is_only_session =
            |column: &&str| Field::ALL.iter().filter(|it| fields.column(**it) == Some(column)).count() == 1;
        fields
            .column(Field::SessionId)
            .filter(|_| matches!(self.input, Input::Log(..)))
            .filter(is_only_session)
    }
}

/// Tells which records are certainly not late.
#[derive(Clone)]
pub(crate) struct Deadline {
    timing: Timing,
    out_of_order: Span,
    lateness: LatenessSchedule,
    /// The tick that the input had reached at the start. A raised `out_of_order` does not move it back.
    min_tick: Tick,
}

impl Deadline {
    pub fn new(options: &Options, lateness: LatenessSchedule, min_tick: Tick) -> Self {
        Self {
            timing: options.timing(),
            out_of_order: options.settings.watermarks.out_of_order,
            lateness,
            min_tick,
        }
    }

    /// The earliest such time. No clock passes the time of receipt, so what is on time by that clock is on time.
    pub fn open_from(&self, received: EventTime) -> EventTime {
        self.lateness.open_from(self.timing.tick_after(received - self.out_of_order).max(self.min_tick))
    }
}
