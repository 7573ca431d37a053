//! Trending hashtags: the three most used in the last ten minutes, every five minutes.
//! One window feeds another, and a late post revises both.
//!
//! ```sh
//! cargo run --example hashtags -- examples/data/posts.jsonl
//! ```

use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;

const REFRESH: Span = Span::seconds(10);
const STEP: Span = Span::minutes(5);

#[derive(Clone, Serialize, Deserialize)]
struct Post {
    text: String,
    at: EventTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trending {
    until: EventTime,
    tags: Vec<(String, u64)>,
}

fn watermarks() -> Watermarks {
    Watermarks::out_of_order(Span::seconds(30)).allowed_lateness(Span::minutes(10))
}

fn trending(posts: Stream<Post>) -> Stream<Trending> {
    posts
        .flat_map(|post| {
            post.text
                .split_whitespace()
                .filter(|word| word.starts_with('#'))
                .map(str::to_lowercase)
                .collect::<Vec<_>>()
        })
        .key_by(String::clone)
        .window(Windows::sliding(Span::minutes(10), STEP))
        .count()
        .key_by(|_| ())
        .window(Windows::tumbling(STEP))
        .top_n(3, |uses| uses.value)
        .map(|top| Trending {
            until: top.window.end,
            tags: top.value.into_iter().map(|uses| (uses.key, uses.value)).collect(),
        })
}

fn main() -> ExitCode {
    tidewheel::main(REFRESH, |job| {
        let posts = job
            .read(files::json::<Post>(job.inputs()))
            .event_time(|post| post.at, watermarks())
            .drop_rejects();
        trending(posts).upserts(|trending| trending.until).write(files::json_lines(job.output()));
    })
}

#[test]
fn a_late_post_changes_the_leader() {
    let minute = |minute: i64| EventTime::from_seconds(minute * 60);
    let post = |text: &str| Post { text: text.into(), at: minute(1) };
    let test = tidewheel::testing::Harness::new(REFRESH);
    let (input, posts) = test.input(|post: &Post| post.at, watermarks());
    let trending = test.observe(trending(posts));
    let mut run = test.start();

    input.send([post("#cats and #dogs"), post("more #Cats")]);
    run.advance_to(minute(5));
    assert_eq!(
        trending.current(),
        [Trending { until: minute(5), tags: vec![("#cats".into(), 2), ("#dogs".into(), 1)] }]
    );

    input.send([post("#dogs #dogs")]);
    run.advance_to(minute(6));
    assert_eq!(
        trending.current(),
        [Trending { until: minute(5), tags: vec![("#dogs".into(), 3), ("#cats".into(), 2)] }]
    );
}
