//! What a run tells the person at the terminal.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use tidewheel::connectors::files::Files;
use tidewheel::connectors::is_same_name;
use tidewheel::job::{counted, printable};
use tidewheel::leaderboard::{Algorithm, Counters, Dimensions, Field, FieldMap, Series, Settings};
use tidewheel::operators::Windows;
use tidewheel::{EventTime, Span, Timing};

/// More than one late record in so many are no stragglers.
const UNUSUALLY_LATE: u64 = 5;

/// Which column feeds which field, as far as the start of each file shows.
pub fn columns(fields: &FieldMap, files: &Files) -> String {
    let found = files.columns_found();
    let feeding = |column: &str| {
        let exact = found.iter().find(|name| *name == column);
        exact.or_else(|| found.iter().find(|name| is_same_name(name, column)))
    };
    let (mut fed, mut absent, mut off) = (Vec::new(), Vec::new(), Vec::new());
    for field in Field::ALL {
        match fields.column(field) {
            Some(column) if let Some(name) = feeding(column) => {
                fed.push(format!("{field} <- {}", printable(name)))
            }
            Some(column) if fields.expects(field) => fed.push(format!("{field} <- {column} (not seen yet)")),
            Some(_) => absent.push(field.to_string()),
            None => off.push(field.to_string()),
        }
    }
    let is_read = |name: &str| {
        Field::ALL.iter().filter_map(|field| fields.column(*field)).any(|column| is_same_name(name, column))
    };
    let ignored =
        found.iter().filter(|name| !is_read(name)).map(|name| printable(&format!("{name:.40}"))).collect();
    let lists = [
        ("Fields", fed),
        ("Not in the first records", absent),
        ("Switched off", off),
        ("Ignored columns", ignored),
    ];
    let lines = lists.iter().filter(|(_, names)| !names.is_empty());
    lines.map(|(label, names)| format!("{label}: {}", names.join(", "))).collect::<Vec<_>>().join("\n")
}

/// How much memory the sketches take, if there are any.
pub fn sketches(algorithm: Algorithm, settings: &Settings, refresh: Span) -> Option<String> {
    let Algorithm::Sketch(precision) = algorithm else { return None };
    let lateness = Timing::new(refresh, settings.watermarks.lateness).lateness().millis() as u64;
    let of = |series: &Series| match series.windows {
        Windows::Sliding { step, .. } => {
            series.windows.buckets() as u64 + lateness.div_ceil(step.millis() as u64)
        }
        Windows::Calendar(..) => 2,
    };
    // Each series has one more for the sum of a window.
    let count: u64 = settings.series.iter().map(|series| of(series) + 1).sum();
    let (size, each) =
        (ByteSize(count.saturating_mul(precision.bytes())).display().si(), settings.by != Dimensions::NONE);
    Some(format!(
        "Sketches: {count} of {precision} take up to {size} of memory{}, or twice that if views are taken back throughout.",
        if each { " for each scope" } else { "" }
    ))
}

/// Says that `column` feeds `delta`.
pub fn describe_weighting(column: &str) -> String {
    format!(
        "Counts are weighted by the column `{}`: a record that has it counts that many views, not one. If it is not a \
         number of views, switch that off with --field delta=",
        printable(column)
    )
}

/// What was counted, what was not, and why.
pub fn summary(counters: &Counters, settings: &Settings, has_rejects: bool, took: Duration) -> String {
    let totals = counters.summary();
    let counts = counters.source.counts();
    let first_invalid =
        counts.first_invalid.map_or_else(String::new, |first| format!("the first is {first}"));
    let late = match settings.reconcile {
        true => "their pane had closed; reconciled boards count them",
        false => "their pane had closed; raise --lateness to count them",
    };
    let kinds = [
        (totals.accepted, "accepted", "each a view, unless a bot, ineligible or a reload".into()),
        (totals.repeated, "repeated", "retries and corrections of an event already seen".into()),
        (totals.short, "short", format!("watched for less than {} (--min-watch)", settings.min_watch)),
        (totals.late, "late", late.into()),
        (totals.future, "future", "dated more than a day ahead of this machine's clock".into()),
        (totals.invalid, "invalid", first_invalid),
    ];
    let views = match u64::try_from(totals.views) {
        Ok(views) => counted(views, "view"),
        Err(_) => format!("{} views", totals.views),
    };
    let (read, seconds) = (counted(totals.read, "record"), took.as_secs_f64());
    let width = HumanCount(totals.read).to_string().len();
    let before = if settings.reconcile && totals.late > 0 { " before reconciliation" } else { "" };
    let mut text = format!("Read {read} in {seconds:.2} s, and counted {views}{before}.");
    if let (Some(earliest), Some(latest)) = (counts.earliest, counts.latest) {
        text += &format!("\nTheir times run from {earliest} to {latest}.");
    }
    for (count, kind, why) in kinds.into_iter().filter(|(count, ..)| *count > 0) {
        text += &format!("\n  {:>width$} {kind:<8}  {why}", HumanCount(count).to_string());
    }
    if totals.late > totals.read / UNUSUALLY_LATE {
        let outcome = match settings.reconcile {
            true => "The last revision of each board has them all; --emit last writes only those.",
            false => "These boards lack them; leave out --no-reconcile, or sort it by time.",
        };
        text += &format!(
            "\nSo many are late because the input is not in time order, as when an export is sorted by user or newest first.\n{outcome}"
        );
    }
    let is_in_1970 = |latest: EventTime| latest < EventTime::from_millis(0) + Span::days(365);
    if counts.latest.is_some_and(is_in_1970) || totals.future > totals.read / 2 {
        text += "\nNumbers are read as Unix times. If they are not, give --time-format or --time-unit.";
    }
    if let Some(error) = counters.ranking_error() {
        text += &format!(
            "\nAgainst exact counts, {} of {} final boards were off. They had {:.2}% of the true entries, no count was off by \
             more than {}, and {} were beyond their error bound.",
            HumanCount(error.wrong_boards),
            HumanCount(error.boards),
            100.0 * error.recall,
            HumanCount(error.largest_count_error),
            HumanCount(error.beyond_bound)
        );
    }
    if !has_rejects && totals.late + totals.future + totals.invalid > 0 {
        text += "\nAdd --rejects FILE to keep the invalid, future and late records.";
    }
    text
}
