//! The flags that say how any pipeline runs, and running it so.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};

use super::launch::{Launch, RESTARTS};
use super::listening::serve_metrics;
use super::members::{self, Members, is_member};
use super::say;
use crate::{Cluster, Deployment, Error, KeyGroup, Monitor, Result, Span};

/// For each worker. Below it, the rows in flight alone would take most of the budget.
const LEAST_MEMORY: u64 = 64_000_000;
const SHORTEST_SECRET: usize = 16;

/// The flags that say how any pipeline runs.
#[derive(Args)]
#[group(id = "tidewheel runtime")]
#[command(about = None, long_about = None, next_help_heading = "Running")]
pub struct Runtime {
    /// Threads in each process [default: its share of the cores, and at most one for each 64MB of --memory]
    #[arg(long, env = "TIDEWHEEL_WORKERS", value_name = "N", value_parser = up_to_key_groups())]
    workers: Option<usize>,

    /// Keep checkpoints in this directory or at s3://BUCKET/PREFIX, and resume from them [default: none, but
    /// ./tidewheel-state for `tidewheel serve`]
    #[arg(long, env = "TIDEWHEEL_STATE", value_name = "DIR", value_parser = NonEmptyStringValueParser::new())]
    state: Option<String>,

    /// The wall time between checkpoints [default: 10s]
    #[arg(long, env = "TIDEWHEEL_CHECKPOINT_EVERY", value_name = "DURATION")]
    checkpoint_every: Option<Span>,

    /// Each process's budget, such as 2GB; state beyond it lives on disk [default: 60% of what it may use]
    #[arg(long, env = "TIDEWHEEL_MEMORY", value_name = "SIZE", value_parser = budget)]
    memory: Option<u64>,

    /// Where state beyond memory goes [default: the state's directory, or the temporary one]
    #[arg(long, env = "TIDEWHEEL_SCRATCH", value_name = "DIR")]
    scratch: Option<PathBuf>,

    /// Start this many processes on this machine
    #[arg(long, env = "TIDEWHEEL_PROCESSES", value_name = "N", default_value = "1", value_parser = up_to_key_groups())]
    processes: usize,

    /// The address of each process of a cluster across machines, in order
    #[arg(long, env = "TIDEWHEEL_PEERS", value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = address)]
    peers: Vec<String>,

    /// Which of the peers this is, from 0
    #[arg(long, env = "TIDEWHEEL_PROCESS", value_name = "I")]
    process: Option<usize>,

    /// A file with the secret that all peers hold
    #[arg(long, env = "TIDEWHEEL_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// A peer that is silent for this long is lost
    #[arg(long, env = "TIDEWHEEL_PEER_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = timeout)]
    peer_timeout: Duration,

    /// How long to wait for the peers at the start; `tidewheel serve --peers` waits for good
    #[arg(long, env = "TIDEWHEEL_START_TIMEOUT", value_name = "DURATION", default_value = "45s", value_parser = timeout)]
    start_timeout: Duration,

    /// Answer GET /metrics for Prometheus at this address
    #[arg(long, env = "TIDEWHEEL_METRICS_LISTEN", value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
}

fn up_to_key_groups() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=KeyGroup::COUNT as u64)
}

fn budget(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>() {
        Ok(ByteSize(bytes)) if bytes >= LEAST_MEMORY => Ok(bytes),
        Ok(_) => Err("the least is 64MB, and a number without a unit is bytes".into()),
        Err(_) => Err("write a size like 500MB, 2GB or 4GiB".into()),
    }
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_whole =
        |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0);
    text.trim()
        .rsplit_once(':')
        .is_some_and(is_whole)
        .then(|| text.trim().into())
        .ok_or("write it as HOST:PORT")
}

fn timeout(text: &str) -> Result<Duration, String> {
    Some(text.parse::<Span>()?.duration())
        .filter(|timeout| !timeout.is_zero())
        .ok_or("it must be longer than 0s".into())
}

fn secret(path: &Path) -> Result<Vec<u8>> {
    let contents =
        std::fs::read(path).map_err(|cause| Error::Read { name: path.display().to_string(), cause })?;
    match contents.trim_ascii() {
        secret if secret.len() >= SHORTEST_SECRET => Ok(secret.into()),
        _ => Err(Error::Plan(format!(
            "the secret in {0} has fewer than {SHORTEST_SECRET} bytes; make one with `openssl rand -hex 32 > {0}`",
            path.display()
        ))),
    }
}

