//! Seeded settings and streams, dense in everything that the rules tell apart.

use jiff::tz::TimeZone;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::model::{FAR_FUTURE, Line, Rules, Series, View, stamp};

fn pick<T: Clone>(rng: &mut impl Rng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

pub fn rules(rng: &mut impl Rng) -> Rules {
    let refresh = pick(rng, &[4_000, 10_000, 20_000, 60_000, 60_000]);
    let mut series: Vec<_> = (0..rng.random_range(1..=3))
        .map(|_| {
            match (
                refresh * pick(rng, &[1, 1, 1, 2, 5]),
                pick(rng, &[1, 2, 3, 7, 12]),
                rng.random_range(0..8),
            ) {
                (.., 0) => ("day".to_owned(), Series::Day),
                (.., 1) => ("month".to_owned(), Series::Month),
                (step, steps, _) => (
                    format!("{}s/{}s", step * steps / 1000, step / 1000),
                    Series::Sliding { size: step * steps, step },
                ),
            }
        })
        .collect();
    series.sort_by_key(|(name, _)| name.clone());
    series.dedup_by_key(|(name, _)| name.clone());
    Rules {
        series,
        zone: TimeZone::get(pick(rng, &["UTC", "UTC", "Europe/London", "Asia/Kathmandu"])).unwrap(),
        by: [(); 3].map(|()| rng.random_bool(0.4)),
        top: pick(rng, &[1, 1, 2, 3, 5, 100]),
        refresh,
        out_of_order: pick(rng, &[0, 1_000, 30_000, 95_000]),
        lateness: pick(rng, &[0, 1, refresh, 2 * refresh, 5 * refresh, 20 * refresh]),
        min_watch: pick(rng, &[0, 30_000]),
        reconcile: rng.random_bool(0.7),
    }
}

pub fn partitions(rng: &mut impl Rng, rules: &Rules, records: usize) -> Vec<Vec<Line>> {
    // Each is shortly before a midnight: the epoch's, and one that ends a month.
    let mut now =
        pick(rng, &[0, 1_780_272_000_000, 1_780_272_000_000]) - rng.random_range(0..10) * rules.refresh;
    let (videos, sessions) = (pick(rng, &[2, 6, 40, 400]), pick(rng, &[1, 3, 50]));
    let (pace, copies) =
        (rules.refresh * pick(rng, &[5, 40, 150]) / records as i64 + 1, pick(rng, &[0.1, 0.3, 0.6]));
    let (grain, deltas) = (pick(rng, &[1, 1_000, 10_000]), pick(rng, &[0.0, 0.1, 0.8]));
    let mut partitions = vec![Vec::new(); rng.random_range(1..=4)];
    let mut earlier: Vec<View> = Vec::new();
    for index in 0..records {
        now += if rng.random_ratio(1, records as u32) {
            30 * rules.refresh
        } else {
            rng.random_range(0..=2 * pace)
        };
        let delay = match rng.random_range(0..200) {
            0 => -pick(rng, &[3 * rules.refresh, 86_400_000, FAR_FUTURE + 86_400_000]),
            1..50 => rng.random_range(0..rules.out_of_order + rules.lateness + 3 * rules.refresh),
            _ => rng.random_range(0..=rules.refresh / 4),
        };
        let most_popular = rng.random_range(1..=videos);
        let fresh = View {
            id: rng.random_bool(0.9).then(|| format!("event {index}")),
            video: match rng.random_range(0..most_popular) {
                video if video % 3 == 0 => format!("{video}"),
                video if video % 3 == 1 => format!("é\"{video},"),
                video => format!("a video with a long id {video}"),
            },
            time: (now - delay).div_euclid(grain) * grain,
            session: rng.random_bool(0.7).then(|| format!("s{}", rng.random_range(0..sessions))),
            region: pick(rng, &[None, Some("us"), Some("US"), Some("ß")]).map(String::from),
            category: pick(rng, &[None, Some("Music"), Some("music"), Some("SCIENCE & TECHNOLOGY")])
                .map(String::from),
            watch_seconds: pick(rng, &[None, Some(29), Some(30), Some(30), Some(500), Some(500)]),
            eligible: rng.random_bool(0.9),
            version: pick(rng, &[0, 0, 0, 0, 1, 2, -1]),
            delta: rng.random_bool(deltas).then(|| rng.random_range(-4..=5)),
        };
        let reach = pick(rng, &[1, 5, 50, records]).min(earlier.len());
        let view =
            match earlier[earlier.len() - reach..].choose(rng).filter(|_| rng.random_bool(copies)).cloned() {
                None => fresh,
                Some(old) => match rng.random_range(0..6) {
                    0 => old,
                    1 => View { version: old.version + 1, eligible: !old.eligible, ..old },
                    2 => View { time: fresh.time, ..old },
                    3 => View { id: fresh.id, time: old.time + rng.random_range(-15..15) * 1_000, ..old },
                    4 => View { video: fresh.video, ..old },
                    _ => View { id: old.id, ..fresh },
                },
            };
        earlier.push(view.clone());
        let partition = rng.random_range(0..partitions.len());
        partitions[partition].push(Line::View(view));
        if rng.random_bool(0.02) {
            partitions[partition].push(pick(rng, &[Line::Invalid, Line::Blank]));
        }
    }
    partitions
}

const COLUMNS: [&str; 10] = [
    "eventId",
    "videoId",
    "eventTime",
    "sessionId",
    "region",
    "category",
    "watchSeconds",
    "eligible",
    "eligibilityVersion",
    "delta",
];

/// The text of a partition, as JSON Lines or CSV. A CSV header takes the place of a first blank line.
pub fn render(rng: &mut impl Rng, lines: &mut Vec<Line>) -> String {
    let is_csv = rng.random_bool(0.3);
    let render_line = |line: &Line| {
        let view = match line {
            Line::View(view) => view,
            Line::Invalid => return r#"{"videoId":"a","eventTime":"never"}"#.into(),
            Line::Blank => return String::new(),
        };
        let is_unambiguous = view.time > 100_000_000_000;
        let time =
            if is_unambiguous && rng.random_bool(0.8) { json!(view.time) } else { json!(stamp(view.time)) };
        let View { id, video, session, region, category, watch_seconds, eligible, version, delta, .. } = view;
        let values =
            json!([id, video, time, session, region, category, watch_seconds, eligible, version, delta]);
        let values = values.as_array().unwrap().iter();
        if is_csv {
            let field = |value: &Value| match value {
                Value::Null => String::new(),
                Value::String(text) if text.contains(',') => format!("\"{}\"", text.replace('"', "\"\"")),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            return values.map(field).collect::<Vec<_>>().join(",");
        }
        let members =
            COLUMNS.iter().zip(values).filter(|(_, value)| !value.is_null() || rng.random_bool(0.5));
        format!(
            "{{{}}}",
            members.map(|(name, value)| format!("\"{name}\":{value}")).collect::<Vec<_>>().join(",")
        )
    };
    let mut text: Vec<String> = lines.iter().map(render_line).collect();
    if is_csv {
        text.insert(0, COLUMNS.join(","));
        lines.insert(0, Line::Blank);
    }
    text.join("\n")
}
