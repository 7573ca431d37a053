//! Posts batches over connections that stay open.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::batches::Batch;

#[derive(clap::Args)]
pub struct Load {
    /// HOST:PORT
    address: String,
    token: String,
    /// A file of `tidewheel generate`
    file: PathBuf,
    #[arg(long)]
    seconds: f64,
    /// Records a second [default: as many as are taken]
    #[arg(long, default_value = "inf")]
    rate: f64,
    #[arg(long, default_value = "5000")]
    batch: usize,
    #[arg(long, default_value = "8")]
    connections: usize,
    /// Post JSON arrays, and not JSON Lines
    #[arg(long)]
    arrays: bool,
}

#[derive(Default)]
struct Totals {
    accepted: u64,
    late: u64,
    overloads: u64,
}

impl Load {
    pub fn run(&self) -> Result<()> {
        let file = std::fs::read(&self.file)?;
        let lines: Vec<_> = file.split_inclusive(|byte| *byte == b'\n').collect();
        let share = |first| {
            let own = lines.chunks_exact(self.batch).skip(first).step_by(self.connections);
            own.map(|lines| Batch::new(lines, self.arrays)).collect()
        };
        let shares: Vec<Vec<_>> = (0..self.connections).map(share).collect();
        drop(lines);
        drop(file);
        let began = Instant::now();
        let totals = std::thread::scope(|scope| {
            let post = |(first, batches)| scope.spawn(move || self.post(first, batches, began));
            let threads: Vec<_> = shares.into_iter().enumerate().map(post).collect();
            threads.into_iter().map(|thread| thread.join().expect("none panics")).collect::<Result<Vec<_>>>()
        })?;
        let sum = |count: fn(&Totals) -> u64| totals.iter().map(count).sum::<u64>();
        let (accepted, late, overloads) = (sum(|it| it.accepted), sum(|it| it.late), sum(|it| it.overloads));
        println!(
            "{}",
            json!({ "seconds": began.elapsed().as_secs_f64(), "accepted": accepted, "late": late, "overloads": overloads })
        );
        Ok(())
    }

    fn post(&self, first: usize, mut batches: Vec<Batch>, began: Instant) -> Result<Totals> {
        let (mut connection, mut totals, count) =
            (BufReader::new(TcpStream::connect(&self.address)?), Totals::default(), batches.len());
        connection.get_ref().set_nodelay(true)?;
        for number in 0.. {
            let due = Duration::from_secs_f64(
                ((number * self.connections + first) * self.batch) as f64 / self.rate,
            );
            if due.max(began.elapsed()).as_secs_f64() >= self.seconds {
                break;
            }
            std::thread::sleep(due.saturating_sub(began.elapsed()));
            let batch = &mut batches[number % count];
            batch.renew(number / count);
            let answer = self.call(&mut connection, &batch.bytes)?;
            match (answer["accepted"].as_u64().zip(answer["late"].as_u64()), answer["status"].as_u64()) {
                (Some((accepted, late)), _) => {
                    (totals.accepted, totals.late) = (totals.accepted + accepted, totals.late + late)
                }
                (None, Some(429)) => {
                    totals.overloads += 1;
                    std::thread::sleep(Duration::from_millis(100));
                }
                _ => return Err(answer.to_string().into()),
            }
        }
        Ok(totals)
    }

    fn call(&self, connection: &mut BufReader<TcpStream>, body: &[u8]) -> Result<Value> {
        let Self { address, token, .. } = self;
        let head = format!("POST /view-events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}");
        connection
            .get_mut()
            .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes())?;
        connection.get_mut().write_all(body)?;
        let head: Vec<_> =
            connection.lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).ok_or("there is no answer")?;
        Ok(serde_json::from_reader(connection.take(length.parse()?))?)
    }
}
