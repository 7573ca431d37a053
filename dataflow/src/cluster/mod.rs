//! Connects the processes of a cluster, for timely to talk over.
//!
//! Each process dials those before it. The two ends of a link run a Noise handshake that only holders
//! of the secret can finish, and then compare their jobs. Only after that does timely get the link.

mod frames;
mod handshake;
mod link;
mod mesh;

use std::net::TcpListener;
use std::time::Duration;

pub(crate) use link::{Link, LinkStream};
pub(crate) use mesh::Mesh;

/// The processes that run a pipeline together. Process 0 commits the checkpoints, and has the sinks.
#[non_exhaustive]
pub struct Cluster {
    /// The `HOST:PORT` of each process, this one included.
    pub peers: Vec<String>,
    /// Which of them this is.
    pub process: usize,
    /// What each must prove that it holds.
    pub secret: Vec<u8>,
    /// Where this one listens. By default, on its own address.
    pub listener: Option<TcpListener>,
    /// How long to wait for the others at the start; `None` for as long as it takes.
    pub patience: Option<Duration>,
    /// A peer that sends nothing for this long, not even a heartbeat, is lost.
    pub silence: Duration,
}

impl Cluster {
    /// Process number `process` of `peers`.
    pub fn new(peers: Vec<String>, process: usize, secret: Vec<u8>) -> Self {
        let (patience, silence) = (Some(Duration::from_secs(45)), Duration::from_secs(10));
        Self { peers, process, secret, listener: None, patience, silence }
    }

    /// A new random secret.
    pub fn random_secret() -> crate::Result<String> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|cause| crate::Error::Start(cause.to_string()))?;
        Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
    }

    fn name_of(&self, process: usize) -> String {
        format!("process {process} at {}", self.peers[process])
    }
}

/// Which process of how many this is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    pub process: usize,
    pub processes: usize,
}
