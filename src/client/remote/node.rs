//! A node's HTTP API, which may be that of many nodes behind a load balancer.

use std::fs::File;
use std::time::Duration;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::Claim;
use ureq::AsSendBody;
use ureq::http::header::{AUTHORIZATION, SET_COOKIE};
use ureq::http::{HeaderValue, Method};

use super::endpoint::{Endpoint, Service};
use super::openwhisk;
use super::standing::{MONITOR_HEADER, Standing, claim_in};
use crate::zygote::Zygote;
use crate::{Error, TransportError};

/// Where `hushfire serve` listens by default.
pub const DEFAULT_NODE: &str = "http://127.0.0.1:4151";
/// Longer than a node lets a request wait for its VM and its turn.
pub(super) const WAITING: Duration = Duration::from_secs(135);

type Bytes = Result<Vec<u8>, TransportError>;

/// The way to one node, or to one fleet. Its clones share their connections.
#[derive(Clone)]
pub struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) token: Option<String>,
}

impl Node {
    /// The node at `url`, as a caller knows it.
    pub fn new(url: &str) -> Result<Self, Error> {
        let endpoint = match url.strip_prefix(openwhisk::PREFIX) {
            Some(action) => Endpoint::new(Service::Action, action)?,
            None => Endpoint::new(Service::Node, url)?,
        };
        Ok(Self { endpoint, token: None })
    }

    /// With the credential that lets a client change what the node holds.
    pub fn with_token(self, token: &str, allow_plain_http: bool) -> Result<Self, Error> {
        let (url, token) = (&self.endpoint.name, token.trim());
        if self.endpoint.is_exposed && !allow_plain_http {
            let advice = "use https, or allow plain HTTP";
            return Err(Error::input(format!(
                "the token would reach {url} in the clear: {advice}"
            )));
        }
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::input("the token is not one word of printable ASCII"));
        }
        Ok(Self { token: Some(token.into()), ..self })
    }

    /// The monitor of `provider`, which is started if need be, and all that it holds.
    pub(super) fn enrol(&self, provider: &Digest, would_share: bool) -> Result<Standing, Error> {
        let which = if would_share { "/shared" } else { "" };
        let path = format!("/providers/{}{which}", hex::encode(provider));
        let json = self.manage(Method::PUT, &path, &[][..])?;
        Ok(serde_json::from_slice(&json).map_err(TransportError::garbled)?)
    }

    /// A monitor that holds the deployment, and the cookies by which a balancer leads back to it.
    pub(super) fn find(&self, hash: &Digest) -> Result<(Standing, String), TransportError> {
        if self.endpoint.service == Service::Action {
            return Ok((openwhisk::describe(&self.endpoint)?, String::new()));
        }
        let request = self.endpoint.request(Method::GET, &path_of(hash));
        let answer = self.endpoint.send(request, (), Some(WAITING))?;
        let cookies = answer.headers().get_all(SET_COOKIE).into_iter();
        let cookies: Vec<_> =
            cookies.filter_map(|it| it.to_str().ok()?.split(';').next()).collect();
        let standing = serde_json::from_slice(answer.body()).map_err(TransportError::garbled)?;
        Ok((standing, cookies.join("; ")))
    }

    /// Has any monitor run a sessionless call. Gives its reply, and which it claims to be.
    pub(super) fn call(
        &self,
        hash: &Digest,
        sealed: &[u8],
        timeout: Duration,
    ) -> Result<(Vec<u8>, Claim), TransportError> {
        if self.endpoint.service == Service::Action {
            return openwhisk::call(&self.endpoint, sealed, timeout);
        }
        let path = format!("{}/calls?timeout_ms={}", path_of(hash), timeout.as_millis());
        let request = self.endpoint.request(Method::POST, &path);
        let answer = self.endpoint.send(request, sealed, timeout.checked_add(WAITING))?;
        let name = answer.headers().get(MONITOR_HEADER).map_or(&[][..], HeaderValue::as_bytes);
        let claim = claim_in(name)?;
        Ok((answer.into_body(), claim))
    }

    /// All that the node has of a provider's logs, ending with batches that repeat `challenge`.
    pub fn log(&self, provider: &Digest, challenge: &str) -> Result<Vec<u8>, Error> {
        let path = format!("/providers/{}/log?challenge={challenge}", hex::encode(provider));
        Ok(self.manage(Method::GET, &path, ())?)
    }

    /// Uploads an image, unless the node has it.
    pub(super) fn offer(&self, zygote: &Zygote) -> Result<(), Error> {
        let path = format!("/zygotes/{}", hex::encode(zygote.digest));
        match self.manage(Method::GET, &path, ()) {
            Err(TransportError::Refused(_)) => {
                let image = File::open(&zygote.path).map_err(crate::files::at(&zygote.path));
                Ok(self.manage(Method::PUT, &path, image.map_err(Error::input)?).map(drop)?)
            }
            other => Ok(other.map(drop)?),
        }
    }

    /// A request that anyone may make.
    pub(super) fn ask(&self, method: Method, path: &str, body: impl AsSendBody) -> Bytes {
        Ok(self.direct()?.send(self.endpoint.request(method, path), body, None)?.into_body())
    }

    /// A request that needs the token.
    pub(super) fn manage(&self, method: Method, path: &str, body: impl AsSendBody) -> Bytes {
        let mut request = self.endpoint.request(method, path);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        Ok(self.direct()?.send(request, body, None)?.into_body())
    }

    /// The way to all of a node's routes.
    pub(super) fn direct(&self) -> Result<&Endpoint, TransportError> {
        let refused = || TransportError::Refused("an action takes only sessionless calls".into());
        (self.endpoint.service == Service::Node).then_some(&self.endpoint).ok_or_else(refused)
    }
}

/// One node's failure does not leave it on the others.
pub(super) fn delete_on_each(nodes: &[Node], path: &str) -> Result<(), Error> {
    let all: Vec<_> = nodes.iter().map(|node| node.manage(Method::DELETE, path, ())).collect();
    Ok(all.into_iter().try_for_each(|deleted| deleted.map(drop))?)
}

pub(super) fn path_of(deployment: &Digest) -> String {
    format!("/deployments/{}", hex::encode(deployment))
}
