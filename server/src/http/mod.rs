//! The HTTP server: its routes, and what its handlers share.

mod admin;
mod answers;
mod boards;
mod bodies;
mod description;
mod events;
mod guard;
mod head_timeout;
mod health;
mod listener;
mod metrics;
mod overview;
mod pages;
mod players;
mod problem;
mod queries;
mod reconcile;
mod stream;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderName, Method, StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use parking_lot::Mutex;
use tidewheel_dataflow::{Error, EventTime, Fingerprint, Monitor, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tower_http::cors::{Any, CorsLayer};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::bodies::Bodies;
use self::listener::ConnectionLimits;
use self::players::Players;
use self::problem::Problem;
use crate::demo::{self, Demo};
use crate::metrics::Families;
use crate::reconcile::Reconciling;
use crate::watching::Published;
use crate::{Service, catalog, job_id};

/// How many bodies of the largest size may be in memory at once.
const BODIES: usize = 8;
/// How many answers may be built at once. They may wait for the store.
const READERS: usize = 8;
/// How long a server that stops waits for the views that it has begun to take.
const FAREWELL: Duration = Duration::from_secs(3);
const METRICS_LIMITS: ConnectionLimits =
    ConnectionLimits { max_count: 100, keep_alive: Duration::from_secs(15), trusted_proxies: Vec::new() };

struct Server {
    service: Arc<Service>,
    published: watch::Receiver<Published>,
    catalog: catalog::Current,
    answers: answers::Answers,
    /// The last query that the stored boards could not answer, and why, until a retry works.
    failed_read: Mutex<Option<(answers::Question, String)>>,
    job_fingerprint: Fingerprint,
    batches: Bodies,
    players: Players,
    streams: Arc<Semaphore>,
    screeners: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    demo: Option<Mutex<Demo>>,
    counts: metrics::Counts,
    reconciling: Option<Reconciling>,
}

type Shared = State<Arc<Server>>;

/// A server that is answering. It stops when this is dropped.
pub struct Serving {
    runtime: Option<Runtime>,
    accepting: JoinHandle<()>,
    server: Option<Arc<Server>>,
    metrics: Option<Box<Serving>>,
}

impl Server {
    /// Does work that blocks or takes long, once one of `seats` is free.
    async fn off_thread<R: Send + 'static>(
        &self,
        seats: &Arc<Semaphore>,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let seat = Arc::clone(seats).acquire_owned().await;
        match tokio::task::spawn_blocking(move || (work(), seat).0)
            .await
            .map_err(|error| error.try_into_panic())
        {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The server is stopping.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

pub(crate) fn serve(
    service: Arc<Service>,
    listener: TcpListener,
    metrics_listener: Option<TcpListener>,
) -> Result<Serving> {
    let options = &service.options;
    // Whoever can read only the state, or has only the token, cannot sign.
    let secret =
        [service.store.secret("heartbeat")?, options.token.clone().unwrap_or_default().into()].concat();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let server = Arc::new(Server {
        reconciling: crate::reconcile::start(&service),
        published: service.published.subscribe(),
        catalog: catalog::open(options.catalog.as_deref(), service.is_resumed())?,
        failed_read: Mutex::default(),
        job_fingerprint: Fingerprint::of(job_id(&service.store)?.as_bytes()),
        answers: answers::cache(),
        batches: Bodies::new(options.limits.body, options.limits.body.max(16 << 20) * BODIES),
        players: Players::new(options, &secret),
        streams: Arc::new(Semaphore::new(options.limits.streams())),
        screeners: Arc::new(Semaphore::new(cores)),
        readers: Arc::new(Semaphore::new(READERS)),
        demo: options.is_demo.then(|| Mutex::new(Demo::new(options.timing()))),
        counts: Default::default(),
        service: Arc::clone(&service),
    });
    let limits = ConnectionLimits {
        max_count: options.limits.connections,
        keep_alive: options.limits.keep_alive,
        trusted_proxies: options.limits.trusted_proxies.clone(),
    };
    let mut serving = start(listener, router(&server), cores, limits)?;
    let metrics_router = Router::new()
        .route("/metrics", get(metrics::get_metrics))
        .route("/healthz", get(health::get_health))
        .route("/readyz", get(health::get_readiness))
        .with_state(Arc::clone(&server));
    let start_metrics = |listener| start(listener, metrics_router, 1, METRICS_LIMITS).map(Box::new);
    serving.metrics = metrics_listener.map(start_metrics).transpose()?;
    let runtime = serving.runtime.as_ref().expect("just made");
    runtime.spawn(every(Duration::from_secs(5), Arc::clone(&server), |server| {
        server.players.forget_quiet_ones()
    }));
    if options.is_demo {
        runtime.spawn(every(demo::STEP.duration(), Arc::clone(&server), |server| {
            // Whatever stops made-up views from being taken stops real ones too, and is reported there.
            server
                .demo
                .iter()
                .for_each(|demo| drop(server.take(demo.lock().step(EventTime::now()).as_bytes(), ())));
        }));
    }
    serving.server = Some(server);
    Ok(serving)
}

/// Answers `GET /metrics` for any pipeline, until the result is dropped.
pub fn serve_metrics(listener: TcpListener, monitor: Monitor) -> Result<Serving> {
    let router =
        Router::new().route("/metrics", get(async move || metrics::page(Families::of_pipeline(&monitor))));
    start(listener, router, 1, METRICS_LIMITS)
}

fn start(listener: TcpListener, router: Router, threads: usize, limits: ConnectionLimits) -> Result<Serving> {
    let start = || {
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("http").enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let accepting = runtime.spawn(listener::accept(listener, router, limits));
        Ok(Serving { runtime: Some(runtime), accepting, server: None, metrics: None })
    };
    start()
        .map_err(|cause: std::io::Error| Error::connector(format!("cannot start the HTTP server: {cause}")))
}

async fn every(period: Duration, server: Arc<Server>, work: fn(&Server)) {
    let mut times = tokio::time::interval(period);
    times.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        times.tick().await;
        work(&server);
    }
}

fn router(server: &Arc<Server>) -> Router {
    let any_origin = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::GET, Method::POST])
        .allow_headers([
            header::CONTENT_TYPE,
            header::IF_NONE_MATCH,
            HeaderName::from_static("last-event-id"),
        ])
        .expose_headers([header::ETAG, header::RETRY_AFTER])
        .max_age(Duration::from_secs(7200))
        // The answer is the same for all origins, so caches need only one copy.
        .vary([]);
    let wrong_method =
        async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the Allow header lists this path's methods");
    let (public, public_description) = OpenApiRouter::new()
        .routes(routes!(boards::get_trending))
        .routes(routes!(boards::get_top))
        .routes(routes!(stream::get_stream))
        .routes(routes!(overview::get_overview))
        .routes(routes!(players::post_heartbeat))
        .split_for_parts();
    let guarded = OpenApiRouter::new()
        .routes(routes!(events::post_views))
        .routes(routes!(admin::get_status))
        .routes(routes!(metrics::get_metrics))
        .routes(routes!(reconcile::post_reconcile))
        .routes(routes!(admin::post_stunt))
        .route_layer(from_fn_with_state(Arc::clone(server), guard::operators_only));
    let (router, description) = OpenApiRouter::with_openapi(description::Description::openapi())
        .merge(guarded)
        .routes(routes!(health::get_health))
        .routes(routes!(health::get_readiness))
        .split_for_parts();
    let description = description.merge_from(public_description);
    let known_queries = from_fn_with_state(queries::list_parameters(&description), queries::refuse_unknown);
    let description = Bytes::from(description::complete(description, &server.service.options.settings));
    let mut router = router
        .route_layer(known_queries.clone())
        .route(
            "/openapi.json",
            get(async move || ([(header::CONTENT_TYPE, "application/json")], description)),
        )
        .merge(pages::router())
        // A preflight has a method that no route has, so the layer must come after that case.
        .merge(
            public
                .method_not_allowed_fallback(wrong_method)
                .route_layer(known_queries)
                .route_layer(any_origin),
        )
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "there is nothing at this path; /openapi.json lists the calls",
            )
        })
        .method_not_allowed_fallback(wrong_method);
    if server.service.options.token.is_none() {
        router = router.layer(from_fn(guard::local_names_only));
    }
    router
        .layer(from_fn_with_state(Arc::clone(server), metrics::count_request))
        .with_state(Arc::clone(server))
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.accepting.abort();
        if let Some(server) = &self.server {
            let (began, pause) = (Instant::now(), FAREWELL / 200);
            while !(server.batches.are_all_done() && server.players.bodies.are_all_done())
                && began.elapsed() < FAREWELL
            {
                std::thread::sleep(pause);
            }
            // This lets the last answers go out.
            std::thread::sleep(pause);
        }
        self.runtime.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(FAREWELL));
    }
}
