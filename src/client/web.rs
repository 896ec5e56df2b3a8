//! What every client of a service on the network has in common.

use std::net::IpAddr;
use std::sync::Arc;
use std::{env, fs, io};

use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::http::uri::Authority;
use ureq::tls::{self, PemItem, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

/// A URL with its host, if it is one of HTTP or HTTPS and has no query.
pub fn parse(url: &str) -> Option<(Uri, Authority)> {
    let uri: Uri = url.parse().ok()?;
    let authority = uri.authority()?.clone();
    let is_plain = matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    is_plain.then_some((uri, authority))
}

/// The settings for the service at `url`.
pub fn config(url: &str) -> io::Result<ConfigBuilder<AgentScope>> {
    #[allow(deprecated, reason = "it lacks post-quantum ciphers, and no user's data relies on TLS")]
    let ciphers = Arc::new(rustls::crypto::ring::default_provider());
    let has_tls = url.starts_with("https:");
    let roots = match env::var_os("SSL_CERT_FILE").filter(|path| has_tls && !path.is_empty()) {
        Some(path) => fs::read(&path).and_then(|pem| roots_in(&pem)).map_err(|error| {
            io::Error::other(format!("cannot use SSL_CERT_FILE {path:?}: {error}"))
        })?,
        None => RootCerts::WebPki,
    };
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ciphers).root_certs(roots);
    // A service without TLS is close by.
    let proxy = Proxy::try_from_env().filter(|_| has_tls);
    Ok(Agent::config_builder().tls_config(tls.build()).proxy(proxy))
}

fn roots_in(pem: &[u8]) -> io::Result<RootCerts> {
    let (text, ..) = encoding_rs::UTF_8.decode(pem);
    let mut roots = Vec::new();
    for item in tls::parse_pem(text.as_bytes()) {
        if let PemItem::Certificate(root) = item.map_err(io::Error::other)? {
            roots.push(root);
        }
    }
    if roots.is_empty() {
        return Err(io::Error::other("it has no certificate in PEM"));
    }
    Ok(roots.into())
}

/// Whether others on the network could read what is sent to `uri`.
pub fn is_exposed(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|it| it.is_loopback());
    uri.scheme_str() != Some("https") && !is_local
}
