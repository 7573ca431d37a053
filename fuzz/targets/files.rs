//! Any file is read to its end or refused, and one that a library has written reads back.

use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, Waker};

use serde_json::{Map, Value};
use tidewheel::Result;
use tidewheel::connectors::Encoding;
use tidewheel::connectors::files::{self, Files, Reading};
use tidewheel::source::{Chunk, Partition, Source};

use super::Texts;

struct Lengths;

impl Encoding for Lengths {
    fn to_json(&self, message: &[u8], json: &mut Vec<u8>) -> Result<Result<(), String>> {
        json.extend(format!("{{\"a\":{}}}", message.len()).bytes());
        Ok(Ok(()))
    }
}

#[derive(serde::Deserialize)]
#[expect(dead_code)]
struct Typed {
    a: Option<f64>,
    b: Option<bool>,
    c: Option<u8>,
}

fn read_all<P: Partition>(mut partitions: Vec<P>) -> Result<Vec<Option<<P::Chunk as Chunk>::Record>>> {
    let mut all = Vec::new();
    while let Poll::Ready(Some(chunk)) = partitions[0].read(Waker::noop())? {
        for parsed in chunk.try_decode()?.records {
            chunk.raw(parsed.extent);
            all.push(parsed.record.ok());
        }
    }
    Ok(all)
}

fn texts(path: &Path, reading: &Reading) -> Result<Vec<Option<Vec<String>>>> {
    read_all(Files::open_with(&[path.into()], Texts::of(&["a", "b"]), reading)?.1)
}

pub fn check(input: &[u8]) {
    // These are for libraries to parse.
    if [&b"PAR1"[..], b"\x1f\x8b", b"\x28\xb5"].iter().any(|magic| input.starts_with(magic)) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, plain, mut delimited) = (file.path(), Reading::default(), Reading::default());
    std::fs::write(path, input).unwrap();
    delimited.encoding = Some(Arc::new(Lengths));
    texts(path, &delimited).ok();
    files::records::<Typed>([path]).open().and_then(read_all).ok();
    let records = texts(path, &plain);
    if let Ok(objects) = serde_json::from_slice::<Vec<Map<String, Value>>>(input) {
        assert_eq!(records.unwrap().len(), objects.len());
        let objects = Vec::from_iter(objects.into_iter().map(|it| Some(Value::from(it))));
        assert_eq!(read_all(files::records::<Value>([path]).open().unwrap()).unwrap(), objects);
    }

    let Ok(text) = str::from_utf8(input) else { return };
    let fields = Vec::from_iter(
        text.split('#').filter(|it| !it.trim().is_empty() && !["NULL", "null", r"\N"].contains(it)),
    );
    let delimiter = b",;\t|"[input.len() % 4];
    let is_a_databases = |it: &&str| it.contains('\\') || it.contains('\t') && it.contains('\n');
    if delimiter == b'\t' && fields.iter().any(is_a_databases) {
        return;
    }
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_path(path).unwrap();
    writer.write_record(["n", "a", "b"]).unwrap();
    let (rows, _) = fields.as_chunks();
    rows.iter().for_each(|[a, b]| writer.write_record(["1", a, b]).unwrap());
    drop(writer);
    let expected = rows.iter().map(|row| Some(row.map(str::to_owned).to_vec()));
    assert_eq!(texts(path, &plain).unwrap(), Vec::from_iter(expected));
}
