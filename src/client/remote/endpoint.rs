//! HTTP to a node, a load balancer or a broker. Nothing that it answers is believed.

use std::io;
use std::time::Duration;

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use ureq::http::request::Builder;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, AsSendBody};

use super::DEFAULT_NODE;
use crate::{Error, TransportError, web};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a node lets any request wait and run.
const LONGEST: Duration = Duration::from_secs(30 * 60);
const MAX_COMPLAINT: u64 = 16 << 10;

/// A successful response.
pub type Answer = Result<Response<Vec<u8>>, TransportError>;

/// What answers at an endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Node,
    /// A node behind OpenWhisk.
    Action,
    Broker,
}

/// Its clones share their connections.
#[derive(Clone)]
pub struct Endpoint {
    pub service: Service,
    url: String,
    /// The URL without any password, for messages.
    pub name: String,
    /// Whether others on the network could read a credential.
    pub is_exposed: bool,
    agent: Agent,
}

impl Endpoint {
    pub fn new(service: Service, url: &str) -> Result<Self, Error> {
        let url = url.trim_end_matches('/');
        let Some((uri, authority)) = web::parse(url) else {
            let shown = url.rsplit('@').next().unwrap_or_default();
            return Err(Error::input(format!("{shown:?} is not a URL like {DEFAULT_NODE}")));
        };
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        let config = web::config(url).map_err(Error::input)?;
        let config = config.http_status_as_error(false).max_redirects(0);
        let config = config.max_idle_connections(256).max_idle_connections_per_host(256);
        Ok(Self {
            service,
            url: url.into(),
            name: url.replacen(authority.as_str(), host, 1),
            is_exposed: web::is_exposed(&uri),
            agent: config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into(),
        })
    }

    pub fn is_at(&self, url: &str) -> bool {
        self.url == url.trim_end_matches('/')
    }

    /// The start of a request for [`Endpoint::send`].
    pub fn request(&self, method: Method, path: &str) -> Builder {
        Request::builder().method(method).uri(format!("{}{path}", self.url))
    }

    /// Gives up after a silence of `patience`, by default longer than any request takes.
    pub fn send(&self, head: Builder, body: impl AsSendBody, patience: Option<Duration>) -> Answer {
        let failed = |error: ureq::Error| io::Error::other(format!("{}: {error}", self.name));
        let patience = Some(patience.map_or(LONGEST, |it| it.min(LONGEST)));
        let request = head.body(body).map_err(|error| failed(error.into()))?;
        let request = self.agent.configure_request(request);
        let request = request.timeout_per_read(patience).timeout_per_write(patience).build();
        let (head, mut body) = self.agent.run(request).map_err(failed)?.into_parts();
        let limit = if head.status.is_success() { MAX_MESSAGE_SIZE as u64 } else { MAX_COMPLAINT };
        let body = body.with_config().limit(limit).read_to_vec().map_err(failed)?;
        let words = || format!("{} says: {}", self.name, String::from_utf8_lossy(&body).trim_end());
        match head.status {
            status if status.is_success() => Ok(Response::from_parts(head, body)),
            StatusCode::TOO_MANY_REQUESTS => Err(TransportError::Busy(words())),
            StatusCode::CONFLICT if self.service == Service::Broker => {
                Err(TransportError::Overtaken)
            }
            StatusCode::CONFLICT => Err(TransportError::Replaced),
            StatusCode::MISDIRECTED_REQUEST => Err(TransportError::Misdirected),
            StatusCode::INTERNAL_SERVER_ERROR
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => Err(TransportError::Unavailable(words())),
            _ => Err(TransportError::Refused(words())),
        }
    }
}
