//! Errors, as `application/problem+json`.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewheel_connectors::log::Refusal;
use utoipa::ToSchema;

use crate::ingest::Rejected;

pub const PROBLEM: &str = "application/problem+json";

/// Why a request failed (RFC 9457).
#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    /// The cause.
    detail: String,
    /// If no record was valid: why each is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Vec<Rejected>>,
    #[serde(skip)]
    pub retry_after: u64,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let (title, detail) = (status.canonical_reason().unwrap_or_default(), detail.into());
        Self { kind: "about:blank", title, status: status.as_u16(), detail, rejected: None, retry_after: 1 }
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn overload(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    /// The cause may name files or brokers, so it goes to the log alone.
    pub fn unavailable(what: &str, cause: &dyn std::fmt::Display) -> Self {
        tracing::warn!("{what}: {cause}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{what}; the server's log says why"))
    }

    pub fn is_server_error(&self) -> bool {
        self.status >= 500
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("text and numbers serialize")
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => {
                Self::overload("too much is waiting to be counted; nothing of this request was taken")
            }
            Refusal::Failed(cause) => {
                Self::unavailable("the records could not be made durable, so send them again", &cause)
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was one");
        let headers = [(header::CONTENT_TYPE, PROBLEM), (header::CACHE_CONTROL, "no-store")];
        let mut response = (status, headers, self.to_json()).into_response();
        response.headers_mut().extend(match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, self.retry_after.into()))
            }
            _ => None,
        });
        response
    }
}

/// A query string, whose faults are problems.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Self(query))
            .map_err(|error| Problem::bad_request(error.body_text()))
    }
}
