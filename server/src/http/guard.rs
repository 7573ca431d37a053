//! Who may call what.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ipnet::IpNet;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Shared;
use super::bodies::refuse;
use super::problem::Problem;

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Lets through only those who have the token, or without one, only this machine's own pages and programs.
pub async fn operators_only(State(server): Shared, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let problem = match &server.service.options.token {
        Some(token) => {
            let given = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
            match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
                // Comparing digests gives nothing away, not even the length.
                Some((_, given)) if Sha256::digest(given.trim()).ct_eq(&Sha256::digest(token)).into() => None,
                Some(_) => Some(Problem::new(StatusCode::UNAUTHORIZED, "the bearer token is wrong")),
                None => Some(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "this needs the header `Authorization: Bearer TOKEN`",
                )),
            }
        }
        None => {
            let is_own = |origin: &str| origin.strip_prefix("http://") == text(headers, header::HOST);
            let site = text(headers, HeaderName::from_static("sec-fetch-site"));
            let is_foreign = site.is_some_and(|site| !matches!(site, "same-origin" | "none"))
                || text(headers, header::ORIGIN).is_some_and(|origin| !is_own(origin));
            is_foreign.then(|| Problem::new(StatusCode::FORBIDDEN, "pages of other sites may not call this"))
        }
    };
    match problem {
        Some(problem) => refuse(request, problem).await.into_response(),
        None => next.run(request).await,
    }
}

/// A page on a name that has been pointed at this machine would count as one of its own.
pub async fn local_names_only(request: Request, next: Next) -> Response {
    let host = text(request.headers(), header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let is_local = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    if host.is_some_and(|host| is_local(host.host())) {
        return next.run(request).await;
    }
    let problem = Problem::new(StatusCode::FORBIDDEN, "without a token, the Host header must name localhost");
    refuse(request, problem).await.into_response()
}

/// The address that a request comes from: the last in `X-Forwarded-For` that a trusted proxy vouches for.
pub fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let lists = headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = lists.flat_map(|list| list.as_bytes().rsplit(|byte| *byte == b','));
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    };
    let mut address = peer;
    while trusted.iter().any(|network| network.contains(&address))
        && let Some(earlier) = hops.next().and_then(parse)
    {
        address = earlier.to_canonical();
    }
    address
}

/// Fails if a proxy in the local network has not been named. All players behind it would share one rate.
pub fn check_forwarding(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> Result<(), Problem> {
    let is_local = match peer {
        // 100.64.0.0/10 is the shared address space, which some clusters give their pods.
        IpAddr::V4(address) => {
            address.is_private() || address.is_link_local() || matches!(address.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    let is_trusted = trusted.iter().any(|network| network.contains(&peer));
    if (is_local || peer.is_loopback()) && !is_trusted && headers.contains_key("x-forwarded-for") {
        let detail = format!(
            "this came through a proxy at {peer}, whose X-Forwarded-For is not believed, so all players would share one \
             rate limit. Start the service with --trusted-proxy {peer}, or with the proxy's network"
        );
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_have_added_is_believed() {
        let client = |peer: &str, forwarded: &str| {
            let headers = HeaderMap::from_iter([(
                HeaderName::from_static("x-forwarded-for"),
                forwarded.parse().unwrap(),
            )]);
            client_address(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]).to_string()
        };
        assert_eq!(client("192.0.2.1", "192.0.2.7"), "192.0.2.1");
        assert_eq!(client("10.0.0.1", "192.0.2.9, 192.0.2.7:4711, 10.0.0.2"), "192.0.2.7");
        assert_eq!(client("10.0.0.1", "192.0.2.9, nonsense"), "10.0.0.1");
    }
}
