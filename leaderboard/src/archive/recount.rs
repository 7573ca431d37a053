//! Counts archived records again, and says how that differs from what was counted.

use std::sync::Arc;

use tidewheel_connectors::archive::{Archive, ArchivePartition, File, RowGroup, Stretches};
use tidewheel_dataflow::source::{AllAtOnce, Watermarks};
use tidewheel_dataflow::{Data, Deployment, EventTime, Pipeline, Result, Row, Sink, Span, Stream, Updates};
use tidewheel_operators::{Combine, DeduplicateWithin, Net};

use super::copies::{COPIES_WITHIN, repeated, with_copies};
use super::counts;
use super::views::{Columns, LEADING, Leading};
use crate::pipeline::{RELOAD_SLOT, cells};
use crate::view::{Fields, View};
use crate::{Cell, ScopeAdmission, Settings, ViewSchema};

/// How many rows are handed over at a time.
const BATCH: usize = 1 << 15;

/// Works on a job's archives, in pipelines of its own.
pub struct Recount {
    /// The job's.
    pub settings: Settings,
    /// The job's.
    pub refresh: Span,
    /// The one that the job reads records by, but for archiving.
    pub schema: ViewSchema,
    /// The job's, if it has scopes.
    pub scopes: Option<Arc<ScopeAdmission>>,
    /// The archive of records.
    pub views: Archive,
    /// The archive of counts.
    pub counts: Archive,
    /// The threads and the memory of each pipeline.
    pub deployment: Box<dyn Fn() -> Deployment + Send + Sync>,
}

impl Recount {
    /// The panes whose counts may be wrong because late records or corrections have come for the `touched` ones.
    pub fn affected(&self, touched: &Stretches) -> Result<Stretches> {
        let files = self.views.files(&Self::reach(touched))?;
        Ok(Self::whole_slots(
            &with_copies(&files, touched, (self.refresh, (self.deployment)().workers))?,
            self.refresh,
        ))
    }

    /// The panes that share a slot of the reload cap with some times.
    pub fn whole_slots(times: &Stretches, refresh: Span) -> Stretches {
        times.rounded_out(RELOAD_SLOT).rounded_out(refresh)
    }

    /// The times of all records that have a say in the counts of some panes.
    pub fn reach(panes: &Stretches) -> Stretches {
        panes.rounded_out(RELOAD_SLOT).widened(COPIES_WITHIN)
    }

    /// Gives `repair` the changes that make the counts of some closed panes right. It says which of them
    /// had anything to count, and how many records that was.
    pub fn drift(
        &self,
        panes: &Stretches,
        repair: impl Fn(Vec<Row<Cell>>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<(Stretches, u64)> {
        let (views, counted, repair) =
            (self.views.files(&Self::reach(panes))?, self.counts.files(panes)?, Arc::new(repair));
        // A day at a time keeps the state small. A view may lie a slot away from the record that it stands for.
        let day = Span::days(1).max(self.refresh);
        let filled =
            File::times(&views).widened(RELOAD_SLOT).union(&File::times(&counted)).rounded_out(self.refresh);
        let recounted = panes.intersection(&filled);
        let (mut left, mut records) = (recounted.clone(), 0);
        while let Some(start) = left.hull().map(|hull| hull.start) {
            let slice = Stretches::from(
                start..(start.floor(day) + day).floor(self.refresh).max(start + self.refresh),
            );
            let (pipeline, repair, own) =
                (Pipeline::new(self.refresh), Arc::clone(&repair), left.intersection(&slice));
            let mut now = self.recount(&pipeline, &views, &own)?;
            if let Some(scopes) = &self.scopes {
                now = scopes.strip_refused(now);
            }
            let before = counts::read(&pipeline, (File::meeting(&counted, &own), own), self.schema.scopes());
            let drift = now.union(before.combine(|(cell, views)| (cell, -views)).named("counted")).net();
            hand_over(drift, move |rows| repair(rows));
            let read = pipeline.progress().remove(0);
            pipeline.run_with((self.deployment)())?;
            (left, records) = (left.without(&slice), records + read.counts().read);
        }
        Ok((recounted, records))
    }

    fn recount(&self, pipeline: &Pipeline, files: &[File], panes: &Stretches) -> Result<Stream<Cell>> {
        let slots = panes.rounded_out(RELOAD_SLOT);
        let (repeated, times) = (repeated(files, &slots, (self.deployment)().workers)?, Self::reach(panes));
        let (schema, wanted) = (self.schema.clone(), slots.clone());
        let partition = ArchivePartition::new(
            "the archive",
            (File::meeting(files, &times), times),
            move |group, push| {
                let has_copy =
                    |batch: &_| Some(repeated.among(&Leading::of(batch)?).iter().any(Option::is_some));
                if !group.meets(&wanted) && !group.read(LEADING, has_copy)? {
                    return Ok(());
                }
                group.read(RowGroup::WHOLE, |batch| {
                    let columns = Columns::of(batch)?;
                    for (row, id) in repeated.among(&columns.leading).into_iter().enumerate() {
                        if id.is_some() || wanted.contains(columns.leading.time(row)) {
                            match schema.archived_record(&Fields { id: None, ..columns.fields(row) }) {
                                Ok(record) if record.is_short() => {}
                                record => push(
                                    row,
                                    record
                                        .map(|it| (it.time, (View { id, ..it.view }, columns.arrival(row)))),
                                ),
                            }
                        }
                    }
                    Some(())
                })
            },
        );
        let standing = pipeline
            .read(vec![AllAtOnce::new(partition, None)])
            .event_time(|(time, _)| *time, Watermarks::default())
            .select(|(_, copy)| Some(copy))
            .fail_on_rejects()
            .deduplicate_within(
                COPIES_WITHIN,
                |(view, _)| view.id,
                |(view, arrival)| (view.precedence, *arrival),
            );
        let standing = standing.map_rows("in_slots", move |rows| {
            rows.into_iter()
                .filter(|row| slots.contains(row.time))
                .map(|row| row.map(|(view, _)| view))
                .collect()
        });
        let panes = panes.clone();
        Ok(cells(standing).map_rows("in_panes", move |mut rows| {
            rows.retain(|row| panes.contains(row.time));
            rows
        }))
    }
}

/// Gives a stream's rows to `take`, some at a time and in any order.
pub(super) fn hand_over<T: Data>(
    stream: Stream<T>,
    take: impl FnMut(Vec<Row<T>>) -> Result<()> + Send + 'static,
) {
    struct Taking<F>(F);

    impl<T, F: FnMut(Vec<Row<T>>) -> Result<()> + Send + 'static> Sink<Vec<Row<T>>> for Taking<F> {
        fn is_ordered(&self) -> bool {
            false
        }

        fn write(&mut self, rows: Vec<Row<T>>) -> Result<()> {
            self.0(rows)
        }
    }

    let batches = |rows: Vec<Row<T>>| {
        rows.chunks(BATCH).map(|some| Row::computed(some.to_vec(), EventTime::MIN, 1)).collect()
    };
    stream.map_rows("batches", batches).with_updates(Updates::Appends).write(Taking(take));
}
