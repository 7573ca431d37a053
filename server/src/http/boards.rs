//! `GET /trending` and `GET /api/v1/videos/top`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tidewheel_connectors::Value;
use tidewheel_dataflow::{EventTime, Span};
use tidewheel_leaderboard::{LONGEST_LABEL, MAX_TOP, Scope, Series};
use tidewheel_operators::Windows;
use utoipa::IntoParams;

use super::answers::{Answer, Question, Selection};
use super::description::{Board, Failures};
use super::problem::{Parameters, Problem};
use super::{Server, Shared};

const CACHING: HeaderValue = HeaderValue::from_static("public, max-age=10, stale-while-revalidate=5");
pub const TRENDING_K: usize = 100;
const TOP_K: usize = 10;

/// Picks the boards of one series and scope. An empty parameter is an absent one.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Choice {
    /// A series as it was given to `--window`, or just its size. By default the hour, or else the first.
    window: Option<String>,
    /// By default, all regions.
    #[param(max_length = 256)]
    region: Option<String>,
    /// Another name for `region`.
    #[param(max_length = 256)]
    country: Option<String>,
    /// By default, all categories.
    #[param(max_length = 256)]
    category: Option<String>,
    /// How many entries at most.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 10_000)]
    k: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Version {
    /// The end of a window, as RFC 3339 text or a Unix time. By default, the newest.
    end: Option<String>,
    /// In place of `end`: a time, which selects the first window that ends after it.
    at: Option<String>,
    /// A revision of that window's board. By default, the last.
    #[param(value_type = Option<u64>)]
    revision: Option<String>,
}

fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|text| !text.is_empty())
}

/// The series that is called `name`, or else the first that has such windows, or such a size.
pub fn find_series(all: &[Series], name: &str) -> Option<usize> {
    let (size, step) = name.split_once('/').map_or((name, None), |(size, step)| (size, Some(step)));
    let fits = |series: &Series| match series.windows {
        Windows::Sliding { size: own_size, step: own_step } => {
            size.parse::<Span>() == Ok(own_size) && step.is_none_or(|step| step.parse() == Ok(own_step))
        }
        Windows::Calendar(..) => false,
    };
    all.iter().position(|series| series.name == name).or_else(|| all.iter().position(fits))
}

impl Choice {
    pub fn select(&self, server: &Server, has_titles: bool, default_k: usize) -> Result<Selection, Problem> {
        let settings = &server.service.options.settings;
        let series = match given(&self.window) {
            None => find_series(&settings.series, "1h").unwrap_or(0),
            Some(name) => find_series(&settings.series, name).ok_or_else(|| {
                let names: Vec<_> = settings.series.iter().map(|series| &*series.name).collect();
                Problem::bad_request(format!(
                    "there is no window {name:.40}; the windows are {}",
                    names.join(", ")
                ))
            })?,
        };
        let k =
            given(&self.k).map_or(Some(default_k), |k| k.parse().ok()).filter(|k| (1..=MAX_TOP).contains(k));
        let k =
            k.ok_or_else(|| Problem::bad_request(format!("k must be a whole number from 1 to {MAX_TOP}")))?;
        if [&self.region, &self.country, &self.category]
            .into_iter()
            .flatten()
            .any(|it| it.len() > LONGEST_LABEL)
        {
            return Err(Problem::bad_request(format!(
                "a region or a category has at most {LONGEST_LABEL} bytes"
            )));
        }
        let (region, category) = (given(&self.region).or(given(&self.country)), given(&self.category));
        let (is_counted, by) = match (region, category) {
            (None, None) => (true, ""),
            (Some(_), None) => (settings.by.region, "region"),
            (None, Some(_)) => (settings.by.category, "category"),
            (Some(_), Some(_)) => (settings.by.both, "region,category"),
        };
        if !is_counted {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("this service has no boards by {by}; see its --by"),
            ));
        }
        let scope = Scope::new(region.unwrap_or(""), category.unwrap_or(""));
        Ok(Selection { series, scope, k: k.min(settings.top), has_titles })
    }
}

/// Parses the query parameter `name`.
pub fn parse_time(
    server: &Server,
    name: &str,
    parameter: &Option<String>,
) -> Result<Option<EventTime>, Problem> {
    // In a query, the plus sign of an offset stands for a space.
    let text = given(parameter).unwrap_or_default().replace(' ', "+");
    let time = Value::of_text(&text).time(&server.service.options.settings.timezone);
    time.map_err(|expected| Problem::bad_request(format!("{name} must be {expected}")))
}

async fn board(
    server: &Arc<Server>,
    of: Selection,
    version: Version,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let (end, at) = (parse_time(server, "end", &version.end)?, parse_time(server, "at", &version.at)?);
    let end = end.or(at.map(|at| server.service.history.window_at(of.series, at).end));
    let revision = given(&version.revision).map(str::parse).transpose();
    let revision = revision.map_err(|_| Problem::bad_request("revision must be a whole number, from 0"))?;
    let Answer { body, etag, .. } = server.answer(Question::Board { of, end, revision }).await?;
    // A proxy that compresses makes the tag weak.
    let known = headers.get_all(header::IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
    let is_known = known
        .flat_map(|list| list.split(','))
        .any(|tag| tag.trim() == "*" || tag.trim().trim_start_matches("W/") == etag);
    let caching = [(header::ETAG, etag), (header::CACHE_CONTROL, CACHING)];
    Ok(match is_known {
        true => (StatusCode::NOT_MODIFIED, caching).into_response(),
        false => (caching, [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body)
            .into_response(),
    })
}

/// A board
///
/// The newest revision of the newest window, with up to 100 entries by default. A scope with no views in
/// it has no entries and revision 0.
#[utoipa::path(get, path = "/trending", tag = "boards", params(Choice, Version),
    responses((status = OK, description = "The board", body = Board), (status = NOT_MODIFIED, description = "It has that ETag"), Failures))]
pub async fn get_trending(
    State(server): Shared,
    Parameters(choice): Parameters<Choice>,
    Parameters(version): Parameters<Version>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    board(&server, choice.select(&server, false, TRENDING_K)?, version, &headers).await
}

/// A board with titles
///
/// As `/trending`, with up to 10 entries by default, and each video's title from the catalog.
#[utoipa::path(get, path = "/api/v1/videos/top", tag = "boards", params(Choice, Version),
    responses((status = OK, description = "The board", body = Board), (status = NOT_MODIFIED, description = "It has that ETag"), Failures))]
pub async fn get_top(
    State(server): Shared,
    Parameters(choice): Parameters<Choice>,
    Parameters(version): Parameters<Version>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    board(&server, choice.select(&server, true, TOP_K)?, version, &headers).await
}
