//! A connection between two processes, with heartbeats.
//!
//! Timely answers any error on a connection with panics in several threads. So it never sees one:
//! once the run has failed, writes vanish, and the reading thread ends quietly after the workers have.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use timely::communication::allocator::zero_copy::stream::Stream;

use super::frames::{FrameReader, FrameWriter, Frames, Kind};
use crate::runtime::Failure;
use crate::{Error, Result};

/// How many heartbeats are sent in the time after which a silent peer is lost.
const BEATS: u32 = 8;
/// So that a frozen peer shows long before it counts as lost.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a failing process waits for a peer to hear why.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    peer: String,
    socket: TcpStream,
    silence: Duration,
    writer: Mutex<FrameWriter>,
    reader: Mutex<FrameReader>,
    failure: Failure,
    stage: Mutex<Stage>,
    changed: Condvar,
}

#[derive(Default)]
struct Stage {
    has_sent_all: bool,
    has_read_all: bool,
    is_over: bool,
}

impl Link {
    pub(super) fn start(
        frames: Frames,
        peer: String,
        silence: Duration,
        failure: &Failure,
    ) -> io::Result<Arc<Self>> {
        let Frames { socket, reader, writer } = frames;
        socket.set_read_timeout(Some(silence))?;
        let (reader, writer, failure) = (Mutex::new(reader), Mutex::new(writer), failure.clone());
        let link = Arc::new(Self {
            peer,
            socket,
            silence,
            writer,
            reader,
            failure,
            stage: Mutex::default(),
            changed: Condvar::new(),
        });
        let beating = Arc::downgrade(&link);
        thread::Builder::new().name("heartbeat".into()).spawn(move || {
            // Whoever reads the link reports that it is broken.
            while beating.upgrade().is_some_and(|link| link.writer.lock().send(Kind::Heartbeat, &[]).is_ok())
            {
                thread::sleep(MAX_HEARTBEAT_INTERVAL.min(silence / BEATS));
            }
        })?;
        Ok(link)
    }

    /// The peer's name, and when it last sent a frame. Call it before timely has the link.
    pub fn watch_peer(&self) -> (String, Arc<Mutex<Instant>>) {
        (self.peer.clone(), Arc::clone(&self.reader.lock().last_received))
    }

    /// Sends a message, before timely has the link.
    pub fn tell(&self, message: &[u8]) -> Result<()> {
        self.writer.lock().send_whole(Kind::Message, message).map_err(|cause| self.lost(&cause))
    }

    /// Waits for a message, before timely has the link.
    pub fn listen(&self) -> Result<Vec<u8>> {
        let mut message = Vec::new();
        let kind = self.reader.lock().receive_whole(&mut message);
        match kind.map_err(|cause| self.lost(&cause))? {
            Kind::Failed => Err(failed(&message)),
            _ => Ok(message),
        }
    }

    fn lost(&self, cause: &io::Error) -> Error {
        let cause = match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                format!("nothing came from it for {:?}", self.silence)
            }
            ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => cause.to_string(),
        };
        Error::PeerLost { peer: self.peer.clone(), cause }
    }

    fn note(&self, change: impl FnOnce(&mut Stage)) {
        change(&mut self.stage.lock());
        self.changed.notify_all();
    }

    /// Tells the peer why this process fails.
    pub fn report(&self, why: &str) {
        self.socket.set_write_timeout(Some(FAREWELL)).ok();
        if let Some(mut writer) = self.writer.try_lock_for(FAREWELL) {
            writer.send_whole(Kind::Failed, why.as_bytes()).ok();
            writer.close();
        }
    }

    /// Ends the link, once the workers have ended and the peer has all that it needs of this one.
    pub fn close(&self, has_reported: bool) {
        let (mut stage, deadline) =
            (self.stage.lock(), Instant::now() + if has_reported { FAREWELL } else { self.silence });
        // Closing with bytes unread would reset the connection, and could take the last ones sent along.
        while (has_reported || !self.failure.has_happened())
            && !(stage.has_read_all && (has_reported || stage.has_sent_all))
        {
            if self.changed.wait_until(&mut stage, deadline).timed_out() {
                break;
            }
        }
        stage.is_over = true;
        self.changed.notify_all();
        self.socket.shutdown(Shutdown::Both).ok();
    }

    fn read_data(&self, buffer: &mut [u8]) -> Result<usize> {
        let mut reader = self.reader.lock();
        match reader.next_kind().map_err(|cause| self.lost(&cause))? {
            Kind::Failed => {
                let mut why = Vec::new();
                reader.receive_whole(&mut why).map_err(|cause| self.lost(&cause))?;
                Err(failed(&why))
            }
            Kind::Closed => Ok(0),
            _ => reader.read_payload(buffer).map_err(|cause| self.lost(&cause)),
        }
    }
}

fn failed(why: &[u8]) -> Error {
    Error::Cluster(String::from_utf8_lossy(why).into())
}

/// A link, as timely sees it.
pub(crate) struct LinkStream(pub Arc<Link>);

impl Read for LinkStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let link = &self.0;
        let error = match link.read_data(buffer) {
            Ok(count) if count > 0 => return Ok(count),
            Ok(_) => {
                link.note(|stage| stage.has_read_all = true);
                return Ok(0);
            }
            Err(error) => error,
        };
        link.failure.set(error);
        // This also frees a writer that waits for a frozen peer.
        link.socket.shutdown(Shutdown::Both).ok();
        link.note(|stage| stage.has_read_all = true);
        link.changed.wait_while(&mut link.stage.lock(), |stage| !stage.is_over);
        std::panic::resume_unwind(Box::new(()))
    }
}

impl Write for LinkStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.0.failure.has_happened() {
            // The reader reports a broken link, and may first learn why the peer left.
            self.0.writer.lock().send_data(bytes).ok();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for LinkStream {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(Arc::clone(&self.0)))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        if !self.0.failure.has_happened() {
            let mut writer = self.0.writer.lock();
            writer.send(Kind::Closed, &[]).ok();
            writer.close();
        }
        self.0.note(|stage| stage.has_sent_all = true);
        Ok(())
    }
}
