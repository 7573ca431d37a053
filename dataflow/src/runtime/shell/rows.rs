//! Rows that wait for their tick, as blocks.

use std::collections::BTreeMap;

use super::Route;
use crate::row::BareRow;
use crate::stamp::Moment;
use crate::state::BlockWriter;
use crate::wire::{Decoder, FieldCheck};
use crate::{Data, KeyGroup, Result, Row};

/// A row, after its tick unless that is the tick of the row before it in its key group.
type Entry<T> = (Option<Moment>, BareRow<T>);

pub(super) struct RowWriter<T> {
    route: Route<T>,
    /// The group of rows that may go to any worker.
    anywhere: KeyGroup,
    writer: BlockWriter,
    moments: Vec<Option<Moment>>,
    earliest: Option<Moment>,
}

impl<T: Data> RowWriter<T> {
    pub fn new(route: Route<T>, anywhere: KeyGroup) -> Self {
        Self {
            route,
            anywhere,
            writer: BlockWriter::default(),
            moments: vec![None; KeyGroup::COUNT],
            earliest: None,
        }
    }

    pub fn put(&mut self, moment: Moment, rows: &[Row<T>]) -> Result<()> {
        self.earliest = Some(self.earliest.map_or(moment, |earliest| earliest.min(moment)));
        rows.iter().try_for_each(|row| {
            let group = (self.route)(&row.value).unwrap_or(self.anywhere);
            let is_same = self.moments[usize::from(group.0)].replace(moment) == Some(moment);
            self.writer.put::<Entry<T>>(Some(group), &((!is_same).then_some(moment), row.as_bare()))
        })
    }

    pub fn len(&self) -> usize {
        self.writer.len()
    }

    /// The block of the rows since the last call, and their earliest tick.
    pub fn seal(&mut self) -> Option<(Vec<u8>, Moment)> {
        self.moments.fill(None);
        self.writer.seal().zip(self.earliest.take())
    }
}

/// Adds the rows of one key group in a block to those of their ticks.
pub(super) fn read_rows<T: Data>(
    mut decoder: Decoder<'_>,
    check: Option<&FieldCheck>,
    by_tick: &mut BTreeMap<Moment, Vec<Row<T>>>,
) -> Result<()> {
    let mut next = Some(decoder.take_stored::<Entry<T>>(check)?);
    while let Some((moment, first)) = next.take() {
        let rows = by_tick.entry(moment.expect("a group's first row has its tick")).or_default();
        rows.push(Row::from_bare(first));
        while next.is_none() && !decoder.is_empty() {
            match decoder.take_stored::<Entry<T>>(check)? {
                (None, row) => rows.push(Row::from_bare(row)),
                later => next = Some(later),
            }
        }
    }
    Ok(())
}
