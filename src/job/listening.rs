//! The ports that a job answers on.

use std::net::TcpListener;

#[cfg(feature = "server")]
use tidewheel_server::Serving;

use crate::{Error, Monitor, Result};

/// Listens where `flag` says.
pub fn listen(flag: &str, address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::InvalidInput => {
            Error::Plan(format!("write {flag} as HOST:PORT, such as 127.0.0.1:8080"))
        }
        _ => Error::connector(format!(
            "cannot listen on {address}: {cause}; choose another address with {flag}"
        )),
    })
}

#[cfg(not(feature = "server"))]
type Serving = !;

#[cfg(not(feature = "server"))]
pub(super) fn serve_metrics(address: Option<&str>, _: &Monitor) -> Result<Option<Serving>> {
    address.map(|_| Err(Error::Plan("--metrics-listen needs the Cargo feature `server`".into()))).transpose()
}

#[cfg(feature = "server")]
pub(super) fn serve_metrics(address: Option<&str>, monitor: &Monitor) -> Result<Option<Serving>> {
    let serve =
        |address| tidewheel_server::serve_metrics(listen("--metrics-listen", address)?, monitor.clone());
    address.filter(|_| !super::is_member()).map(serve).transpose()
}
