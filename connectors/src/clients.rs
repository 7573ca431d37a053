//! What the clients of servers share: URLs, which may hold passwords, errors, and TLS.

use tidewheel_dataflow::{Error, Result};
use url::Url;

/// Reads the URL of a server. No message repeats any of it, since it may have a password anywhere.
pub(crate) fn parse_url(store: &str, text: &str, schemes: &[&str]) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| schemes.contains(&url.scheme()));
    // Such a character in a password has made its start look like the host.
    let is_torn = |url: &Url| url.fragment().is_some() || url.path().contains('@');
    url.filter(|url| !is_torn(url)).ok_or_else(|| {
        Error::Plan(format!(
            "write the URL of {store} as {}://USER:PASSWORD@HOST:PORT/DATABASE, with `/`, `?` and `#` in a password \
             as %2F, %3F and %23",
            schemes[0]
        ))
    })
}

/// What messages call a server.
pub(crate) fn name_of(store: &str, url: &Url) -> String {
    // An `@` in the query may be the end of a password that has a `?`.
    match url.host_str().filter(|_| !url.query().is_some_and(|query| query.contains('@'))) {
        Some(host) => {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            format!("{store} at {host}{port}{}", url.path().trim_end_matches('/'))
        }
        None => store.into(),
    }
}

/// An error and all of its causes.
pub(crate) fn explained(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Libraries that find two of rustls's providers in a program panic unless one has been chosen.
pub(crate) fn choose_tls_provider() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_has_a_password_wherever_it_is() {
        for password in ["s3cret", "12/s3cret", "12?s3cret", "12#s3cret", "s3cret/x", "a@s3cret", "s3cret%zz"]
        {
            for text in [
                format!("redis://u:{password}@h:1/0"),
                format!("u:{password}@h"),
                format!("redis://h?password={password}"),
            ] {
                let message = parse_url("Redis", &text, &["redis"])
                    .map_or_else(|it| it.to_string(), |it| name_of("Redis", &it));
                assert!(!message.contains("s3cret") && !message.contains("12"), "{text}: {message}");
            }
        }
    }
}
