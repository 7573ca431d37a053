//! A leaderboard on a record type of your own: the most viewed videos of the last hour, overall and
//! by region, as numbered revisions. `leaderboard/src/pipeline.rs` is the full one, from the same operators.
//!
//! ```sh
//! cargo run -- generate --events 2000 --minutes 3 | cargo run --example leaderboard
//! ```

use serde::{Deserialize, Serialize};
use tidewheel::Fingerprint;
use tidewheel::operators::{Combine, Copies, Deduplicate, Emit, Revision, Revisions};
use tidewheel::prelude::*;

const REFRESH: Span = Span::minutes(1);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct View {
    event_id: String,
    video_id: String,
    event_time: i64,
    region: String,
    watch_seconds: f64,
    #[serde(default)]
    bot: bool,
    #[serde(default)]
    eligibility_version: u32,
}

impl View {
    fn time(&self) -> EventTime {
        EventTime::from_millis(self.event_time)
    }
}

fn watermarks() -> Watermarks {
    Watermarks::out_of_order(Span::seconds(30)).allowed_lateness(Span::minutes(2))
}

/// Boards are by region, or by `None` for all regions.
fn boards(views: Stream<View>) -> Stream<Revision<Option<String>, String>> {
    let top = TopK { k: 3, series: vec![Windows::sliding(Span::hours(1), REFRESH)], provisional: true };
    let id = |view: &View| Some(Fingerprint::of(view.event_id.as_bytes()));
    views
        .deduplicate_by(id, |view| std::cmp::Reverse(view.eligibility_version), &Copies::default())
        .filter(|view| view.watch_seconds >= 30.0 && !view.bot)
        .combine(|view| ((view.video_id, view.region), 1))
        .top_k(top, |region| [None, Some(region.clone())])
        .revisions(None, Emit::All)
}

fn main() -> ExitCode {
    tidewheel::main(REFRESH, |job| {
        let views = job.read(files::json(job.inputs())).event_time(View::time, watermarks()).drop_rejects();
        boards(views).write(files::json_lines(job.output()));
    })
}

#[test]
fn a_correction_revises_the_board() {
    let view = |id: &str, video: &str| View {
        event_id: id.into(),
        video_id: video.into(),
        watch_seconds: 60.0,
        ..View::default()
    };
    let test = tidewheel::testing::Harness::new(REFRESH);
    let (input, views) = test.input(View::time, watermarks());
    let first_global = boards(views)
        .filter(|revision| revision.board.group.is_none() && revision.board.window.end.millis() == 60_000);
    let leaders = first_global.map(|revision| (revision.number, revision.entries[0].key.clone())).collect();
    let mut run = test.start();

    input.send([view("1", "a"), view("2", "b"), view("2", "b")]);
    run.advance_to(EventTime::from_seconds(60));
    assert_eq!(leaders.take(), [(1, "a".into())]);

    input.send([View { bot: true, eligibility_version: 1, ..view("1", "a") }]);
    run.advance_to(EventTime::from_seconds(120));
    assert_eq!(leaders.take(), [(2, "b".into())]);
}
