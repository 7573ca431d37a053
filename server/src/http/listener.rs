//! Accepts connections, within limits on their number and on how slow they may be.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode};
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use super::head_timeout::{HeadTimeout, Phase};
use super::problem::{PROBLEM, Problem};

/// How long a client may take to send a request's head, or to read any of an answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(15);
/// How many connections beyond the limit may wait to show that they are probes, and for how long.
const MAX_EXCESS_CONNECTIONS: usize = 128;
const EXCESS_HEAD_TIMEOUT: Duration = Duration::from_secs(1);
/// Also the limit on a request's head.
const BUFFER_BYTES: usize = 64 << 10;
/// One address may have this part of all connections.
const ADDRESS_SHARE: usize = 10;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// What counts as one client: an IPv4 address, or an IPv6 network, since a host can pick any address in that.
pub fn client_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// How many connections are open: in all under `None`, and from each client that has a limit.
type Open = Arc<Mutex<HashMap<Option<IpAddr>, usize>>>;

struct Seat(Open, Option<IpAddr>);

impl Seat {
    fn take(open: &Open, client: Option<IpAddr>, limit: usize) -> Option<Self> {
        let mut counts = open.lock();
        let count = counts.entry(client).or_default();
        (*count < limit.max(1)).then(|| {
            *count += 1;
            Self(Arc::clone(open), client)
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        if *counts.entry(self.1).and_modify(|count| *count -= 1).or_default() == 0 {
            counts.remove(&self.1);
        }
    }
}

/// What the connections of one port may use up.
pub struct ConnectionLimits {
    pub max_count: usize,
    pub keep_alive: Duration,
    pub trusted_proxies: Vec<IpNet>,
}

pub async fn accept(listener: TcpListener, router: Router, limits: ConnectionLimits) {
    let (open, mut excess_tasks) = (Open::default(), VecDeque::<AbortHandle>::new());
    loop {
        let (socket, address) = match listener.accept().await {
            Ok((socket, address)) => (socket, address.ip().to_canonical()),
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let is_proxy =
            address.is_loopback() || limits.trusted_proxies.iter().any(|network| network.contains(&address));
        let (limit, router) = (limits.max_count, router.clone());
        let share = if is_proxy { limit } else { limit / ADDRESS_SHARE };
        match Seat::take(&open, None, limit).zip(Seat::take(&open, Some(client_of(address)), share)) {
            Some(seats) => {
                let connection = serve_connection(socket, address, router, Some(limits.keep_alive));
                tokio::spawn(async move { (connection.await, seats).0 });
            }
            None => {
                // The oldest gives way, so that idle connections cannot keep a probe out.
                excess_tasks.retain(|task| !task.is_finished());
                if excess_tasks.len() == MAX_EXCESS_CONNECTIONS {
                    excess_tasks.pop_front().inspect(AbortHandle::abort);
                }
                excess_tasks
                    .push_back(tokio::spawn(serve_excess_connection(socket, address, router)).abort_handle());
            }
        }
    }
}

/// Without `keep_alive`, it answers one request.
async fn serve_connection(socket: TcpStream, address: IpAddr, router: Router, keep_alive: Option<Duration>) {
    socket.set_nodelay(true).ok();
    // Writes succeed until the send buffer is full, long after the client's receive window has closed.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(CLIENT_TIMEOUT)).ok();
    let (reader, writer) = socket.into_split();
    let ((reader, phase), mut writer) =
        (HeadTimeout::new(reader, CLIENT_TIMEOUT), TimeoutWriter::new(writer));
    writer.set_timeout(Some(CLIENT_TIMEOUT));
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(Peer(address));
        *phase.lock() = Phase::Request;
        let phase = Arc::clone(&phase);
        router.call(request).inspect(move |_| *phase.lock() = Phase::Idle)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).max_buf_size(BUFFER_BYTES);
    builder.keep_alive(keep_alive.is_some()).header_read_timeout(keep_alive);
    // A client that breaks off is nothing to report.
    builder.serve_connection(TokioIo::new(Box::pin(tokio::io::join(reader, writer))), service).await.ok();
}

/// Beyond the limit, only probes and metrics are answered. A busy process would otherwise be taken for a dead one.
async fn serve_excess_connection(socket: TcpStream, address: IpAddr, router: Router) {
    let is_probe = timeout(EXCESS_HEAD_TIMEOUT, async {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = socket.peek(&mut buffer).await {
            match buffer[..length].splitn(3, |byte| *byte == b' ').collect::<Vec<_>>()[..] {
                [b"GET" | b"HEAD", b"/healthz" | b"/readyz" | b"/metrics", rest]
                    if rest.ends_with(b"\r\n\r\n") =>
                {
                    return true;
                }
                [b"GET" | b"HEAD", b"/healthz" | b"/readyz" | b"/metrics", _] | [_] | [_, _] => {}
                _ => break,
            }
            tokio::time::sleep(EXCESS_HEAD_TIMEOUT / 50).await;
        }
        false
    });
    match is_probe.await {
        Ok(true) => serve_connection(socket, address, router, None).await,
        _ => turn_away(socket),
    }
}

/// Answers without waiting for anything, so that those who are turned away take up nothing.
fn turn_away(socket: TcpStream) {
    use std::io::{Read, Write};

    let (status, Ok(mut socket)) = (StatusCode::TOO_MANY_REQUESTS, socket.into_std()) else { return };
    let body = Problem::new(status, "too many connections are open").to_json();
    let head = format!("HTTP/1.1 {status}\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: {PROBLEM}");
    // Closing with a request unread would reset the connection.
    std::io::copy(&mut Read::take(&socket, BUFFER_BYTES as u64), &mut std::io::sink()).ok();
    socket.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).ok();
}
