//! Links this process to every other.

use std::collections::BTreeMap;
use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::frames::Frames;
use super::handshake::{Hello, Refusal, shake};
use super::{Cluster, Link, Seat};
use crate::runtime::Failure;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(2);
const LONGEST_REDIAL: Duration = Duration::from_millis(500);
/// How long a process that cannot join stays, so that the others see why for themselves.
const LINGER: Duration = Duration::from_secs(1);
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
/// How many callers may be in a handshake at once.
const HANDSHAKE_LIMIT: usize = 256;

/// A link to each other process.
pub(crate) struct Mesh {
    pub seat: Seat,
    pub links: Vec<Option<Arc<Link>>>,
    /// The fewest workers that any process asked for.
    pub workers: usize,
    /// What the others call this process.
    pub name: String,
}

/// The outcome of one connection, beside the process that was dialled or the address that called.
type Attempt = (Result<usize, String>, Result<(Frames, Hello), Refusal>);

/// What the threads that dial and answer share. They end when it has no other owner.
struct Caller {
    secret: Vec<u8>,
    hello: Hello,
    attempts: Sender<Attempt>,
    is_wanted: AtomicBool,
    handshakes: AtomicUsize,
}

impl Mesh {
    pub fn join(
        mut cluster: Cluster,
        (workers, job): (usize, BTreeMap<String, String>),
        stop: &AtomicBool,
        notify: &dyn Fn(&str),
        failure: &Failure,
    ) -> Result<Self> {
        let (seat, started) =
            (Seat { process: cluster.process, processes: cluster.peers.len() }, Instant::now());
        let own = cluster.peers.get(seat.process).ok_or_else(|| {
            Error::Plan(format!(
                "there is no process {} among {} peers; they count from 0",
                seat.process, seat.processes
            ))
        })?;
        let listener = cluster.listener.take().map_or_else(|| listen(own), Ok);
        let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener =
            listener.map_err(|cause| Error::Cluster(format!("cannot listen on {own}: {cause}")))?;

        let (attempts, outcomes) = crossbeam_channel::unbounded();
        let (secret, hello) = (cluster.secret.clone(), Hello { process: seat.process, workers, job });
        let caller =
            Arc::new(Caller { secret, hello, attempts, is_wanted: true.into(), handshakes: 0.into() });
        for (process, address) in cluster.peers.iter().cloned().enumerate().take(seat.process) {
            let caller = Arc::clone(&caller);
            thread::spawn(move || caller.dial(process, &address));
        }

        let mut mesh =
            Self { seat, links: vec![None; seat.processes], workers, name: cluster.name_of(seat.process) };
        let (mut troubles, mut asked) = (BTreeMap::new(), BTreeMap::new());
        let mut fatal: Option<(String, Instant)> = None;
        let outcome = loop {
            let missing: Vec<_> =
                (0..seat.processes).filter(|at| *at != seat.process && mesh.links[*at].is_none()).collect();
            if let Some((trouble, _)) = fatal.take_if(|(_, since)| since.elapsed() > LINGER) {
                break Err(Error::Cluster(trouble));
            } else if missing.is_empty() && fatal.is_none() {
                break Ok(());
            } else if fatal.is_none() && stop.load(Ordering::Relaxed) {
                break Err(Error::Cluster(format!(
                    "stopped while waiting for {}",
                    cluster.name_of(missing[0])
                )));
            } else if let Some(patience) =
                cluster.patience.filter(|patience| fatal.is_none() && started.elapsed() > *patience)
            {
                break Err(gave_up(&cluster, &missing, patience, &troubles));
            }
            while let Ok((socket, address)) = listener.accept() {
                caller.answer(socket, address.ip().to_string());
            }
            let Ok((other, attempt)) = outcomes.recv_timeout(POLL) else { continue };
            let trouble = match attempt {
                Ok((frames, hello)) => match difference(&caller.hello, &hello, other.as_ref().ok(), &cluster)
                {
                    None => {
                        let link =
                            Link::start(frames, cluster.name_of(hello.process), cluster.silence, failure);
                        mesh.links[hello.process] = link.ok();
                        asked.insert(hello.process, hello.workers);
                        continue;
                    }
                    Some(difference) => difference,
                },
                Err(Refusal::WrongSecret) => match &other {
                    Ok(process) => format!("{} has another secret", cluster.name_of(*process)),
                    // A stranger must not be able to end the wait.
                    Err(address) => {
                        let trouble = format!("a process at {address} called with another secret");
                        let is_new = troubles.insert(None, trouble.clone()).as_ref() != Some(&trouble);
                        if is_new && cluster.patience.is_none() {
                            notify(&trouble);
                        }
                        continue;
                    }
                },
                Err(Refusal::Broken(cause)) => {
                    troubles.extend(other.ok().map(|process| (Some(process), cause.to_string())));
                    continue;
                }
            };
            // A process that is waiting for a lost peer outlasts one that comes back wrong.
            match cluster.patience {
                Some(_) => drop(fatal.get_or_insert((trouble, Instant::now()))),
                None if troubles.insert(None, trouble.clone()).as_ref() != Some(&trouble) => notify(&trouble),
                None => {}
            }
        };
        caller.is_wanted.store(false, Ordering::Relaxed);
        mesh.workers = asked.into_values().fold(workers, Ord::min);
        outcome.map(|()| mesh)
    }

