//! What a peer sends, encrypted or not.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;

#[path = "../../dataflow/src/cluster/frames.rs"]
#[expect(dead_code)]
mod cluster;

fn noise() -> snow::StatelessTransportState {
    let builder = || snow::Builder::new("Noise_N_25519_AESGCM_SHA256".parse().unwrap());
    let mut handshake = builder().remote_public_key(&[9; 32]).unwrap().build_initiator().unwrap();
    handshake.write_message(&[], &mut [0; 100]).unwrap();
    handshake.into_stateless_transport_mode().unwrap()
}

pub fn check(input: &[u8]) {
    static LISTENER: LazyLock<TcpListener> = LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut peer = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
    let mut frames = cluster::Frames::new(LISTENER.accept().unwrap().0, noise()).unwrap();
    peer.write_all(input).and_then(|()| peer.shutdown(Shutdown::Write)).unwrap();
    if !input.len().is_multiple_of(8) {
        frames.stop_encrypting();
    }
    let mut messages = Vec::new();
    while frames.reader.receive_whole(&mut messages).is_ok() {}
    assert!(messages.len() <= input.len());
}
