//! What every client of a service on the network has in common.

use std::sync::Arc;

use ureq::config::ConfigBuilder;
use ureq::tls::TlsConfig;
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

/// The settings for the service at `url`.
pub fn config(url: &str) -> ConfigBuilder<AgentScope> {
    #[allow(deprecated, reason = "it lacks post-quantum ciphers, and no user's data relies on TLS")]
    let ciphers = Arc::new(rustls::crypto::ring::default_provider());
    Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(ciphers).build())
        // A service without TLS is close by.
        .proxy(Proxy::try_from_env().filter(|_| url.starts_with("https:")))
}
