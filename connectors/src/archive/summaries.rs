//! Summaries of a day's files, so that a long stretch of time need not be read row by row again and again.
//!
//! A summary is a folder `_summary=DAY_BATCH_HASH`. It stands for the day's files up to that batch, as long as their
//! names have that hash. So none can go stale, and any can be deleted.

use std::sync::Arc;

use parking_lot::Mutex;
use tidewheel_dataflow::{Error, EventTime, Result, Row, Tick};

use super::checksums::add_checksums;
use super::encoding::{PackingOf, times_of, to_parquet};
use super::file::name_of;
use super::{Archive, DAY, File, Table};

const PREFIX: &str = "_summary=";
/// The file that is written last.
const COMPLETE: &str = "complete";
const FILE_ROWS: usize = 1 << 19;
/// A day is summarised, or summarised again, once it has more files than this that are not.
const FEW_FILES: usize = 8;
/// Or more rows, if those are also a quarter of its summary's.
const FEW_ROWS: u64 = 100_000;

/// Takes some rows of a summary.
pub type Summarising<R> = Box<dyn Fn(Vec<Row<R>>) -> Result<()> + Send>;

/// The day and the batch of a summary.
fn parse(folder: &str) -> Option<(EventTime, u64)> {
    let mut parts = folder.strip_prefix(PREFIX)?.split('_');
    Some((EventTime::from_millis(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?))
}

fn folder_of(day: EventTime, files: &[File]) -> String {
    format!(
        "{PREFIX}{}_{}_{:016x}",
        day.millis(),
        files.last().map_or(0, |file| file.batch),
        File::hash(files)
    )
}

impl Archive {
    /// Files that come to the same as `files`, which are all those of some days. `summarise` is given files of one day,
    /// and must give fewer rows of that day that stand for theirs. It must mean the same each time.
    pub fn summarised<T: Table>(
        &self,
        files: &[File],
        table: T,
        summarise: impl Fn(Vec<File>, Summarising<T::Record>) -> Result<()>,
    ) -> Result<Vec<File>> {
        let (folders, table, mut all) = (self.objects.folders()?, Arc::new(table), Vec::new());
        let rows = |files: &[File]| files.iter().map(|file| file.rows).sum::<u64>();
        for own in files.chunk_by(|a, b| a.first.floor(DAY) == b.first.floor(DAY)) {
            let (day, mut summary, mut rest) = (own[0].first.floor(DAY), Vec::new(), own);
            let earlier = folders
                .iter()
                .filter_map(|it| parse(it).filter(|(of, _)| *of == day).map(|(_, batch)| (it, batch)));
            for (folder, batch) in earlier.clone() {
                let (covered, later) = own.split_at(own.partition_point(|file| file.batch <= batch));
                if *folder == folder_of(day, covered)
                    && self.objects.size(&format!("{folder}/{COMPLETE}"))?.is_some()
                {
                    (summary, rest) = (self.files_in(folder)?, later);
                }
            }
            if rest.len() > FEW_FILES || rows(rest) > FEW_ROWS.max(rows(&summary) / 4) {
                let (folder, sources) = (folder_of(day, own), [&summary, rest].concat());
                self.delete_summary(&folder)?;
                self.write_summary(&folder, &table, |take| summarise(sources, take))?;
                earlier
                    .filter(|(old, _)| **old != folder)
                    .try_for_each(|(old, _)| self.delete_summary(old))?;
                (summary, rest) = (self.files_in(&folder)?, &[]);
            }
            all.extend(summary.into_iter().chain(rest.iter().cloned()));
        }
        Ok(all)
    }

    fn write_summary<T: Table>(
        &self,
        folder: &str,
        table: &Arc<T>,
        fill: impl FnOnce(Summarising<T::Record>) -> Result<()>,
    ) -> Result<()> {
        let (objects, path, table, packed) =
            (self.objects.clone(), folder.to_owned(), Arc::clone(table), Arc::clone(table));
        let (packing, gathered): (PackingOf, _) =
            (Arc::new(move |it| packed.packing(it)), Mutex::new((0, Vec::new())));
        let add = Arc::new(move |more: Vec<Row<T::Record>>, least: usize| {
            let (files, rows) = &mut *gathered.lock();
            rows.extend(more);
            if rows.len() >= least {
                let (rows, number) = (std::mem::take(rows), std::mem::replace(files, *files + 1));
                let parquet = to_parquet(&[table.columns(&rows, Tick::MIN, EventTime::MIN)], &packing)
                    .and_then(add_checksums)
                    .map_err(Error::connector)?;
                objects.put(
                    &format!("{path}/{}", name_of(number, times_of(&rows), rows.len() as u64)),
                    parquet,
                )?;
            }
            Ok(())
        });
        let take = Arc::clone(&add);
        fill(Box::new(move |rows| take(rows, FILE_ROWS)))?;
        add(Vec::new(), 1)?;
        self.objects.put(&format!("{folder}/{COMPLETE}"), b"\n".into())
    }

    fn delete_summary(&self, folder: &str) -> Result<()> {
        self.objects.delete([format!("{folder}/{COMPLETE}")])?;
        self.objects.delete(self.files_in(folder)?.into_iter().map(|file| file.path))?;
        self.objects.delete_half_written(folder, |_| true);
        self.remove_if_empty(folder);
        Ok(())
    }

    pub(super) fn forget_summaries_before(&self, time: EventTime) -> Result<()> {
        let folders = self.objects.folders()?;
        let mut old = folders.iter().filter(|folder| parse(folder).is_some_and(|(day, _)| day + DAY <= time));
        old.try_for_each(|folder| self.delete_summary(folder))
    }
}
