//! Cuts a connection into frames, and encrypts them.
//!
//! A frame is a 32-bit length, then its kind and its payload, which are encrypted together. The two
//! directions share no lock, since each counts its own nonces.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use snow::StatelessTransportState;

/// Noise's limit, less its tag and the kind.
const ENCRYPTED_PAYLOAD: usize = 65_535 - 16 - 1;
const PLAIN_PAYLOAD: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Heartbeat,
    /// Timely's bytes.
    Data,
    /// Timely has sent all.
    Closed,
    /// A part of a message, which an empty frame ends.
    Message,
    /// The same, for why the process fails.
    Failed,
}

pub(super) struct Frames {
    pub socket: TcpStream,
    pub reader: FrameReader,
    pub writer: FrameWriter,
}

struct Cipher {
    noise: Arc<StatelessTransportState>,
    nonce: u64,
    plain: Vec<u8>,
    sealed: Vec<u8>,
}

impl Frames {
    pub fn new(socket: TcpStream, noise: StatelessTransportState) -> io::Result<Self> {
        let noise = Arc::new(noise);
        let cipher =
            || Some(Cipher { noise: Arc::clone(&noise), nonce: 0, plain: Vec::new(), sealed: Vec::new() });
        let reader = FrameReader {
            socket: BufReader::new(socket.try_clone()?),
            cipher: cipher(),
            frame: None,
            last_received: Arc::new(Instant::now().into()),
        };
        Ok(Self {
            reader,
            writer: FrameWriter { socket: Some(socket.try_clone()?), cipher: cipher() },
            socket,
        })
    }

    pub fn is_on_loopback(&self) -> io::Result<bool> {
        Ok([self.socket.local_addr()?, self.socket.peer_addr()?]
            .iter()
            .all(|end| end.ip().to_canonical().is_loopback()))
    }

    pub fn stop_encrypting(&mut self) {
        (self.reader.cipher, self.writer.cipher) = (None, None);
    }
}

pub(super) struct FrameWriter {
    socket: Option<TcpStream>,
    cipher: Option<Cipher>,
}

impl FrameWriter {
    pub fn send(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let (socket, kind) = (self.socket.as_mut().ok_or(io::ErrorKind::NotConnected)?, [kind as u8]);
        let body = match &mut self.cipher {
            None => [&kind[..], payload],
            Some(Cipher { noise, nonce, plain, sealed }) => {
                plain.clear();
                plain.extend(kind.iter().chain(payload));
                sealed.resize(plain.len() + 16, 0);
                noise.write_message(*nonce, plain, sealed).map_err(io::Error::other)?;
                *nonce += 1;
                [&[][..], sealed]
            }
        };
        let length = ((body[0].len() + body[1].len()) as u32).to_le_bytes();
        let mut parts = &mut [IoSlice::new(&length), IoSlice::new(body[0]), IoSlice::new(body[1])][..];
        while !parts.is_empty() {
            match socket.write_vectored(parts) {
                Ok(count) => IoSlice::advance_slices(&mut parts, count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn send_data(&mut self, bytes: &[u8]) -> io::Result<()> {
        let most = if self.cipher.is_some() { ENCRYPTED_PAYLOAD } else { PLAIN_PAYLOAD };
        bytes.chunks(most).try_for_each(|payload| self.send(Kind::Data, payload))
    }

    pub fn send_whole(&mut self, kind: Kind, message: &[u8]) -> io::Result<()> {
        message.chunks(ENCRYPTED_PAYLOAD).chain([&[][..]]).try_for_each(|payload| self.send(kind, payload))
    }

    /// Nothing more is sent, not even a heartbeat.
    pub fn close(&mut self) {
        self.socket = None;
    }
}

pub(super) struct FrameReader {
    /// When the last frame began to arrive.
    pub last_received: Arc<Mutex<Instant>>,
    socket: BufReader<TcpStream>,
    cipher: Option<Cipher>,
    /// The kind of the frame that is being read, and how much of its payload is left.
    frame: Option<(Kind, usize)>,
}

impl FrameReader {
    /// The kind of the frame that is being read, or of the next that is not a heartbeat.
    pub fn next_kind(&mut self) -> io::Result<Kind> {
        loop {
            match self.frame {
                Some((Kind::Heartbeat, _)) | None => self.frame = Some(self.open_frame()?),
                Some((kind, _)) => return Ok(kind),
            }
        }
    }

    fn open_frame(&mut self) -> io::Result<(Kind, usize)> {
        let (garbled, mut length, mut kind) = (|| io::Error::other("what it sent was garbled"), [0; 4], [0]);
        self.socket.read_exact(&mut length)?;
        *self.last_received.lock() = Instant::now();
        let mut length = u32::from_le_bytes(length) as usize;
        if let Some(Cipher { noise, nonce, plain, sealed }) = &mut self.cipher {
            sealed.resize(Some(length).filter(|length| *length <= 65_535).ok_or_else(garbled)?, 0);
            plain.resize(length, 0);
            self.socket.read_exact(sealed)?;
            length = noise.read_message(*nonce, sealed, plain).map_err(|_| garbled())?;
            plain.truncate(length);
            (*nonce, kind) = (*nonce + 1, [*plain.first().ok_or_else(garbled)?]);
        } else {
            self.socket.read_exact(&mut kind)?;
        }
        let kinds = [Kind::Heartbeat, Kind::Data, Kind::Closed, Kind::Message, Kind::Failed];
        kinds.get(usize::from(kind[0])).copied().zip(length.checked_sub(1)).ok_or_else(garbled)
    }

    /// Reads on in the frame's payload.
    pub fn read_payload(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((kind, left)) = self.frame.take() else { return Ok(0) };
        let count = left.min(buffer.len());
        match &self.cipher {
            Some(Cipher { plain, .. }) => {
                buffer[..count].copy_from_slice(&plain[plain.len() - left..][..count])
            }
            None => self.socket.read_exact(&mut buffer[..count])?,
        }
        self.frame = (left > count).then_some((kind, left - count));
        Ok(count)
    }

    /// Reads what [`FrameWriter::send_whole`] sent.
    pub fn receive_whole(&mut self, message: &mut Vec<u8>) -> io::Result<Kind> {
        let mut buffer = vec![0; ENCRYPTED_PAYLOAD];
        loop {
            let kind = self.next_kind()?;
            match self.read_payload(&mut buffer)? {
                0 => return Ok(kind),
                count => message.extend(&buffer[..count]),
            }
        }
    }
}
