//! Refuses query parameters that a call does not have, so that a typo selects no other board.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use utoipa::openapi::OpenApi;

use super::bodies::refuse;
use super::problem::Problem;

/// The names of each path's query parameters.
pub type KnownParameters = Arc<HashMap<String, Vec<String>>>;

pub fn list_parameters(description: &OpenApi) -> KnownParameters {
    let paths = serde_json::to_value(&description.paths).expect("it is JSON");
    let list_names = |item: &serde_json::Value| {
        let parameters =
            ["get", "post"].into_iter().filter_map(|method| item[method]["parameters"].as_array());
        let in_query = parameters.flatten().filter(|parameter| parameter["in"] == "query");
        in_query.filter_map(|parameter| Some(parameter["name"].as_str()?.to_owned())).collect()
    };
    Arc::new(
        paths
            .as_object()
            .into_iter()
            .flatten()
            .map(|(path, item)| (path.clone(), list_names(item)))
            .collect(),
    )
}

fn find_unknown_parameter(request: &Request, known: &KnownParameters) -> Option<Problem> {
    request.uri().query()?;
    let names = known.get(request.extensions().get::<MatchedPath>()?.as_str())?;
    let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).ok()?;
    let (unknown, _) = pairs.iter().find(|(name, _)| !names.contains(name))?;
    let expected = if names.is_empty() { "none".into() } else { names.join(", ") };
    Some(Problem::bad_request(format!(
        "there is no query parameter `{unknown:.40}`; this call has {expected}"
    )))
}

pub async fn refuse_unknown(State(known): State<KnownParameters>, request: Request, next: Next) -> Response {
    match find_unknown_parameter(&request, &known) {
        Some(problem) => refuse(request, problem).await.into_response(),
        None => next.run(request).await,
    }
}
