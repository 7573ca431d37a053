//! `GET /api/v1/boards`: what there is to pick from.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use tidewheel_dataflow::{EventTime, Result, Text};
use tidewheel_leaderboard::Scope;
use tidewheel_operators::Windows;
use utoipa::ToSchema;

use super::answers::Question;
use super::description::Failures;
use super::problem::Problem;
use super::{Server, Shared};
use crate::Options;
use crate::watching::Published;

/// How many regions, and how many categories, are listed.
const LISTED: usize = 1_000;

/// The boards of this service.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// Changes when the boards start a new history: with a new state, a rollback or a rebuild.
    epoch: String,
    series: Vec<SeriesOverview>,
    /// Those with views in a newest window.
    regions: Vec<String>,
    categories: Vec<String>,
    /// The scopes that have boards, beside the global one.
    by: Vec<&'static str>,
    top: usize,
    refresh_millis: i64,
    lateness_millis: i64,
    /// The last tick that is published.
    #[schema(value_type = Option<String>, format = DateTime)]
    as_of: Option<EventTime>,
    stale: bool,
    demo: bool,
}

/// A series, and its newest window.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SeriesOverview {
    name: String,
    /// The time between the ends of two windows. Null for calendar windows.
    step_millis: Option<i64>,
    #[schema(value_type = String, format = DateTime)]
    window_start: EventTime,
    #[schema(value_type = String, format = DateTime)]
    window_end: EventTime,
}

pub fn describe(server: &Server, Published { shelf, is_stale, rollbacks, .. }: &Published) -> Result<String> {
    let (Options { settings, is_demo, .. }, timing) =
        (&server.service.options, server.service.history.timing);
    let scopes = shelf.scopes()?;
    let list = |part: fn(&Scope) -> &Text| {
        let all: BTreeSet<_> = scopes.iter().map(part).filter(|text| !text.is_empty()).collect();
        all.into_iter().take(LISTED).map(Text::to_string).collect()
    };
    let series = settings.series.iter().enumerate().map(|(number, series)| {
        let window = shelf.newest(number);
        let step_millis =
            if let Windows::Sliding { step, .. } = series.windows { Some(step.millis()) } else { None };
        SeriesOverview {
            name: series.name.clone(),
            step_millis,
            window_start: window.start,
            window_end: window.end,
        }
    });
    let overview = Overview {
        epoch: format!("{}-{rollbacks}", server.job_fingerprint),
        series: series.collect(),
        regions: list(|scope| &scope.region),
        categories: list(|scope| &scope.category),
        by: settings.by.names(),
        top: settings.top,
        refresh_millis: timing.refresh().millis(),
        lateness_millis: timing.lateness().millis(),
        as_of: shelf.tick.map(|tick| tick.time()),
        stale: *is_stale,
        demo: *is_demo,
    };
    Ok(serde_json::to_string(&overview).expect("text and numbers serialize"))
}

/// The windows, regions and categories
#[utoipa::path(get, path = "/api/v1/boards", tag = "boards",
    responses((status = OK, description = "What there is to pick from", body = Overview), Failures))]
pub async fn get_overview(State(server): Shared) -> Result<impl IntoResponse, Problem> {
    let body = server.answer(Question::Overview).await?.body;
    Ok(([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-cache")], body))
}