impl Runtime {
    /// How many workers each process runs on.
    pub fn workers(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let affordable = self.memory.map_or(usize::MAX, |bytes| (bytes / LEAST_MEMORY) as usize);
        self.workers.unwrap_or_else(|| (cores() / self.processes).clamp(1, affordable))
    }

    /// Each process's budget of memory, in bytes.
    pub fn memory(&self) -> u64 {
        self.memory.unwrap_or_else(|| Deployment::new(1).memory / self.processes as u64)
    }

    /// Where state beyond that goes, if the flags say.
    pub fn scratch(&self) -> Option<&Path> {
        self.scratch.as_deref()
    }

    /// Whether there are checkpoints.
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// Where the checkpoints are.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Keeps checkpoints there, unless the flags name a place.
    pub fn default_state(&mut self, location: &str) {
        self.state.get_or_insert(location.into());
    }

    /// The wall time between checkpoints.
    pub fn checkpoint_every(&self) -> Duration {
        self.checkpoint_every.map_or(Deployment::CHECKPOINT_EVERY, Span::duration)
    }

    /// This process's number, and how many there are.
    pub fn seat(&self) -> (usize, usize) {
        (self.process.or(members::own_number()).unwrap_or(0), self.peers.len().max(self.processes))
    }

    /// Answers with a monitor's metrics, if the flags ask for that, until the result is dropped.
    pub fn serve_metrics(&self, monitor: &Monitor) -> Result<Option<impl Sized + use<>>> {
        serve_metrics(self.metrics_listen.as_deref(), monitor)
    }

    /// Binds `--metrics-listen`, for a program that answers there itself.
    pub fn listen_for_metrics(&self) -> Result<Option<std::net::TcpListener>> {
        let address = self.metrics_listen.as_deref().filter(|_| !is_member());
        address.map(|address| super::listen("--metrics-listen", address)).transpose()
    }

    /// Fails if the flags do not go together.
    pub fn check(&self) -> Result<()> {
        let given = [!self.peers.is_empty(), self.process.is_some(), self.secret_file.is_some()];
        let mistake = match self.scratch.as_ref().filter(|folder| !folder.is_dir()) {
            _ if self.memory.is_some_and(|bytes| bytes / LEAST_MEMORY < self.workers() as u64) => {
                "each worker needs 64MB of --memory; raise that, or lower --workers".into()
            }
            Some(folder) => format!("--scratch {} is not a directory", folder.display()),
            None if !given.contains(&true) => return Ok(()),
            None if self.processes > 1 => "give either --processes or --peers, not both".into(),
            None if given.contains(&false) => {
                "a cluster needs all of --peers, --process and --secret-file".into()
            }
            None => return Ok(()),
        };
        Err(Error::Plan(mistake))
    }

    /// Starts the other processes on this machine, if there are any. They run this same program, so
    /// call it before any input is read.
    pub fn launch(&self) -> Result<Launch> {
        self.check()?;
        let mut deployment = Deployment::new(self.workers());
        deployment.state = self.state.clone();
        deployment.checkpoint_every = self.checkpoint_every();
        if self.checkpoint_every.is_some() && !self.has_state() && !is_member() {
            say("warning: without --state there are no checkpoints, whatever --checkpoint-every says.");
        }
        deployment.memory = self.memory();
        deployment.scratch = self.scratch.clone();
        deployment.notify = Arc::new(say);
        let program =
            std::env::current_exe().unwrap_or_else(|_| std::env::args_os().next().unwrap_or_default().into());
        let restarts = std::env::var(RESTARTS).ok().and_then(|restarts| restarts.parse().ok());
        let (members, cluster) = match (self.process, &self.secret_file) {
            (Some(process), Some(file)) => {
                (None, Some(Cluster::new(self.peers.clone(), process, secret(file)?)))
            }
            _ if self.processes == 1 => (None, None),
            _ => Members::gather(&program, self.processes, self.state())
                .map(|(members, cluster)| (members, Some(cluster)))?,
        };
        deployment.cluster = cluster.map(|mut cluster| {
            let waits_for_good = restarts.is_some() && !self.peers.is_empty();
            (cluster.silence, cluster.patience) =
                (self.peer_timeout, (!waits_for_good).then_some(self.start_timeout));
            cluster
        });
        Ok(Launch {
            deployment,
            members,
            program,
            restarts: restarts.unwrap_or(0),
            metrics_listen: self.metrics_listen.clone(),
        })
    }
}
