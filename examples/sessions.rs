//! User sessions: each visit's length, clicks and distinct pages, from CSV.
//!
//! ```sh
//! cargo run --example sessions -- examples/data/clicks.csv
//! ```

use std::path::Path;

use serde::{Deserialize, Serialize};
use tidewheel::operators::aggregate::{Count, Distinct};
use tidewheel::prelude::*;

const REFRESH: Span = Span::seconds(1);
const GAP: Span = Span::minutes(30);

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    user: String,
    page: String,
    at: EventTime,
}

#[derive(Clone, Serialize, Deserialize)]
struct Visit {
    user: String,
    from: EventTime,
    to: EventTime,
    clicks: u64,
    pages: u64,
}

fn visits(pipeline: &Pipeline, paths: &[impl AsRef<Path>]) -> Stream<Visit> {
    pipeline
        .read(files::csv::<Click>(paths))
        .event_time(|click| click.at, Watermarks::out_of_order(Span::minutes(20)))
        .fail_on_rejects()
        .key_by(|click| click.user.clone())
        .session_window(GAP)
        .aggregate((Count, Distinct(|click: &Click| click.page.clone())))
        .map(|Windowed { window, key, value: (clicks, pages) }| Visit {
            user: key,
            from: window.start,
            to: window.end - GAP,
            clicks,
            pages,
        })
}

fn main() -> ExitCode {
    tidewheel::main(REFRESH, |job| visits(job, job.inputs()).write(files::json_lines(job.output())))
}

#[test]
fn the_recorded_clicks_give_the_golden_visits() {
    tidewheel::testing::assert_golden("examples/data/visits.jsonl", REFRESH, |pipeline| {
        visits(pipeline, &["examples/data/clicks.csv"])
    });
}
