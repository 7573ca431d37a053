//! The flags of `tidewheel serve`.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, ValueEnum};
use ipnet::IpNet;
use tidewheel::Span;
use tidewheel::job::Runtime;

use crate::cli::counting::Counting;

/// What `--demo` has in place of the usual defaults, so that boards move within seconds.
pub const DEMO_DEFAULTS: [(&str, &[&str]); 13] = [
    ("window", &["1m/1s", "10m/1m", "1h/1m", "1d/1h", "30d/1d", "365d/1d"]),
    ("refresh", &["1s"]),
    ("out_of_order", &["200ms"]),
    ("lateness", &["20s"]),
    ("idle", &["1s"]),
    ("min_watch", &["5s"]),
    ("keep_revisions", &["2m"]),
    ("keep_boards", &["10m"]),
    ("reconcile_every", &["10s"]),
    ("reconcile_horizon", &["1h"]),
    ("keep_archive", &["1h"]),
    ("log_retention", &["2m"]),
    ("log_size", &["1GB"]),
];

#[derive(Args)]
pub struct Serve {
    /// Make traffic up, with a temporary state and a refresh of a second
    #[arg(long, env = "TIDEWHEEL_DEMO", value_parser = BoolishValueParser::new())]
    pub demo: bool,

    /// Where to answer HTTP
    #[arg(long, env = "TIDEWHEEL_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    pub listen: String,

    /// The bearer token for /view-events, /metrics and /admin [default: made at the first start]
    #[arg(long, env = "TIDEWHEEL_TOKEN", hide_env_values = true, hide_default_value = true)]
    pub token: Option<String>,

    /// The file that holds it, or is to [default: `token` in the state]
    #[arg(long, env = "TIDEWHEEL_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// A table with videoId, title and an optional category; it is read again when it changes
    #[arg(long, env = "TIDEWHEEL_CATALOG", value_name = "FILE")]
    pub catalog: Option<PathBuf>,

    /// Which videos a heartbeat, which needs no token, may count
    #[arg(long, env = "TIDEWHEEL_HEARTBEATS", value_name = "VIDEOS", default_value = "catalog")]
    pub heartbeats: Heartbeats,

    /// After this, a quiet partition no longer holds boards back
    #[arg(long, env = "TIDEWHEEL_IDLE", value_name = "DURATION", default_value = "10s")]
    pub idle: Span,

    /// How long a revision can be read once it is superseded
    #[arg(long, env = "TIDEWHEEL_KEEP_REVISIONS", value_name = "DURATION", default_value = "1h")]
    pub keep_revisions: Span,

    /// How long a closed board can be read; those of a series that steps by a day or more are kept for good
    #[arg(long, env = "TIDEWHEEL_KEEP_BOARDS", value_name = "DURATION", default_value = "7d")]
    pub keep_boards: Span,

    /// How to write logs to standard error [default: text on a terminal, or else json]
    #[arg(long, env = "TIDEWHEEL_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,

    /// The least severe logs to write: error, warn, info or debug
    #[arg(long, env = "TIDEWHEEL_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,

    /// A TOML file of flags, such as `top = 10`; the environment and the command line override it
    #[arg(long, env = "TIDEWHEEL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Keep every valid record as Parquet here, or at s3://BUCKET/PREFIX [default: `archive` in the state]
    #[arg(long, env = "TIDEWHEEL_ARCHIVE", value_name = "DIR", help_heading = ARCHIVE)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub archive: Option<String>,

    /// Keep no archive, and so never count late records
    #[arg(long, env = "TIDEWHEEL_NO_ARCHIVE", value_parser = BoolishValueParser::new(), help_heading = ARCHIVE)]
    pub no_archive: bool,

    /// How long it keeps records; at least the horizon [default: for good]
    #[arg(long, env = "TIDEWHEEL_KEEP_ARCHIVE", value_name = "DURATION", help_heading = ARCHIVE)]
    pub keep_archive: Option<Span>,

