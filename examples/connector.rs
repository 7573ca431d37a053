//! A connector of your own: a source of simulated thermometers, and a sink that keeps a table up to
//! date from upserts, as a database would. Both have bookmarks, so the job can run with `--state`.
//!
//! ```sh
//! cargo run --example connector
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;
use tidewheel::source::{Partition, Records, Source};
use tidewheel::{Bookmark, Resume};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    room: u32,
    celsius: f64,
    at: EventTime,
}

struct Building {
    rooms: u32,
}

impl Source for Building {
    type Partition = Thermometer;

    fn open(self) -> Result<Vec<Thermometer>> {
        Ok((0..self.rooms).map(|room| Thermometer { room, minutes: 0..60 }).collect())
    }
}

struct Thermometer {
    room: u32,
    minutes: std::ops::Range<i64>,
}

impl Partition for Thermometer {
    type Chunk = Records<Reading>;

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        Bookmark::new(&self.minutes.start).map(Some)
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.minutes.start = from.map_or(Ok(0), |bookmark| bookmark.read())?;
        Ok(())
    }

    // One that has nothing yet would keep a clone of the waker, return `Poll::Pending`, and wake it later.
    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Records<Reading>>>> {
        let mut records = Records::default();
        for minute in self.minutes.by_ref().take(10) {
            let (celsius, at) =
                (f64::from(20 + self.room) + minute as f64 / 10.0, EventTime::from_seconds(minute * 60));
            match minute {
                59 => records.push_invalid("E42", "the sensor gave an error code"),
                _ => records.push(Reading { room: self.room, celsius, at }),
            }
        }
        Poll::Ready(Ok((!records.is_empty()).then_some(records)))
    }
}

#[derive(Clone, Default)]
struct Table(Arc<Mutex<BTreeMap<u32, f64>>>);

impl Table {
    fn rows(&self) -> Result<MutexGuard<'_, BTreeMap<u32, f64>>> {
        self.0.lock().map_err(|_| Error::connector("the table is broken"))
    }
}

impl Sink<Upsert<u32, Keyed<u32, f64>>> for Table {
    // A real database would outlive a crash by itself, and upserts may be repeated.
    fn bookmark(&mut self) -> Result<Bookmark> {
        Bookmark::new(&*self.rows()?)
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            *self.rows()? = bookmark.read()?;
        }
        Ok(())
    }

    fn write(&mut self, upsert: Upsert<u32, Keyed<u32, f64>>) -> Result<()> {
        let mut rows = self.rows()?;
        match upsert.value {
            Some(row) => rows.insert(upsert.key, row.value),
            None => rows.remove(&upsert.key),
        };
        Ok(())
    }
}

fn warmest(pipeline: &Pipeline, table: &Table) {
    pipeline
        .read(Building { rooms: 2 })
        .event_time(|reading| reading.at, Watermarks::default())
        .drop_rejects()
        .key_by(|reading| reading.room)
        .max(|reading| reading.celsius)
        .upserts(|warmest| warmest.key)
        .write(table.clone());
}

fn main() -> ExitCode {
    let table = Table::default();
    let exit = tidewheel::main(Span::minutes(1), |job| warmest(job, &table));
    table
        .rows()
        .iter()
        .flat_map(|rows| rows.iter())
        .for_each(|(room, celsius)| println!("room {room}: {celsius} °C"));
    exit
}

#[test]
fn the_table_ends_with_each_rooms_highest_valid_reading() {
    let (pipeline, table) = (Pipeline::new(Span::minutes(1)), Table::default());
    warmest(&pipeline, &table);
    let progress = pipeline.progress();
    pipeline.run(2).unwrap();
    assert_eq!(*table.0.lock().unwrap(), [(0, 25.8), (1, 26.8)].into());
    assert_eq!(progress[0].counts().invalid, 2);
}
