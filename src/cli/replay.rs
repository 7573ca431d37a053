//! `tidewheel replay`.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use tidewheel::connectors::files::{Lines, lines};
use tidewheel::job::{Runtime, check_outputs, say, with_progress};
use tidewheel::leaderboard::{Recorded, ScopeLimits, Summary, ViewSchema, Views, reject_line, revision_line};
use tidewheel::operators::{Emit, RankingError};
use tidewheel::{Error, Pipeline, Result, Sink};

use super::counting::Counting;
use super::newest::NewestBoards;
use super::output::OutputFormat;
use super::report;

/// How many rows a table has unless `--top` is given.
const TABLE_ROWS: usize = 10;

#[derive(Args)]
pub struct Replay {
    /// Files, folders or patterns of JSON, CSV, TSV, Parquet, Avro or Protobuf, or a service's archive; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Write revisions here [default: standard output, as tables on a terminal]
    #[arg(long, env = "TIDEWHEEL_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,

    /// How to write them [default: by the ending .csv or .parquet, or else jsonl]
    #[arg(long, env = "TIDEWHEEL_OUTPUT_FORMAT", value_name = "FORMAT")]
    output_format: Option<OutputFormat>,

    /// Which revisions to write
    #[arg(long, env = "TIDEWHEEL_EMIT", default_value = "all")]
    emit: Emitted,

    /// Write invalid, future and late records here as JSON Lines
    #[arg(long, env = "TIDEWHEEL_REJECTS", value_name = "FILE")]
    rejects: Option<PathBuf>,

    /// Write what became of the records here as one JSON object
    #[arg(long, env = "TIDEWHEEL_SUMMARY", value_name = "FILE")]
    summary: Option<PathBuf>,

    /// Do not correct boards for late records at the end; state then stays level
    #[arg(long, env = "TIDEWHEEL_NO_RECONCILE", value_parser = BoolishValueParser::new())]
    no_reconcile: bool,

    /// A TOML file of flags, such as `top = 10`; the environment and the command line override it
    #[arg(long, env = "TIDEWHEEL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    counting: Counting,

    #[cfg(feature = "stores")]
    #[command(flatten)]
    stores: super::stores::StoreFlags,

