//! The flags that decide what is counted.

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use tidewheel::leaderboard::{Algorithm, Dimensions, Field, FieldMap, MAX_SERIES, MAX_TOP, Series, Settings};
use tidewheel::operators::{Emit, Precision};
use tidewheel::source::Watermarks;
use tidewheel::{Error, Pipeline, Result, Span};

use super::reading::ReadingFlags;
use super::scope_limits::ScopeFlags;

const DEFAULT_TOP: usize = 100;

#[derive(Args)]
#[command(next_help_heading = "Counting")]
pub struct Counting {
    /// A series of windows: SIZE/STEP, SIZE, day, month or year; repeatable
    #[arg(long, env = "TIDEWHEEL_WINDOW", value_name = "SERIES", default_values = ["1h/1m", "1d/1h", "30d/1d", "365d/1d"])]
    window: Vec<String>,

    /// Scopes beside the global one; repeatable [default: all three, or for a sketch, none]
    #[arg(long, env = "TIDEWHEEL_BY", value_name = "SCOPE", value_delimiter = ' ')]
    by: Vec<By>,

    /// Entries on a board, up to 10,000 [default: 100]
    #[arg(long, env = "TIDEWHEEL_TOP", value_name = "K")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_TOP as u64))]
    pub top: Option<usize>,

    /// How often boards are revised, in event time
    #[arg(long, env = "TIDEWHEEL_REFRESH", value_name = "DURATION", default_value = "1m")]
    pub refresh: Span,

    /// How long results wait for records that are out of order
    #[arg(long, env = "TIDEWHEEL_OUT_OF_ORDER", value_name = "DURATION", default_value = "30s")]
    out_of_order: Span,

    /// How long after that a record still revises its boards
    #[arg(long, env = "TIDEWHEEL_LATENESS", value_name = "DURATION", default_value = "2m")]
    lateness: Span,

    /// Views watched for less do not count
    #[arg(long, env = "TIDEWHEEL_MIN_WATCH", value_name = "DURATION", default_value = "30s")]
    min_watch: Span,

    /// The IANA zone of calendar windows, and of times written without a zone
    #[arg(long, env = "TIDEWHEEL_TIMEZONE", value_name = "ZONE", default_value = "UTC", value_parser = timezone)]
    timezone: TimeZone,

    /// How to rank
    #[arg(long, env = "TIDEWHEEL_ALGORITHM", default_value = "exact")]
    algorithm: Ranking,

    /// For a sketch: the share of a window's views by which a count may be off
    #[arg(long, env = "TIDEWHEEL_EPSILON", value_name = "SHARE", default_value = "0.0001")]
    epsilon: f64,

    /// For a sketch: the chance that it is off by more
    #[arg(long, env = "TIDEWHEEL_DELTA", value_name = "CHANCE", default_value = "0.001")]
    delta: f64,

    /// Read a field from another column, or from a path like video.id, or switch it off with NAME=; repeatable [env: TIDEWHEEL_FIELD]
    #[arg(long, value_name = "NAME=COLUMN")]
    field: Vec<String>,

    // These two are apart from `field` so that naming one field does not undo the others.
    #[arg(long, hide = true, env = "TIDEWHEEL_FIELD", value_delimiter = ';')]
    environment_field: Vec<String>,

    #[arg(long, hide = true)]
    config_field: Vec<String>,

    #[command(flatten)]
    pub input: ReadingFlags,

    #[command(flatten)]
    pub scopes: ScopeFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    Region,
    Category,
    #[value(name = "region,category", alias = "category,region")]
    Both,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Ranking {
    /// By exact counts
    Exact,
    /// By Count-Min sketches, whose memory does not grow with the number of videos
    Sketch,
}

fn timezone(name: &str) -> Result<TimeZone, String> {
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or("it is not an IANA time zone, such as UTC or America/New_York".into())
}

impl Counting {
    pub fn algorithm(&self) -> Result<Algorithm> {
        let wrong = |problem| Error::Plan(format!("--epsilon or --delta is unusable: {problem}"));
        let precision = Precision::new(self.epsilon, self.delta).map_err(wrong)?;
        Ok(if self.algorithm == Ranking::Sketch { Algorithm::Sketch(precision) } else { Algorithm::Exact })
    }

