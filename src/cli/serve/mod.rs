//! `tidewheel serve`.

mod flags;
#[cfg(feature = "kafka")]
mod kafka;
mod supervisor;
mod token;

use std::io::{IsTerminal, Write, stderr, stdout};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use tidewheel::checkpoint::Store;
use tidewheel::connectors::files::Reading;
use tidewheel::connectors::log::Retention;
use tidewheel::job::{is_member, listen};
use tidewheel::leaderboard::{Field, ScopeLimits, Settings};
use tidewheel::operators::Emit;
use tidewheel::{Error, Monitor, Pipeline, Result};
use tidewheel_server::{
    ArchiveOptions, BoardRetention, HeartbeatPolicy, Input, Limits, Options, Service, StateLocations,
    backfill_setting, made_up_catalog, was_rebuilt,
};

pub use flags::{DEMO_DEFAULTS, Serve};
use flags::{Heartbeats, LogFormat};
use token::Token;

const DEFAULT_STATE: &str = "./tidewheel-state";

impl Serve {
    pub fn run(mut self) -> Result<()> {
        let settings = self.counting.settings(false, Emit::All)?;
        self.runtime.check()?;
        self.start_logging();
        // This comes first, so that a second instance fails before it has touched the state.
        let listener = (!is_member()).then(|| listen("--listen", &self.listen)).transpose()?;
        let metrics_listener = self.runtime.listen_for_metrics()?;
        let _temporary = self.prepare_state()?;
        let locations = self.get_locations();
        self.run_service(&settings, listener, metrics_listener).map_err(|error| locations.add_remedy(error))
    }

    fn get_locations(&self) -> StateLocations {
        let state = self.runtime.state().expect("it has been given one").into();
        StateLocations { state, archive: self.archive.clone(), log: self.log.clone() }
    }

    fn run_service(
        &mut self,
        settings: &Settings,
        listener: Option<TcpListener>,
        metrics_listener: Option<TcpListener>,
    ) -> Result<()> {
        let store = Store::create(&self.get_locations().state)?;
        let newest = store.newest()?;
        let (input, reading) = self.input(&store, settings, newest.is_some())?;
        if was_rebuilt(&store)? && !std::mem::take(&mut self.backfill).is_empty() {
            tracing::warn!("--backfill is not read, since this job has been rebuilt from its archive");
        }
        let (backfill, history) = backfill_setting(&self.backfill, newest.as_ref())?;
        let blank_pipeline = || {
            let pipeline = Pipeline::new(self.counting.refresh);
            self.counting.describe(settings, &pipeline, true);
            pipeline.depends_on("the input of `serve`", &input);
            pipeline.depends_on(backfill, &history);
            pipeline
        };
        newest.iter().try_for_each(|newest| blank_pipeline().check_settings(newest, &store))?;

        let address = listener.as_ref().map(TcpListener::local_addr).transpose().map_err(Error::connector)?;
        let token = address.map(|address| self.token(address, &store, &input)).transpose()?.flatten();
        let monitor = Monitor::default();
        let options = self.options(settings.clone(), (input.clone(), reading, &store), token.as_ref())?;
        let service = Service::open(options, store, newest.as_ref(), monitor.clone())?;
        let _serving = listener.map(|listener| service.serve(listener, metrics_listener)).transpose()?;
        address.into_iter().for_each(|address| self.announce(address, token.as_ref(), settings));
        supervisor::keep_running(&self.runtime, &service, &monitor, blank_pipeline)
    }

