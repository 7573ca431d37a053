//! The two ends of a new connection prove that they hold the secret, and introduce themselves.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use snow::params::HashChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::{Builder, HandshakeState};

use super::frames::{Frames, Kind};

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const GREETING: &[u8] = b"tidewheel cluster 1\n";
/// How long the other end may take over each step.
const PATIENCE: Duration = Duration::from_secs(5);
/// An ephemeral key and a tag.
const MESSAGE_BYTES: usize = 48;

/// What a process says of itself, once the other has proved itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub process: usize,
    pub workers: usize,
    /// All that must be the same in each process.
    pub job: BTreeMap<String, String>,
}

pub(super) enum Refusal {
    WrongSecret,
    Broken(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause)
    }
}

fn noise(secret: &[u8], is_dialler: bool) -> Result<HandshakeState, snow::Error> {
    let (mut hash, mut key) = (DefaultResolver.resolve_hash(&HashChoice::SHA256).expect("built in"), [0; 32]);
    hash.input(secret);
    hash.result(&mut key);
    let builder = Builder::new(PATTERN.parse()?).prologue(GREETING)?.psk(0, &key)?;
    if is_dialler { builder.build_initiator() } else { builder.build_responder() }
}

pub(super) fn shake(
    mut socket: TcpStream,
    secret: &[u8],
    is_dialler: bool,
    hello: &Hello,
) -> Result<(Frames, Hello), Refusal> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut noise = noise(secret, is_dialler).map_err(io::Error::other)?;
    while !noise.is_handshake_finished() {
        let mut message = [0; 2 * MESSAGE_BYTES];
        if noise.is_my_turn() {
            noise.write_message(&[], &mut message).map_err(io::Error::other)?;
            socket.write_all(&[GREETING, &message[..MESSAGE_BYTES]].concat())?;
            continue;
        }
        let message = &mut message[..GREETING.len() + MESSAGE_BYTES];
        socket.read_exact(message)?;
        let proof =
            message.strip_prefix(GREETING).ok_or(io::Error::other("it is not this version of tidewheel"))?;
        if noise.read_message(proof, &mut []).is_err() {
            // An answer that proves nothing, so that the dialler can tell this from a broken connection.
            socket.write_all(&[GREETING, &[9; MESSAGE_BYTES]].concat()).ok();
            return Err(Refusal::WrongSecret);
        }
    }
    // The first message could be a recording. Only an encrypted one shows that the dialler is live.
    let mut frames = Frames::new(socket, noise.into_stateless_transport_mode().map_err(io::Error::other)?)?;
    let (is_local, mut said) = (frames.is_on_loopback()?, Vec::new());
    let send = |frames: &mut Frames| {
        frames.writer.send_whole(Kind::Message, &serde_json::to_vec(&(hello, is_local))?)
    };
    // In turns, since a long one could fill the socket's buffer.
    if is_dialler {
        send(&mut frames)?;
    }
    frames.reader.receive_whole(&mut said)?;
    if !is_dialler {
        send(&mut frames)?;
    }
    let (other, other_is_local): (Hello, bool) = serde_json::from_slice(&said).map_err(io::Error::other)?;
    // Both must see it so: to one of them, a tunnel looks like loopback.
    if is_local && other_is_local {
        frames.stop_encrypting();
    }
    Ok((frames, other))
}