    /// Tells the pipeline all that its results depend on, by the flags' names.
    /// A service may change its lists of allowed labels at any restart.
    pub fn describe(&self, settings: &Settings, pipeline: &Pipeline, is_service: bool) {
        let Settings { series, by, top, watermarks, min_watch, timezone, fields, reconcile, emit } = settings;
        let scopes = by.names();
        pipeline
            .depends_on("--window", series.iter().map(|series| &*series.name).collect::<Vec<_>>().join(" "));
        let lists = if is_service { String::new() } else { self.scopes.describe_lists() };
        pipeline
            .depends_on("--by", if scopes.is_empty() { "none".into() } else { scopes.join(" ") } + &lists);
        pipeline.depends_on("--top", top);
        pipeline.depends_on_adjustable("--out-of-order", watermarks.out_of_order);
        pipeline.depends_on_adjustable("--lateness", watermarks.lateness);
        pipeline.depends_on("--min-watch", min_watch);
        pipeline.depends_on("--timezone", timezone.iana_name().unwrap_or_default());
        pipeline.depends_on("--no-reconcile", if *reconcile { "not given" } else { "given" });
        pipeline.depends_on("--emit", format!("{emit:?}").to_lowercase());
        pipeline.depends_on(
            "--algorithm",
            match self.algorithm {
                Ranking::Exact => "exact".into(),
                Ranking::Sketch => {
                    format!("sketch with --epsilon {} and --delta {}", self.epsilon, self.delta)
                }
            },
        );
        for field in Field::ALL {
            let (column, more) = (
                fields.column(field).unwrap_or("switched off"),
                (field == Field::EventTime).then(|| self.input.describe()),
            );
            pipeline.depends_on(&format!("--field {field}"), format!("{column}{}", more.unwrap_or_default()));
        }
    }

    pub fn settings(&self, reconcile: bool, emit: Emit) -> Result<Settings> {
        if self.refresh == Span::ZERO {
            return Err(Error::Plan("--refresh must be longer than 0s".into()));
        }
        let mut series: Vec<Series> = Vec::new();
        for name in
            self.window.iter().flat_map(|names| names.split([' ', ','])).filter(|name| !name.is_empty())
        {
            if series.iter().all(|earlier| earlier.name != name) {
                let wrong = |problem| {
                    Error::Plan(format!(
                        "the window {name} is unusable: {problem}; choose others with --window"
                    ))
                };
                if series.len() == MAX_SERIES {
                    return Err(Error::Plan(format!(
                        "--window names more than the limit of {MAX_SERIES} series"
                    )));
                }
                series.push(Series::parse(name, self.refresh, &self.timezone).map_err(wrong)?);
            }
        }
        if series.is_empty() {
            return Err(Error::Plan("--window must name at least one series, such as 1h/1m".into()));
        }
        let mut fields = FieldMap::default();
        fields.time_format = self.input.get_time_format();
        for assignment in [&self.config_field, &self.environment_field, &self.field].into_iter().flatten() {
            fields
                .assign(assignment)
                .map_err(|problem| Error::Plan(format!("--field {assignment}: {problem}")))?;
        }
        let by = |scope| self.by.contains(&scope) || self.by.is_empty() && self.algorithm == Ranking::Exact;
        Ok(Settings {
            series,
            by: Dimensions { region: by(By::Region), category: by(By::Category), both: by(By::Both) },
            top: self.top.unwrap_or(DEFAULT_TOP),
            watermarks: Watermarks::out_of_order(self.out_of_order).allowed_lateness(self.lateness),
            min_watch: self.min_watch,
            timezone: self.timezone.clone(),
            fields,
            reconcile,
            emit,
        })
    }
}
