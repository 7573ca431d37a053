//! Numbers, times, flags and heartbeats.

use tidewheel::connectors::{TimeFormat, Value};
use tidewheel::leaderboard::{FieldMap, Series};
use tidewheel::prelude::*;

#[path = "../../server/src/heartbeat.rs"]
#[expect(dead_code)]
mod heartbeat;

pub fn check(input: &[u8]) {
    if let Ok(heartbeat) = heartbeat::Heartbeat::read(input) {
        let (playbacks, now) =
            (heartbeat::Playbacks::new(b"key", Span::seconds(30), None), EventTime::from_seconds(1));
        assert_eq!(playbacks.hear(&heartbeat, now, now).is_ok(), heartbeat.token.is_none());
    }
    let Ok(text) = str::from_utf8(input) else { return };
    let (value, zone) = (Value::of_text(text), TimeZone::get("America/St_Johns").unwrap());
    if let Ok(whole) = text.parse::<i64>() {
        assert_eq!((value.integer(), value.number()), (Ok(Some(whole)), Ok(Some(whole as f64))));
    } else if let Ok(Some(whole)) = value.integer() {
        assert_eq!(text.trim().parse(), Ok(whole as f64));
    }
    if let Ok(Some(time)) = value.time(&zone)
        && time < EventTime::now()
    {
        assert_eq!(Value::of_text(&time.to_string()).time(&zone), Ok(Some(time)));
    }
    if let Some((format, time)) = text.split_once('#')
        && let Ok(format) = format.parse::<TimeFormat>()
    {
        Value::of_text(time).time_in(Some(&format), &zone).ok();
    }
    if let Ok(span) = text.parse::<Span>() {
        assert_eq!(span.to_string().parse(), Ok(span));
    }
    if !text.starts_with(['d', 'm', 'y']) {
        Series::parse(text, Span::MILLISECOND, &zone).ok();
    }
    FieldMap::default().assign(text).ok();
}
