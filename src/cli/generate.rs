//! `tidewheel generate`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use tidewheel::connectors::files::{Lines, lines};
use tidewheel::leaderboard::{Generator, Traffic};
use tidewheel::{Error, EventTime, Result, Span};

#[derive(Args)]
pub struct Generate {
    /// Write part-0.jsonl, part-1.jsonl and so on into this folder [default: one stream on standard output]
    folder: Option<PathBuf>,

    /// How many views, before retries, reloads and corrections
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    events: u64,

    /// How many videos
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    videos: u64,

    /// How long the views go on
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,

    /// When they start
    #[arg(long, value_name = "TIME", default_value = "2026-06-01T00:00:00Z")]
    start: jiff::Timestamp,

    /// How many files to deal the records into
    #[arg(long, value_name = "N", default_value_t = 2, requires = "folder")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    partitions: u16,

    /// The Zipf exponent of popularity; 0 is uniform
    #[arg(long, value_name = "S", default_value_t = 1.0)]
    skew: f64,

    /// The share of views on the video that is viral at the time
    #[arg(long, value_name = "SHARE", default_value_t = 0.02)]
    viral: f64,

    /// The share of views that are later ruled ineligible
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    corrections: f64,

    /// The share of records that arrive 5 to 50 minutes after their time
    #[arg(long, value_name = "SHARE", default_value_t = 0.001)]
    late: f64,

    /// The same seed and flags give the same stream
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let Self { events, videos, skew, viral, corrections, late, seed, .. } = self;
        let (start, span) =
            (EventTime::from_millis(self.start.as_millisecond()), Span::minutes(self.minutes));
        let views =
            Generator::new(Traffic { events, videos, start, span, skew, viral, corrections, late, seed });
        let (views, mut outputs) = (views.map_err(Error::Plan)?, self.create_outputs()?);
        let mut line = String::new();
        for (view, partition) in views.zip((0..outputs.len()).cycle()) {
            line.clear();
            write!(line, "{view}").expect("writing to memory");
            outputs[partition].write_line(&line)?;
        }
        outputs.iter_mut().try_for_each(Lines::flush)
    }

    fn create_outputs(&self) -> Result<Vec<Lines>> {
        let Some(folder) = self.folder.as_ref().filter(|folder| *folder != Path::new("-")) else {
            return Ok(vec![lines("-")]);
        };
        let part = |partition: u16| folder.join(format!("part-{partition}.jsonl"));
        // Such files may be real recordings, and a part left from an earlier run would be replayed with these.
        if let Some(path) = (0..=self.partitions).map(part).find(|path| path.exists()) {
            return Err(Error::Plan(format!(
                "{} already exists; remove it or name another folder",
                path.display()
            )));
        }
        std::fs::create_dir_all(folder)
            .map_err(|cause| Error::Write { name: folder.display().to_string(), cause })?;
        Ok((0..self.partitions).map(part).map(lines).collect())
    }
}