    #[command(flatten)]
    runtime: Runtime,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emitted {
    /// Every revision of every board
    All,
    /// Only each board's last revision, numbered as with `all`
    Last,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let started = Instant::now();
        let emit = if self.emit == Emitted::Last { Emit::Last } else { Emit::All };
        let settings = self.counting.settings(!self.no_reconcile, emit)?;
        let (algorithm, launch) = (self.counting.algorithm()?, self.runtime.launch()?);
        let (input, schema) = (
            Recorded::find(&self.files, self.counting.input.reading(&settings.fields)?)?,
            ViewSchema::new(&settings)
                .with_scope_limits(&self.counting.scopes.get_limits(&ScopeLimits::REPLAY)),
        );
        let standard_output = Path::new("-");
        let format = self.output_format.unwrap_or(OutputFormat::of_name(self.output.as_deref()));
        let is_asked_for =
            self.output.as_deref().map_or(self.output_format.is_some(), |path| path == standard_output);
        let shows_tables = stdout().is_terminal() && !is_asked_for;
        let output = self.output.as_deref().or((!shows_tables).then_some(standard_output));
        let paths = [
            ("--output", output),
            ("--rejects", self.rejects.as_deref()),
            ("--summary", self.summary.as_deref()),
        ];
        if launch.is_first() {
            check_outputs(&paths, &[&self.files[..], &input.files].concat())?;
        }

        let pipeline = Pipeline::new(self.counting.refresh);
        self.counting.describe(&settings, &pipeline, false);
        #[cfg(feature = "stores")]
        let stores = self.stores.stores(|| match launch.is_first() {
            true => super::replay_id::replay_id(&pipeline, &input, self.runtime.state()),
            false => Ok(String::new()),
        })?;
        #[cfg(feature = "stores")]
        let schema = stores.fit(schema);
        let (files, partitions) = input.open(&schema)?;
        settings.fields.check_headers(&files)?;

        if launch.is_first() {
            self.summary.iter().try_for_each(|path| lines(path).open())?;
            let columns = (!input.files.is_empty()).then(|| report::columns(&settings.fields, &files));
            columns
                .into_iter()
                .chain(report::sketches(algorithm, &settings, self.counting.refresh))
                .for_each(|it| say(&it));
        }

        pipeline.depends_on("--rejects", if self.rejects.is_some() { "given" } else { "not given" });
        if self.runtime.has_state() {
            let given = if format == OutputFormat::Jsonl {
                "given".into()
            } else {
                format!("given with --output-format {format:?}")
            };
            pipeline.depends_on(
                "--output",
                if self.output.is_some() { given.to_lowercase() } else { "not given".into() },
            );
        }
        let (board, _counts) = Views::read(&pipeline, partitions, &settings, false).count(algorithm, None);
        // These come first, so that a store that is wrong is found before the output is emptied.
        #[cfg(feature = "stores")]
        stores.publish(
            &board,
            &_counts,
            &settings,
            &tidewheel::leaderboard::stores::Course::Replay(board.counters.source.clone()),
        );
        // All processes and all resumed runs must have the same sinks, whichever of them is on a terminal.
        let is_alone = !(self.runtime.has_state() || launch.is_in_cluster());
        let newest = (shows_tables || !is_alone).then(|| NewestBoards::watch(&board, &settings));
        let (series, source) = (settings.series.clone(), board.counters.source.clone());
        match output {
            Some(path) => {
                format.write(board.revisions, series, path, move || source.counts().has_only_bad_records())
            }
            None if is_alone => board.revisions.discard(),
            None => board.revisions.map(move |revision| revision_line(&revision, &series)).write(Nowhere),
        }
        match &self.rejects {
            Some(path) => board.rejects.map(|reject| reject_line(&reject)).write(lines(path)),
            None => board.rejects.discard(),
        }
        if !launch.is_first() {
            return launch.run(pipeline);
        }
        // Each process reads only some of the files.
        let whole_input = (!launch.is_in_cluster() && input.archives.is_empty()).then_some(&files);
        with_progress(&pipeline.progress(), whole_input, || launch.run(pipeline))?;

        let (totals, weight_column) = (board.counters.summary(), settings.fields.find_weight_column(&files));
        if let Some(path) = &self.summary {
            let outcome = Outcome { totals, ranking_error: board.counters.ranking_error() };
            write_whole(lines(path), &serde_json::to_string(&outcome).expect("numbers serialize"))?;
        }
        settings.fields.check_records(&files)?;
        let has_only_bad_records = board.counters.source.counts().has_only_bad_records();
        if let Some(newest) = newest.filter(|_| shows_tables && totals.read > 0 && !has_only_bad_records) {
            write_whole(lines(standard_output), &newest.tables(self.counting.top.unwrap_or(TABLE_ROWS)))?;
        }
        say(&report::summary(&board.counters, &settings, self.rejects.is_some(), started.elapsed()));
        if let Some(column) = weight_column.filter(|_| !has_only_bad_records) {
            say(&report::describe_weighting(&column));
        }
        if has_only_bad_records {
            return Err(Error::Input("the input has records, but not one is valid".into()));
        }
        Ok(())
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    #[serde(flatten)]
    totals: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranking_error: Option<RankingError>,
}

/// Stands in for the output when there are only tables.
struct Nowhere;

impl Sink<String> for Nowhere {
    fn write(&mut self, _: String) -> Result<()> {
        Ok(())
    }
}

fn write_whole(mut lines: Lines, text: &str) -> Result<()> {
    lines.write_line(text)?;
    lines.flush()
}
