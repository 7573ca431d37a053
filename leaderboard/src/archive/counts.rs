//! What was counted, as columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMillisecondType};
use arrow_array::{Int64Array, RecordBatch};
use tidewheel_connectors::archive::{
    ArchivePartition, File, Packing, RowGroup, Stretches, Table, time_column,
};
use tidewheel_dataflow::source::{AllAtOnce, Watermarks};
use tidewheel_dataflow::{EventTime, Pipeline, Row, Stream, Text, Tick};

use super::text_column;
use crate::{Cell, Dimensions};

/// The table of signed changes to the count of each video, scope and pane.
pub struct CountsTable;

impl Table for CountsTable {
    type Record = Cell;

    fn columns(&self, rows: &[Row<Cell>], _: Tick, _: EventTime) -> RecordBatch {
        let columns = [
            ("pane", time_column(rows.iter().map(|row| row.time)), false),
            ("videoId", text_column(rows.iter().map(|row| &row.value.0)), false),
            ("region", text_column(rows.iter().map(|row| &row.value.1.region)), true),
            ("category", text_column(rows.iter().map(|row| &row.value.1.category)), true),
            ("views", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.diff))), false),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).expect("the columns are alike")
    }

    fn packing(&self, column: &str) -> Packing {
        match column {
            "pane" | "views" => Packing::Rising,
            "videoId" => Packing::Varied,
            _ => Packing::Repeating,
        }
    }
}

/// The counts at `times` in some files, each as a cell and its views. None is late.
pub(super) fn read(
    pipeline: &Pipeline,
    (files, times): (Vec<File>, Stretches),
    by: Dimensions,
) -> Stream<(Cell, i64)> {
    let wanted = times.clone();
    let partition = ArchivePartition::new("the counts", (files, times), move |group, push| {
        group.read(RowGroup::WHOLE, |batch| {
            let text = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
            let (videos, regions, categories) = (text("videoId")?, text("region")?, text("category")?);
            let panes =
                batch.column_by_name("pane")?.as_primitive_opt::<TimestampMillisecondType>()?.values();
            let views = batch.column_by_name("views")?.as_primitive_opt::<Int64Type>()?.values();
            for (row, pane) in panes.iter().map(|millis| EventTime::from_millis(*millis)).enumerate() {
                if wanted.contains(pane) {
                    let scope = by.relevant(Text::new(regions.value(row)), Text::new(categories.value(row)));
                    push(row, Ok((pane, ((Text::new(videos.value(row)), scope), views[row]))));
                }
            }
            Some(())
        })
    });
    let counts = pipeline
        .read(vec![AllAtOnce::new(partition, None)])
        .event_time(|(pane, _)| *pane, Watermarks::default());
    counts.select(|(_, count)| Some(count)).fail_on_rejects()
}
