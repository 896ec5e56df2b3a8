//! A broker, as providers and the nodes of a fleet reach it.

use std::time::Duration;

use hushfire_host::post;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::fleet::{KEYS_PATH, KeyRequest, LINEUPS_PATH, Lineup};
use ureq::http::Method;

use super::endpoint::{Endpoint, Service};
use crate::{Claim, Error, ProviderKey, TransportError};

const LINEUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The way to one broker.
pub struct Broker(Endpoint);

impl Broker {
    /// The broker at `url`.
    pub fn new(url: &str) -> Result<Self, Error> {
        Endpoint::new(Service::Broker, url).map(Self)
    }

    /// The lineup that it has of `provider`, whose signature is checked.
    pub fn lineup(&self, provider: &Digest) -> Result<Option<Lineup>, Error> {
        let path = format!("{LINEUPS_PATH}/{}", hex::encode(provider));
        let answer = self.0.send(self.0.request(Method::GET, &path), (), Some(LINEUP_TIMEOUT))?;
        let signed = Some(answer.body()).filter(|it| !it.is_empty());
        Ok(signed.map(|it| Lineup::parse(it, provider)).transpose()?)
    }

    /// A deployment in `provider`'s lineup, with its key sealed to a `monitor` of `operator`'s.
    pub fn key(
        &self,
        operator: &ProviderKey,
        (provider, deployment): (Digest, Digest),
        monitor: Claim,
    ) -> Result<Vec<u8>, TransportError> {
        let request = KeyRequest { operator: operator.public(), provider, deployment, monitor };
        self.post(KEYS_PATH, &request.sign(operator))
    }

    pub(super) fn post(&self, path: &str, body: &[u8]) -> Result<Vec<u8>, TransportError> {
        Ok(self.0.send(self.0.request(Method::POST, path), body, Some(post::TIMEOUT))?.into_body())
    }
}
