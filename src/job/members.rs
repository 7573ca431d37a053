//! `--processes`: a cluster on one machine, whose first process starts the others.
//!
//! Each member listens on a port that the system picks, and prints it. It then reads all addresses
//! and a new secret from its standard input, and ends when that does, so none outlives the first.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use crate::{Cluster, Error, Result};

const NUMBER: &str = "TIDEWHEEL_MEMBER";
const ANNOUNCEMENT: &str = "tidewheel member at ";

/// This process's number, if another has started it.
pub(super) fn own_number() -> Option<usize> {
    std::env::var(NUMBER).ok()?.parse().ok()
}

/// Whether this process is one that `--processes` has started.
pub fn is_member() -> bool {
    own_number().is_some()
}

/// The processes that this one has started. They end with it.
pub(super) struct Members(Vec<Child>);

impl Members {
    /// Starts the other processes, or joins the one that has started this.
    pub fn gather(program: &Path, processes: usize, state: Option<&str>) -> Result<(Option<Self>, Cluster)> {
        let secret = Cluster::random_secret()?;
        let gather = || -> io::Result<_> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let own = listener.local_addr()?.to_string();
            let (members, (peers, secret)) = match own_number() {
                Some(_) => (None, join(&own)?),
                None => Self::start((program, state), processes, own, secret)
                    .map(|(members, terms)| (Some(members), terms))?,
            };
            let mut cluster = Cluster::new(peers, own_number().unwrap_or(0), secret.into_bytes());
            cluster.listener = Some(listener);
            Ok((members, cluster))
        };
        gather().map_err(|cause| Error::Cluster(format!("cannot start {processes} processes: {cause}")))
    }

    fn start(
        (program, state): (&Path, Option<&str>),
        processes: usize,
        own: String,
        secret: String,
    ) -> io::Result<(Self, Terms)> {
        let (mut members, mut peers) = (Self(Vec::new()), vec![own]);
        for number in 1..processes {
            let mut command = Command::new(program);
            command.args(std::env::args_os().skip(1)).env(NUMBER, number.to_string());
            // It may be one that this process has chosen.
            command.envs(state.map(|state| ("TIDEWHEEL_STATE", state)));
            members.0.push(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        }
        for member in &mut members.0 {
            let mut output = BufReader::new(member.stdout.take().expect("it is piped"));
            let address = (&mut output)
                .lines()
                .map_while(io::Result::ok)
                .find_map(|line| line.split_once(ANNOUNCEMENT).map(|(_, address)| address.to_owned()));
            peers.push(address.ok_or(io::Error::other("one ended at once"))?);
            // The first process prints whatever the program does.
            thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        }
        let terms = (peers, secret);
        let line = serde_json::to_string(&terms)?;
        members
            .0
            .iter_mut()
            .flat_map(|member| &mut member.stdin)
            .try_for_each(|input| writeln!(input, "{line}"))?;
        Ok((members, terms))
    }
}

/// The addresses, and the secret.
type Terms = (Vec<String>, String);

fn join(own: &str) -> io::Result<Terms> {
    writeln!(io::stdout(), "{ANNOUNCEMENT}{own}")?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        std::process::exit(1)
    });
    Ok(serde_json::from_str(&line)?)
}

/// By now each has done its work, or the run has failed.
impl Drop for Members {
    fn drop(&mut self) {
        for member in &mut self.0 {
            member.kill().and_then(|()| member.wait()).ok();
        }
    }
}
