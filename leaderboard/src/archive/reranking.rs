//! Ranks closed windows again, from the archive of counts.

use std::ops::RangeInclusive;

use tidewheel_connectors::archive::{File, Stretches, Summarising};
use tidewheel_dataflow::source::{AllAtOnce, Watermarks, in_memory};
use tidewheel_dataflow::{EventTime, Pipeline, Result, Row, Span, Text, Timing};
use tidewheel_operators::{Combine, Net, Rank, Ranked, TopK, Window};

use super::recount::hand_over;
use super::{CountsTable, Recount, counts};
use crate::{Cell, Dimensions, Scope};

impl Recount {
    /// The windows of a series that hold any of `changed`, end within `ends`, and have all their counts archived. They
    /// come in groups that are each worth one pipeline, the latest first.
    pub fn windows_holding(
        &self,
        series: usize,
        changed: &Stretches,
        ends: RangeInclusive<EventTime>,
    ) -> Result<Vec<Vec<Window>>> {
        let (windows, timing) =
            (&self.settings.series[series].windows, Timing::new(self.refresh, Span::ZERO));
        let (bucket, size) = (|time| windows.bucket_of(time, timing), windows.buckets());
        let Some(hull) = changed.hull() else { return Ok(Vec::new()) };
        let (first, last) =
            (bucket(hull.start.max(*ends.start() - Span::MILLISECOND)), bucket(*ends.end()) - 1);
        let reach = windows.window(first, timing).start..*ends.end();
        let filled = File::times(&self.counts.files(&reach.into())?);
        let (mut groups, mut next) = (Vec::<Vec<Window>>::new(), first);
        for range in filled.iter() {
            let numbers =
                next.max(bucket(range.start))..=last.min(bucket(range.end - Span::MILLISECOND) + size - 1);
            next = next.max(numbers.end() + 1);
            for window in numbers.map(|number| windows.window(number, timing)) {
                if window.start < self.counts.complete_from()
                    || !changed.meet(window.start, window.end - Span::MILLISECOND)
                {
                    continue;
                }
                let is_near = |group: &&mut Vec<Window>| {
                    window.start < group[0].end || window.end <= group[0].end + Span::hours(6)
                };
                match groups.last_mut().filter(is_near) {
                    Some(group) => group.push(window),
                    None => groups.push(vec![window]),
                }
            }
        }
        groups.reverse();
        Ok(groups)
    }

    /// The files to read for windows of a series. For a long one, whole days are summarised.
    fn counts_for(&self, series: usize, times: &Stretches) -> Result<Vec<File>> {
        let Some(hull) = times.hull().filter(|_| self.settings.series[series].is_long()) else {
            return self.counts.files(times);
        };
        let (days, timing) = (times.rounded_out(Span::days(1)), Timing::new(self.refresh, Span::ZERO));
        let files = self.counts.files(&days)?;
        let (past, last) =
            files.split_at(files.partition_point(|file| file.first < hull.end.floor(Span::days(1))));
        let summarise = |files: Vec<File>, take: Summarising<Cell>| {
            let (pipeline, day) = (Pipeline::new(self.refresh), files[0].first.floor(Span::days(1)));
            // Each count moves back to the last time at which the day or a bucket of a long series began.
            let long =
                self.settings.series.iter().filter(|series| series.is_long()).map(|series| &series.windows);
            let starts = long.flat_map(|windows| {
                (1..=2).map(|it| windows.start_of(windows.bucket_of(day, timing) + it, timing))
            });
            let starts: Vec<_> = starts.collect();
            let date = move |row: Row<_>| Row {
                time: starts.iter().copied().filter(|it| *it <= row.time).fold(day, Ord::max),
                ..row
            };
            let counts =
                counts::read(&pipeline, (files, Stretches::all()), Dimensions::ALL).combine(|count| count);
            hand_over(counts.map_rows("date", move |rows| rows.into_iter().map(&date).collect()).net(), take);
            pipeline.run_with((self.deployment)())
        };
        Ok([&self.counts.summarised(past, CountsTable, summarise)?, last].concat())
    }

    /// Gives `take` each board of one group of those windows that has entries.
    pub fn rank(
        &self,
        series: usize,
        wanted: &[Window],
        mut take: impl FnMut(Ranked<Scope, Text>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (pipeline, by, wanted) = (Pipeline::new(self.refresh), self.settings.by, wanted.to_vec());
        let times: Stretches = wanted.iter().map(|window| window.start..window.end).collect();
        // A series stops at the first window that holds the latest record.
        let last = in_memory([Vec::from_iter(wanted.last().map(|window| window.end - Span::MILLISECOND))]);
        let last = pipeline.read(Vec::from_iter(last.into_iter().map(|it| AllAtOnce::new(it, None))));
        let last = last
            .event_time(|time| *time, Watermarks::default())
            .select(|_| None::<(Cell, i64)>)
            .fail_on_rejects();
        let top = TopK {
            k: self.settings.top,
            series: vec![self.settings.series[series].windows.clone()],
            provisional: false,
        };
        let boards = counts::read(&pipeline, (self.counts_for(series, &times)?, times), by)
            .union(last)
            .combine(|count| count)
            .top_k(top, move |scope| by.boards(scope))
            .filter(move |ranked| wanted.binary_search(&ranked.board.window).is_ok());
        hand_over(boards, move |rows| {
            rows.into_iter().try_for_each(|mut row| {
                row.value.board.series = series;
                take(row.value)
            })
        });
        pipeline.run_with((self.deployment)())
    }
}
