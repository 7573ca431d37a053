//! Times ways to get a batch of rows to an operator in another process: encode, and decode to owned rows.

#![expect(unsafe_code, reason = "abomonation has no safe interface")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use abomonation::Abomonation;
use columnar::bytes::indexed;
use columnar::{Borrow, BorrowedOf, Columnar, FromBytes, Index};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidewheel::{stable_hash, wire};

const BATCH: u64 = 2048;
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Columnar)]
struct Numbers {
    id: u64,
    key: u32,
    amount: i64,
    time: i64,
    is_flagged: bool,
}

impl Abomonation for Numbers {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Columnar)]
struct Texts {
    user: String,
    page: String,
    amount: i64,
    time: i64,
}

impl Abomonation for Texts {
    unsafe fn entomb<W: std::io::Write>(&self, write: &mut W) -> std::io::Result<()> {
        // SAFETY: these three methods pass each field that owns memory on, in the same order.
        unsafe { self.user.entomb(write).and_then(|()| self.page.entomb(write)) }
    }

    unsafe fn exhume<'b>(&mut self, bytes: &'b mut [u8]) -> Option<&'b mut [u8]> {
        // SAFETY: as above.
        unsafe { self.page.exhume(self.user.exhume(bytes)?) }
    }

    fn extent(&self) -> usize {
        self.user.extent() + self.page.extent()
    }
}

/// The best of several periods, in nanoseconds a row.
fn time<R>(mut work: impl FnMut() -> R) -> f64 {
    let period = |_| {
        let (started, mut batches) = (Instant::now(), 0);
        while started.elapsed() < PERIOD {
            black_box(work());
            batches += 1;
        }
        started.elapsed().as_nanos() as f64 / (batches * BATCH) as f64
    };
    (0..5).map(period).fold(f64::MAX, f64::min)
}

fn measure<T: PartialEq + std::fmt::Debug, Word>(
    rows: &Vec<T>,
    encode: impl Fn(&Vec<T>) -> Vec<Word>,
    decode: impl Fn(&mut Vec<Word>) -> Vec<T>,
) -> String {
    let mut encoded = encode(rows);
    assert_eq!(decode(&mut encoded), *rows);
    let (nanos, bytes) =
        (time(|| decode(&mut encode(black_box(rows)))), size_of_val(&encoded[..]) as u64 / BATCH);
    format!("{nanos:.0} | {bytes}")
}

fn formats<T>(rows: &Vec<T>) -> [(&'static str, String); 5]
where
    T: Clone + std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + Columnar + Abomonation,
{
    let to_columns = |rows: &Vec<T>| {
        let mut words = Vec::new();
        indexed::encode(&mut words, &T::as_columns(rows).borrow());
        words
    };
    let from_columns = |words: &mut Vec<u64>| {
        let columns = BorrowedOf::<T>::from_bytes(&mut indexed::decode(words));
        (0..BATCH as usize).map(|at| T::into_owned(columns.get(at))).collect()
    };
    let entomb = |rows: &Vec<T>| {
        let mut bytes = Vec::with_capacity(abomonation::measure(rows));
        // SAFETY: the rows have no padding that is ever read.
        unsafe { abomonation::encode(rows, &mut bytes) }.map(|()| bytes).unwrap()
    };
    // SAFETY: `entomb` wrote the bytes, for this type, and the allocator aligns them.
    let exhume = |bytes: &mut Vec<u8>| unsafe { abomonation::decode::<Vec<T>>(bytes) }.unwrap().0.clone();
    [
        (
            "serde, tidewheel's encoding",
            measure(rows, |rows| wire::to_bytes(rows).unwrap(), |bytes| wire::from_bytes(bytes).unwrap()),
        ),
        (
            "serde, postcard",
            measure(
                rows,
                |rows| postcard::to_vec(rows).unwrap(),
                |bytes| postcard::from_bytes(bytes).unwrap(),
            ),
        ),
        (
            "serde, MessagePack with names",
            measure(
                rows,
                |rows| rmp_serde::to_vec_named(rows).unwrap(),
                |bytes| rmp_serde::from_slice(bytes).unwrap(),
            ),
        ),
        ("`columnar`", measure(rows, to_columns, from_columns)),
        ("`abomonation`", measure(rows, entomb, exhume)),
    ]
}

fn main() {
    let random = || (0..BATCH).map(|number| (stable_hash(&number), 1_780_272_000_000 + number as i64));
    let numbers = |(bits, time): (u64, i64)| Numbers {
        id: bits,
        key: (bits % 1_000_000) as u32,
        amount: (bits >> 40) as i64 % 500,
        time,
        is_flagged: bits >> 63 == 1,
    };
    let texts = |(bits, time): (u64, i64)| Texts {
        user: format!("user-{}", bits % 1_000_000),
        page: format!("/products/{}", bits >> 44),
        amount: (bits >> 40) as i64 % 500,
        time,
    };
    println!(
        "\n| format | five numbers, ns | bytes | two strings and two numbers, ns | bytes |\n| --- | --: | --: | --: | --: |"
    );
    let both =
        formats(&random().map(numbers).collect()).into_iter().zip(formats(&random().map(texts).collect()));
    both.for_each(|((format, numbers), (_, texts))| println!("| {format} | {numbers} | {texts} |"));
}
