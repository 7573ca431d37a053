//! Connects to PostgreSQL, with `sslmode` and `sslrootcert` as libpq takes them.

use std::sync::Arc;
use std::time::Duration;

use postgres::config::SslMode;
use postgres::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tidewheel_dataflow::{Error, Result};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::{explained, unescaped};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Connector {
    pub fn new(mut url: Url) -> Result<Self> {
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::Plan(format!("the URL of PostgreSQL is unusable: {cause}"))
        };
        let query = url.query().unwrap_or_default().to_owned();
        let setting = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)).map(unescaped);
        let (verifies, roots) = (setting("sslmode=verify-").is_some(), setting("sslrootcert="));
        let is_own = |pair: &&str| pair.starts_with("sslmode=verify-") || pair.starts_with("sslrootcert=");
        let others = query.split('&').filter(|pair| !is_own(pair)).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*others).filter(|others| !others.is_empty()));
        // The parser's reason may quote a part of a password that has a `?`.
        let mut config: Config =
            url.as_str().parse().map_err(|_| wrong(&"a parameter is unknown or wrong"))?;
        if verifies {
            config.ssl_mode(SslMode::Require);
        }
        if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        let patience = config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        config.connect_timeout(patience).keepalives_idle(3 * PATIENCE).keepalives_interval(PATIENCE);

        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(Error::connector)?;
        let tls = if verifies || roots.is_some() {
            let certificates = match roots.filter(|file| file != "system") {
                Some(file) => (CertificateDer::pem_file_iter(&file).and_then(Iterator::collect))
                    .map_err(|cause| wrong(&format_args!("cannot read {file}: {cause}")))?,
                None => rustls_native_certs::load_native_certs().certs,
            };
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates);
            builder.with_root_certificates(roots)
        } else {
            let any = AnyCertificate(aws_lc_rs::default_provider().signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(any))
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.with_no_client_auth()) })
    }

    pub fn connect(&self) -> Result<Client> {
        self.config.connect(self.tls.clone()).map_err(failure)
    }
}

/// Tells an outage from a refusal.
pub(super) fn failure(error: postgres::Error) -> Error {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    match error.as_db_error() {
        // The server is short of something, or is starting or stopping.
        Some(said) if ["53", "57"].contains(&&said.code().code()[..2]) => {
            Error::Unreachable(said.message().into())
        }
        Some(said) => Error::State(said.message().into()),
        None if error.is_closed()
            || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData) =>
        {
            Error::Unreachable(explained(&error))
        }
        None => Error::State(explained(&error)),
    }
}

/// What `prefer` and `require` mean: the connection is encrypted, but the server could be anyone.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