    fn start_logging(&self) {
        let logger = tracing_subscriber::fmt()
            .with_writer(stderr)
            .with_max_level(self.log_level)
            .log_internal_errors(false);
        match self.log_format.unwrap_or(if stderr().is_terminal() {
            LogFormat::Text
        } else {
            LogFormat::Json
        }) {
            LogFormat::Text => logger.with_target(false).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
    }

    /// Settles where the state is. A demo has a folder that lasts as long as the result.
    fn prepare_state(&mut self) -> Result<Option<tempfile::TempDir>> {
        if !self.demo || is_member() {
            self.runtime.default_state(DEFAULT_STATE);
            return Ok(None);
        }
        let failed = |cause| Error::Write { name: "the demo's temporary folder".into(), cause };
        let folder = tempfile::TempDir::with_prefix("tidewheel-demo-").map_err(failed)?;
        self.runtime.default_state(&folder.path().join("state").display().to_string());
        if self.catalog.is_none() {
            std::fs::write(self.catalog.insert(folder.path().join("catalog.csv")), made_up_catalog())
                .map_err(failed)?;
        }
        Ok(Some(folder))
    }

    #[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
    fn input(&self, store: &Store, settings: &Settings, is_resumed: bool) -> Result<(Input, Reading)> {
        #[cfg_attr(not(feature = "kafka"), expect(unused_mut))]
        let mut reading = self.counting.input.reading(&settings.fields)?;
        #[cfg(feature = "kafka")]
        if let Some(topic) = self.kafka.input(&mut reading.encoding, is_resumed)? {
            return Ok((topic, reading));
        }
        let folder = self.log.clone().or(store.directory().map(|state| state.join("log")));
        let folder = folder
            .ok_or(Error::Plan("with state on S3, the embedded log needs a folder; give --log DIR".into()))?;
        let retention =
            Retention { age: self.log_retention.duration(), bytes: self.log_size, has_reader: true };
        Ok((Input::Log(folder, retention), reading))
    }

    fn archiving(&self, store: &Store) -> Result<Option<ArchiveOptions>> {
        let (keep, in_state) = (self.keep_archive, || store.location_of("archive"));
        let mistake = match self.no_archive {
            true if self.archive.is_some() => "give either --archive or --no-archive, not both",
            true if !self.backfill.is_empty() => {
                "--backfill counts history from the archive, so it cannot do with --no-archive"
            }
            true => return Ok(None),
            false if keep.is_some_and(|keep| keep < self.reconcile_horizon) => {
                "--keep-archive must be at least --reconcile-horizon"
            }
            false => {
                let location = self.archive.clone().unwrap_or_else(in_state);
                return Ok(Some(ArchiveOptions { location, keep, reconcile_every: self.reconcile_every }));
            }
        };
        Err(Error::Plan(mistake.into()))
    }

    fn token(&self, address: SocketAddr, store: &Store, input: &Input) -> Result<Option<Token>> {
        let beside_log = if let (Input::Log(folder, _), (_, 1)) = (input, self.runtime.seat()) {
            Some(&**folder)
        } else {
            None
        };
        let own_file = store.directory().or(beside_log).map(|folder| folder.join("token"));
        match (&self.token, self.token_file.clone().or(own_file)) {
            (Some(given), _) => Token::given(given).map(Some),
            (None, _) if self.demo && address.ip().is_loopback() && self.token_file.is_none() => Ok(None),
            (None, Some(file)) => Token::in_file(file).map(Some),
            (None, None) => Err(Error::Plan("with state on S3, give --token-file FILE or --token".into())),
        }
    }

    fn options(
        &self,
        settings: Settings,
        (input, reading, store): (Input, Reading, &Store),
        token: Option<&Token>,
    ) -> Result<Options> {
        Ok(Options {
            settings,
            scope_limits: self.counting.scopes.get_limits(&ScopeLimits::SERVICE),
            algorithm: self.counting.algorithm()?,
            refresh: self.counting.refresh,
            input,
            #[cfg(feature = "kafka")]
            topics: self.kafka.outputs()?,
            #[cfg(feature = "stores")]
            stores: self.stores.stores(|| tidewheel_server::job_id(store))?,
            archive: self.archiving(store)?,
            backfill: self.backfill.clone(),
            reading,
            workers: self.runtime.workers(),
            memory: self.runtime.memory(),
            scratch: self.runtime.scratch().or(store.directory()).map(Into::into),
            idle: self.idle,
            horizon: self.reconcile_horizon,
            keeping: BoardRetention { revisions: self.keep_revisions, boards: self.keep_boards },
            checkpoint_every: self.runtime.checkpoint_every(),
            seat: self.runtime.seat(),
            token: token.map(|token| token.secret.clone()),
            catalog: self.catalog.clone(),
            heartbeats: match self.heartbeats {
                Heartbeats::Catalog => HeartbeatPolicy::Catalog,
                Heartbeats::Any => HeartbeatPolicy::Any,
            },
            locations: self.get_locations(),
            limits: Limits {
                keep_alive: self.keep_alive.duration().max(std::time::Duration::from_secs(1)),
                body: self.max_body as usize,
                connections: self.max_connections as usize,
                session_rate: self.session_rate,
                address_rate: self.address_rate,
                trusted_proxies: self.trusted_proxy.clone(),
            },
            is_demo: self.demo && self.runtime.seat().0 == 0,
        })
    }

    /// Says where it is, on standard output, where the line to copy is not among the logs.
    fn announce(&self, mut address: SocketAddr, token: Option<&Token>, settings: &Settings) {
        let fed = Field::ALL
            .into_iter()
            .filter_map(|field| Some(format!("{field} <- {}", settings.fields.column(field)?)));
        tracing::info!(%address, fields = Vec::from_iter(fed).join(", "), "listening");
        let sketches = self
            .counting
            .algorithm()
            .ok()
            .and_then(|it| super::report::sketches(it, settings, self.counting.refresh));
        sketches.inspect(|sketches| tracing::info!("{sketches}"));
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let mut text = format!("The dashboard is at http://{address}/\n");
        if let Some(file) = token.and_then(|token| token.file.as_deref()) {
            let [video, time] = [Field::VideoId, Field::EventTime]
                .map(|field| serde_json::json!(settings.fields.column(field)));
            let (start, file) = (
                quoted(&format!(r#"{{{video}:"hello",{time}:"#)),
                quoted(&absolute(file).display().to_string()),
            );
            text += &format!(
                "Post a view with:\n  curl -H \"Authorization: Bearer $(cat {file})\" http://{address}/view-events -d {start}$(date +%s)'}}'\n"
            );
        }
        stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush()).ok();
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// One word for a shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
