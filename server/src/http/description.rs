//! The parts of the OpenAPI description that no handler's own types give.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidewheel_leaderboard::{Field, Settings};
use tidewheel_operators::Windows;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, Response, ResponseBuilder};
use utoipa::{IntoResponses, OpenApi, ToSchema};

use super::problem::{PROBLEM, Problem};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "tidewheel",
        description = "Exact top-K leaderboards of video views, revised as late views and corrections arrive."
    ),
    components(schemas(Problem))
)]
pub struct Description;

/// The ways in which any call can fail.
pub struct Failures;

impl IntoResponses for Failures {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let problem = |(status, meaning): (&str, &str)| {
            let content = Content::new(Some(Ref::from_schema_name("Problem")));
            (
                status.into(),
                ResponseBuilder::new().description(meaning).content(PROBLEM, content).build().into(),
            )
        };
        let refused = "400: the request is wrong. 401 or 403: the token is. 404: there is no such board. 410: it is no \
                       longer kept. 413: the body is too large. 421: process 0 does that. 429: wait for `Retry-After`.";
        [("4XX", refused), ("5XX", "503: the disk, the store or the brokers failed; try again.")]
            .map(problem)
            .into()
    }
}

// Boards and views are written and read by hand, for speed. The tests hold the real ones to these.

/// One revision of one window in one scope. It never changes.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
pub struct Board {
    /// The series.
    window: String,
    #[schema(format = DateTime)]
    window_start: String,
    #[schema(format = DateTime)]
    window_end: String,
    #[schema(required)]
    region: Option<String>,
    #[schema(required)]
    category: Option<String>,
    /// Counts from 1 for each board. It is 0 if there has been none.
    revision: u64,
    #[schema(pattern = "^(provisional|final|reconciled)$")]
    completeness: String,
    /// The tick that published it.
    #[schema(format = DateTime)]
    as_of: String,
    algorithm_version: String,
    /// If counts are estimated: by how many views each may be off, either way.
    error_bound: Option<u64>,
    /// The least chance that a count is within that.
    confidence: Option<f64>,
    entries: Vec<Entry>,
    /// Whether the pipeline is stopped or behind. Events do not have it.
    stale: bool,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
pub struct Entry {
    rank: u64,
    video_id: String,
    count: i64,
    /// If titles were asked for. It is null if the catalog lacks the video.
    title: Option<String>,
}

/// One view record, or several.
#[derive(ToSchema)]
pub struct Views;

/// The description, with this service's own windows and columns.
pub fn complete(mut description: utoipa::openapi::OpenApi, settings: &Settings) -> String {
    let components = description.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let mut description = serde_json::to_value(description).expect("it is JSON");

    let schemas = &mut description["components"]["schemas"];
    schemas["Id"] = json!({ "type": ["string", "number"], "minLength": 1, "maxLength": 128 });
    schemas["Seconds"] =
        json!({ "type": ["number", "string"], "minimum": 0, "pattern": "^[0-9]{1,9}([.][0-9]{1,9})?$" });
    schemas["View"] = view(settings);
    let view = json!({ "$ref": "#/components/schemas/View" });
    schemas["Views"] =
        json!({ "anyOf": [view, { "type": "array", "contains": view, "items": { "anyOf": [view, {}] } }] });

    let sizes = settings.series.iter().filter_map(|series| match series.windows {
        Windows::Sliding { size, .. } => Some(size.to_string()),
        Windows::Calendar(..) => None,
    });
    let mut windows: Vec<_> = settings
        .series
        .iter()
        .map(|series| series.name.clone())
        .chain(sizes)
        .chain([String::new()])
        .collect();
    windows.sort();
    windows.dedup();
    let operations = description["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    let parameters =
        operations.filter_map(|path| path.pointer_mut("/get/parameters")?.as_array_mut()).flatten();
    for parameter in parameters {
        parameter["schema"] = match parameter["name"].as_str() {
            Some("window") => json!({ "type": "string", "enum": windows }),
            Some("end" | "at" | "since") => {
                json!({ "type": "string", "anyOf": [{ "format": "date-time" }, { "pattern": "^[0-9]{0,13}$" }] })
            }
            _ => continue,
        };
    }
    description.to_string()
}

fn view(settings: &Settings) -> Value {
    let property = |field: Field| {
        let meaning = match field {
            Field::VideoId => "The video.",
            Field::EventTime => "RFC 3339 text, or a Unix time whose size gives its unit.",
            Field::EventId => "Copies of one event share it.",
            Field::SessionId => "For the reload cap.",
            Field::Region | Field::Category => "Without it, the view is on no board of this dimension.",
            Field::WatchSeconds | Field::WatchMillis => "A view below the minimum does not count.",
            Field::Bot | Field::Eligible => "A bot's view, or one that is not eligible, does not count.",
            Field::EligibilityVersion => "A higher version of an event replaces a lower one.",
            Field::Delta => "A signed whole number of views, 1 by default.",
        };
        let mut kinds = vec!["string", "number"];
        kinds.extend(matches!(field, Field::Bot | Field::Eligible).then_some("boolean"));
        kinds.extend((!field.is_required()).then_some("null"));
        Some((settings.fields.column(field)?, json!({ "type": kinds, "description": meaning })))
    };
    let required = Field::ALL
        .into_iter()
        .filter(|field| field.is_required())
        .filter_map(|field| settings.fields.column(field));
    let properties = Value::from_iter(Field::ALL.into_iter().filter_map(property));
    json!({ "type": "object", "required": Vec::from_iter(required), "properties": properties })
}
