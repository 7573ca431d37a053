//! The encoding of state and of what crosses between processes, and the embedded log.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewheel::connectors::log::{Log, Retention};
use tidewheel::connectors::{Json, by_format};
use tidewheel::leaderboard::Revision;
use tidewheel::source::{Chunk, Partition};
use tidewheel::wire::{from_bytes, to_bytes};
use tidewheel::{EventTime, Fingerprint, Span, Text};

#[derive(Serialize, serde::Deserialize)]
enum Tree {
    Leaf(Text, Option<Fingerprint>, EventTime, i128, char),
    Branch { children: BTreeMap<u8, Tree> },
    Bare,
}

fn reads_back<T: Serialize + DeserializeOwned>(input: &[u8]) {
    if let Ok(bytes) = from_bytes::<T>(input).and_then(|value| to_bytes(&value)) {
        assert_eq!(to_bytes(&from_bytes::<T>(&bytes).unwrap()).unwrap(), bytes);
    }
}

pub fn check(input: &[u8]) {
    reads_back::<serde_json::Value>(input);
    reads_back::<Tree>(input);
    reads_back::<Revision>(input);
    input.first_chunk().and_then(Text::from_array).map(|text| text.to_string());

    if input.starts_with(b"tide") {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(format!("{:020}.log", 0)), input).unwrap();
        if let Ok(log) = Log::open(
            folder.path(),
            Retention { age: Duration::MAX, bytes: u64::MAX, has_reader: true },
            None,
        ) {
            let mut reader =
                log.source(by_format(Json::<serde_json::Value>::default()), Span::ZERO).remove(0);
            reader.resume(None).unwrap();
            while let Poll::Ready(Ok(Some(chunk))) = reader.read(Waker::noop()) {
                chunk.decode();
            }
        }
    }
}