    /// Files or archives that a new job counts before it goes live
    #[arg(long, env = "TIDEWHEEL_BACKFILL", value_name = "FILE", num_args = 1.., help_heading = ARCHIVE)]
    pub backfill: Vec<PathBuf>,

    /// How often to count again what late records have touched; with 0s, only when asked
    #[arg(long, env = "TIDEWHEEL_RECONCILE_EVERY", value_name = "DURATION", default_value = "10m", help_heading = ARCHIVE)]
    pub reconcile_every: Span,

    /// A live record that is older is rejected
    #[arg(long, env = "TIDEWHEEL_RECONCILE_HORIZON", value_name = "DURATION", default_value = "35d", help_heading = ARCHIVE)]
    pub reconcile_horizon: Span,

    /// Its folder [default: `log` in the state]
    #[arg(long, env = "TIDEWHEEL_LOG", value_name = "DIR", help_heading = LOG)]
    pub log: Option<PathBuf>,

    /// How long it keeps records that have been counted
    #[arg(long, env = "TIDEWHEEL_LOG_RETENTION", value_name = "DURATION", default_value = "1d", help_heading = LOG)]
    pub log_retention: Span,

    /// How much it keeps at most; with as much still to count, posts get 429
    #[arg(long, env = "TIDEWHEEL_LOG_SIZE", value_name = "SIZE", default_value = "10GB", help_heading = LOG)]
    #[arg(value_parser = size(ByteSize::mb(1), ByteSize::pb(1)))]
    pub log_size: u64,

    /// The largest body of a request
    #[arg(long, env = "TIDEWHEEL_MAX_BODY", value_name = "SIZE", default_value = "16MiB", help_heading = LIMITS)]
    #[arg(value_parser = size(ByteSize::kb(1), ByteSize::gb(1)))]
    pub max_body: u64,

    /// Open connections; streams may take half, and one address a tenth
    #[arg(long, env = "TIDEWHEEL_MAX_CONNECTIONS", value_name = "N", default_value = "10000", help_heading = LIMITS)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    pub max_connections: u32,

    /// How long a connection may be idle between requests; keep it above your load balancer's idle timeout
    #[arg(long, env = "TIDEWHEEL_KEEP_ALIVE", value_name = "DURATION", default_value = "620s", help_heading = LIMITS)]
    pub keep_alive: Span,

    /// Heartbeats a second from one session, with bursts of ten times as many
    #[arg(long, env = "TIDEWHEEL_SESSION_RATE", value_name = "N", default_value = "2", help_heading = LIMITS)]
    pub session_rate: NonZeroU32,

    /// Heartbeats a second from one client address, likewise
    #[arg(long, env = "TIDEWHEEL_ADDRESS_RATE", value_name = "N", default_value = "100", help_heading = LIMITS)]
    pub address_rate: NonZeroU32,

    /// An address or network whose X-Forwarded-For is believed; repeatable
    #[arg(long, env = "TIDEWHEEL_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',', help_heading = LIMITS)]
    #[arg(value_parser = network)]
    pub trusted_proxy: Vec<IpNet>,

    #[cfg(feature = "kafka")]
    #[command(flatten)]
    pub kafka: super::kafka::KafkaFlags,

    #[command(flatten)]
    pub counting: Counting,

    #[cfg(feature = "stores")]
    #[command(flatten)]
    pub stores: crate::cli::stores::StoreFlags,

    #[command(flatten)]
    pub runtime: Runtime,
}

const ARCHIVE: &str = "The archive and reconciliation";
const LOG: &str = "The embedded log";
const LIMITS: &str = "Limits";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Heartbeats {
    /// Those in --catalog
    Catalog,
    /// Any text that a player sends
    Any,
}

fn size(least: ByteSize, most: ByteSize) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| {
        let size = text.parse::<ByteSize>().ok().filter(|size| (least..=most).contains(size));
        size.map(|size| size.0).ok_or(format!(
            "write a size from {} to {}",
            least.display().si(),
            most.display().si()
        ))
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    (text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)))
        .map_err(|_| "write an address, or a network like 10.0.0.0/8")
}
