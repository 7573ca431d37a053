//! Views by the hour, month and year.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tidewheel_connectors::stores::{ClickHouse, Sums};
use tidewheel_dataflow::{EventTime, Row, Span, Stream, Text};

use crate::Cell;

/// What all versions can hold: from 1970-01-02 to 2105-12-30.
const RANGE_MILLIS: (i64, i64) = (86_400_000, 4_291_574_400_000);

#[derive(Clone, Serialize, Deserialize)]
struct Dates {
    /// In seconds.
    hour: i64,
    month: Text,
    year: Text,
}

impl Dates {
    fn of(pane: EventTime, zone: &TimeZone) -> Self {
        let time = EventTime::from_millis(pane.millis().clamp(RANGE_MILLIS.0, RANGE_MILLIS.1));
        let day =
            zone.to_datetime(Timestamp::from_millisecond(time.millis()).expect("it is in range")).date();
        let [month, year] =
            [day.first_of_month(), day.first_of_year()].map(|first| Text::new(&first.to_string()));
        Self { hour: time.floor(Span::hours(1)).millis() / 1000, month, year }
    }
}

pub(super) fn write(store: &ClickHouse, counts: Stream<Cell>, zone: &TimeZone) {
    let texts = ["video_id", "region", "category"];
    let times = [("hour", "DateTime('UTC')"), ("month", "Date"), ("year", "Date")];
    let sums = Sums::new("views", &[times, texts.map(|name| (name, "String"))].concat());
    let levels = [("video_views", "hour"), ("video_views_month", "month"), ("video_views_year", "year")];
    let sums = levels.iter().fold(sums, |sums, (name, time)| sums.by(name, &[&[*time], &texts[..]].concat()));
    let zone = zone.clone();
    let date = move |rows: Vec<Row<Cell>>| {
        let mut known: Vec<(EventTime, Dates)> = Vec::new();
        let dated = |row: Row<Cell>| {
            let place = known.binary_search_by_key(&row.time, |(pane, _)| *pane).unwrap_or_else(|place| {
                known.insert(place, (row.time, Dates::of(row.time, &zone)));
                place
            });
            row.map(|cell| (known[place].1.clone(), cell))
        };
        rows.into_iter().map(dated).collect()
    };
    counts.operator("clickhouse", |counts| {
        store.write_sums(
            counts.map_rows("dates", date),
            sums,
            |(dates, (video, scope)): &(Dates, Cell), _, line| {
                line.integer(dates.hour);
                for text in [&dates.month, &dates.year, video, &scope.region, &scope.category] {
                    line.short_text(text);
                }
            },
        );
    });
}