    /// Ends the links. Peers are told of an error, unless it is one that they will recover from.
    pub fn leave(&self, error: Option<&Error>) {
        let why = match error {
            None | Some(Error::PeerLost { .. } | Error::Stopped(_)) => None,
            Some(Error::Cluster(passed_on)) => Some(passed_on.clone()),
            Some(error) => Some(format!("{} failed: {error}", self.name)),
        };
        why.iter().for_each(|why| self.links.iter().flatten().for_each(|link| link.report(why)));
        self.links.iter().flatten().for_each(|link| link.close(why.is_some()));
    }
}

/// Behind NAT or a service's name, the address is not one of this machine's; then any is listened on.
fn listen(address: &str) -> io::Result<TcpListener> {
    TcpListener::bind(address).or_else(|cause| match address.to_socket_addrs()?.next() {
        Some(own) if cause.kind() == io::ErrorKind::AddrNotAvailable => {
            TcpListener::bind((if own.is_ipv4() { "0.0.0.0" } else { "::" }, own.port()))
        }
        _ => Err(cause),
    })
}

impl Caller {
    fn dial(&self, process: usize, address: &str) {
        let mut pause = POLL;
        while self.is_wanted.load(Ordering::Relaxed) {
            let connect = |last: io::Result<_>, address| {
                last.or_else(|_| TcpStream::connect_timeout(&address, DIAL_PATIENCE))
            };
            let socket = address
                .to_socket_addrs()
                .and_then(|all| all.fold(Err(io::ErrorKind::NotFound.into()), connect));
            let attempt = socket
                .map_err(Refusal::from)
                .and_then(|socket| shake(socket, &self.secret, true, &self.hello));
            let is_linked = attempt
                .as_ref()
                .is_ok_and(|(_, other)| (other.process, &other.job) == (process, &self.hello.job));
            if self.attempts.send((Ok(process), attempt)).is_err() || is_linked {
                return;
            }
            thread::sleep(pause);
            pause = LONGEST_REDIAL.min(pause * 2);
        }
    }

    fn answer(self: &Arc<Self>, socket: TcpStream, address: String) {
        if self.handshakes.load(Ordering::Relaxed) < HANDSHAKE_LIMIT {
            self.handshakes.fetch_add(1, Ordering::Relaxed);
            let caller = Arc::clone(self);
            thread::spawn(move || {
                let attempt = shake(socket, &caller.secret, false, &caller.hello);
                caller.handshakes.fetch_sub(1, Ordering::Relaxed);
                caller.attempts.send((Err(address), attempt)).ok();
            });
        }
    }
}

/// Why two processes cannot work together, if they cannot.
fn difference(own: &Hello, other: &Hello, dialled: Option<&usize>, cluster: &Cluster) -> Option<String> {
    let known = dialled.copied().or(Some(other.process)).filter(|process| *process < cluster.peers.len());
    let name = known.map_or_else(|| format!("process {}", other.process), |process| cluster.name_of(process));
    let shown = |hello: &Hello, setting| hello.job.get(setting).cloned().unwrap_or("absent".into());
    if let Some(setting) =
        own.job.keys().chain(other.job.keys()).find(|key| own.job.get(*key) != other.job.get(*key))
    {
        let (there, here) = (shown(other, setting), shown(own, setting));
        return Some(format!("{name} runs another job: {setting} is {there} there, and {here} here"));
    }
    let is_in_place =
        dialled.map_or(other.process > own.process && known.is_some(), |process| *process == other.process);
    (!is_in_place)
        .then(|| format!("{name} says that it is process {}; give each its own number", other.process))
}

fn gave_up(
    cluster: &Cluster,
    missing: &[usize],
    patience: Duration,
    troubles: &BTreeMap<Option<usize>, String>,
) -> Error {
    let describe = |process: &usize| {
        let trouble = troubles.get(&Some(*process)).or(troubles.get(&None));
        format!("{} ({})", cluster.name_of(*process), trouble.map_or("it has not called", String::as_str))
    };
    let missing: Vec<_> = missing.iter().map(describe).collect();
    Error::Cluster(format!("gave up after {patience:?} on {}", missing.join(" and ")))
}
