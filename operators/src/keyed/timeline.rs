//! One key's rows in order of time: those that it has taken, and those that it has emitted.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Data, EventTime, Output, Result, Row, consolidate};

/// Rows in the order of [`consolidate`], with retractions cancelled.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Timeline<T> {
    rows: VecDeque<Row<T>>,
    /// Rows of the current tick, which are not among `rows` until [`Timeline::settle`].
    arrived: Vec<Row<T>>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { rows: VecDeque::new(), arrived: Vec::new() }
    }
}

impl<T: Data> Timeline<T> {
    pub fn push(&mut self, row: Row<T>) {
        // Most keys get one row, and a `Vec` would make room for four.
        self.arrived.reserve_exact(usize::from(self.arrived.capacity() == 0));
        self.arrived.push(row);
    }

    /// The net rows that have arrived since the last call to [`Timeline::settle`].
    pub fn arrived(&mut self) -> Result<&[Row<T>]> {
        consolidate(&mut self.arrived)?;
        Ok(&self.arrived)
    }

    /// Sorts the rows that have arrived in, and returns the earliest time among them.
    pub fn settle(&mut self) -> Result<Option<EventTime>> {
        let Some(earliest) = self.arrived.iter().map(|row| row.time).min() else { return Ok(None) };
        let mut rows = std::mem::take(&mut self.arrived);
        rows.extend(self.rows.drain(self.first_from(earliest)..));
        consolidate(&mut rows)?;
        if self.rows.is_empty() {
            self.rows = rows.into();
        } else {
            self.rows.extend(rows);
        }
        Ok(Some(earliest))
    }

    fn first_from(&self, time: EventTime) -> usize {
        self.rows.partition_point(|row| row.time < time)
    }

    pub fn during(&self, times: Range<EventTime>) -> impl DoubleEndedIterator<Item = &Row<T>> {
        self.rows.range(self.first_from(times.start)..self.first_from(times.end.max(times.start)))
    }

    /// The time of the first row that is not before `time`.
    pub fn next_time(&self, time: EventTime) -> Option<EventTime> {
        self.rows.get(self.first_from(time)).map(|row| row.time)
    }

    pub fn last_time(&self) -> Option<EventTime> {
        self.rows.back().map(|row| row.time)
    }

    /// Takes the first row, if `is_done` with its time.
    pub fn pop_if(&mut self, is_done: impl FnOnce(EventTime) -> bool) -> Option<Row<T>> {
        self.rows.pop_front_if(|row| is_done(row.time))
    }

    pub fn forget_before(&mut self, time: EventTime) {
        self.rows.drain(..self.first_from(time));
    }
}

/// The results that a key has emitted and may yet revise.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Published<T>(VecDeque<Row<T>>);

impl<T> Default for Published<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Data> Published<T> {
    /// Emits what it takes for `results`, in order of time, to be the only ones dated in `times`.
    /// Those dated before `final_before` cannot change again, and are not remembered.
    pub fn replace(
        &mut self,
        times: Range<EventTime>,
        results: impl IntoIterator<Item = Row<T>>,
        final_before: EventTime,
        output: &mut Output<T>,
    ) -> Result<()> {
        let mut later = self.0.split_off(self.0.partition_point(|row| row.time < times.end));
        let first = self.0.partition_point(|row| row.time < times.start);
        let mut changes: Vec<_> = self.0.drain(first..).map(|row| Row { diff: -row.diff, ..row }).collect();
        let is_new = changes.is_empty();
        for row in results {
            if row.time >= final_before {
                self.0.push_back(row.clone());
            }
            if is_new { output.push(row) } else { changes.push(row) }
        }
        self.0.append(&mut later);
        consolidate(&mut changes)?;
        changes.into_iter().for_each(|change| output.push(change));
        Ok(())
    }

    pub fn forget_before(&mut self, time: EventTime) {
        self.0.drain(..self.0.partition_point(|row| row.time < time));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
