//! Click-to-impression attribution: a click counts if its ad was shown in the ten minutes before,
//! and costs what the campaign's price was when it happened.
//!
//! ```sh
//! cargo run --example attribution -- examples/data/ads.jsonl
//! ```

use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;

const REFRESH: Span = Span::seconds(1);

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Event {
    Impression { id: String, campaign: String, at: EventTime },
    Click { impression: String, at: EventTime },
    Price { campaign: String, cents: u64, at: EventTime },
}

impl Event {
    fn at(&self) -> EventTime {
        let (Self::Impression { at, .. } | Self::Click { at, .. } | Self::Price { at, .. }) = self;
        *at
    }
}

/// What each campaign owes for each hour, in cents.
fn charges(events: Stream<Event>) -> Stream<Windowed<String, u64>> {
    let impressions = events.clone().flat_map(|event| match event {
        Event::Impression { id, campaign, .. } => Some((id, campaign)),
        _ => None,
    });
    let clicks = events.clone().flat_map(|event| match event {
        Event::Click { impression, .. } => Some(impression),
        _ => None,
    });
    let prices = events.flat_map(|event| match event {
        Event::Price { campaign, cents, .. } => Some((campaign, cents)),
        _ => None,
    });

    let first_clicks = clicks.key_by(String::clone).deduplicate(Span::hours(1));
    first_clicks
        .key_by(String::clone)
        .interval_join(impressions.key_by(|(id, _)| id.clone()), Span::minutes(10), Span::ZERO)
        .map(|(_, (_, campaign))| campaign)
        .key_by(String::clone)
        .join_as_of(prices.key_by(|(campaign, _)| campaign.clone()))
        .key_by(|(campaign, _)| campaign.clone())
        .window(Windows::tumbling(Span::hours(1)))
        .sum(|(_, price)| price.as_ref().map_or(0, |(_, cents)| *cents))
}

fn main() -> ExitCode {
    tidewheel::main(REFRESH, |job| {
        let events = job
            .read(files::json(job.inputs()))
            .event_time(Event::at, Watermarks::out_of_order(Span::minutes(1)));
        charges(events.fail_on_rejects()).write(files::json_lines(job.output()));
    })
}

#[test]
fn only_the_first_timely_click_is_charged_at_the_price_of_its_time() {
    let at = EventTime::from_seconds;
    let shown =
        |id: &str, second| Event::Impression { id: id.into(), campaign: "shoes".into(), at: at(second) };
    let click = |id: &str, second| Event::Click { impression: id.into(), at: at(second) };
    let price = |cents, second| Event::Price { campaign: "shoes".into(), cents, at: at(second) };
    let events = [
        [price(10, 0), price(300, 100)],
        [shown("a", 10), click("a", 20)],
        [click("a", 25), click("never shown", 30)],
        [shown("b", 90), click("b", 110)],
        [shown("c", 120), click("c", 721)],
    ];
    let charges = tidewheel::testing::results(
        events.into_iter().flatten().map(|event| (event.at().millis() / 1000, event)),
        charges,
    );
    assert_eq!(charges.iter().map(|charge| charge.value).collect::<Vec<_>>(), [310]);
}
