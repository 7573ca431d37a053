//! The dashboard's files, which hold no data. The operators' page gets its own with the token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        asset!(concat!("/assets/", $name), $name, $kind)
    };
    ($path:expr, $name:literal, $kind:expr) => {
        ($path, $kind, include_str!(concat!("../../assets/", $name)))
    };
}

const FILES: [(&str, &str, &str); 10] = [
    asset!("/", "index.html", HTML),
    asset!("/operators", "operators.html", HTML),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("page.js", SCRIPT),
    asset!("board.js", SCRIPT),
    asset!("changes.js", SCRIPT),
    asset!("history.js", SCRIPT),
    asset!("graph.js", SCRIPT),
    asset!("operators.js", SCRIPT),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CACHE_CONTROL, "no-cache"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
