//! A node's HTTP API. Nothing that it answers is believed.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use hushfire_protocol::trust::{Claim, Evidence, SignedDeployment};
use serde::{Deserialize, Serialize};
use ureq::http::{Method, Request, StatusCode, Uri};
use ureq::{Agent, AsSendBody};

use crate::zygote::Zygote;
use crate::{Error, Message, Transport, TransportError, web};

/// Where `hushfire serve` listens by default.
pub const DEFAULT_NODE: &str = "http://127.0.0.1:4151";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a node lets any request wait and run.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_COMPLAINT: u64 = 16 << 10;

/// What a node says of one provider's monitor.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    memory_mib: u32,
    vcpu_count: u8,
    evidence: Hex,
    deployments: Vec<Hex>,
}

#[derive(Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

impl Standing {
    /// That of the monitor in `claim`, which holds `deployments`.
    pub fn new<'a>(claim: &Claim, deployments: impl Iterator<Item = &'a SignedDeployment>) -> Self {
        let Claim { memory_mib, vcpu_count, ref evidence } = *claim;
        let deployments = deployments.map(|it| Hex(it.as_bytes().into())).collect();
        Self { memory_mib, vcpu_count, evidence: Hex(evidence.to_bytes()), deployments }
    }

    fn parse(json: &[u8]) -> Result<(Claim, Vec<SignedDeployment>), Error> {
        let Self { memory_mib, vcpu_count, evidence, deployments } =
            serde_json::from_slice(json).map_err(|it| TransportError::Garbled(it.to_string()))?;
        let claim = Claim { memory_mib, vcpu_count, evidence: Evidence::parse(&evidence.0)? };
        let deployments = deployments.iter().map(|it| SignedDeployment::parse(&it.0));
        Ok((claim, deployments.collect::<Result<_, _>>()?))
    }
}

/// The way to one node. Its clones share their connections.
#[derive(Clone)]
pub struct Node {
    url: String,
    agent: Agent,
    /// Whether others on the network could read a token.
    is_exposed: bool,
    pub(super) token: Option<String>,
}

impl Node {
    /// The node at `url`, as a caller knows it.
    pub fn new(url: &str) -> Result<Self, Error> {
        let uri = url.parse().ok().filter(|it: &Uri| it.query().is_none());
        let parts = uri.as_ref().and_then(|it| Some((it.scheme_str()?, it.host()?)));
        let Some((scheme @ ("http" | "https"), host)) = parts else {
            return Err(Error::input(format!("{url:?} is not a URL like {DEFAULT_NODE}")));
        };
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_local = host == "localhost" || address.is_ok_and(|it| it.is_loopback());
        let config = web::config(url).http_status_as_error(false).max_redirects(0);
        let config = config.max_idle_connections(256).max_idle_connections_per_host(256);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            agent: config.timeout_recv_response(Some(ANSWER_TIMEOUT)).build().into(),
            is_exposed: scheme == "http" && !is_local,
            token: None,
        })
    }

    /// With the credential that lets a client change what the node holds.
    pub fn with_token(self, token: &str, allow_plain_http: bool) -> Result<Self, Error> {
        let (url, token) = (&self.url, token.trim());
        if self.is_exposed && !allow_plain_http {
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

    pub(super) fn is_at(&self, url: &str) -> bool {
        self.url == url.trim_end_matches('/')
    }

    /// The monitor of `provider`, which is started if need be, and all that it holds.
    pub(super) fn enrol(
        &self,
        provider: &Digest,
        would_share: bool,
    ) -> Result<(Claim, Vec<SignedDeployment>), Error> {
        let which = if would_share { "/shared" } else { "" };
        let path = format!("/providers/{}{which}", hex::encode(provider));
        Standing::parse(&self.manage(Method::PUT, &path, &[][..])?)
    }

    /// The deployment with this hash, and the monitor that holds it.
    pub(super) fn find(&self, hash: &Digest) -> Result<(Claim, SignedDeployment), Error> {
        let (claim, deployments) = Standing::parse(&self.ask(Method::GET, &path_of(hash), ())?)?;
        let found = deployments.into_iter().find(|it| it.hash() == hash);
        Ok((claim, found.ok_or(TransportError::Garbled("it is another deployment".into()))?))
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
    pub(super) fn ask(&self, method: Method, path: &str, body: impl AsSendBody) -> Answer {
        self.send(method, path, None, body)
    }

    /// A request that needs the token.
    pub(super) fn manage(&self, method: Method, path: &str, body: impl AsSendBody) -> Answer {
        self.send(method, path, self.token.as_deref(), body)
    }

    fn send(&self, verb: Method, path: &str, token: Option<&str>, body: impl AsSendBody) -> Answer {
        let failed = |error: ureq::Error| io::Error::other(format!("{}: {error}", self.url));
        let mut request = Request::builder().method(verb).uri(format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(body).map_err(|error| failed(error.into()))?;
        let mut answer = self.agent.run(request).map_err(failed)?;
        let status = answer.status();
        let limit = if status.is_success() { MAX_MESSAGE_SIZE as u64 } else { MAX_COMPLAINT };
        let body = answer.body_mut().with_config().limit(limit).read_to_vec().map_err(failed)?;
        let words = || format!("{} says: {}", self.url, String::from_utf8_lossy(&body).trim_end());
        match status {
            _ if status.is_success() => Ok(body),
            StatusCode::TOO_MANY_REQUESTS => Err(TransportError::Busy(words())),
            StatusCode::CONFLICT => Err(TransportError::Replaced),
            _ => Err(TransportError::Refused(words())),
        }
    }
}

type Answer = Result<Vec<u8>, TransportError>;

/// One node's failure does not leave it on the others.
pub(super) fn delete_on_each(nodes: &[Node], path: &str) -> Result<(), Error> {
    let all: Vec<_> = nodes.iter().map(|node| node.manage(Method::DELETE, path, ())).collect();
    Ok(all.into_iter().try_for_each(|deleted| deleted.map(drop))?)
}

pub(super) fn path_of(deployment: &Digest) -> String {
    format!("/deployments/{}", hex::encode(deployment))
}

/// A caller's way to one deployment in one monitor.
#[derive(Clone)]
pub(super) struct Line {
    node: Node,
    path: String,
    report: String,
}

impl Line {
    pub fn new(node: &Node, deployment: &Digest, claim: &Claim) -> Self {
        let report = hex::encode(claim.evidence.report_hash());
        Self { node: node.clone(), path: path_of(deployment), report }
    }
}

impl Transport for &Line {
    fn exchange(&mut self, message: Message) -> Answer {
        let Line { node, path, report } = self;
        match message {
            Message::Call { sealed, timeout } => {
                let query = format!("report={report}&timeout_ms={}", timeout.as_millis());
                node.ask(Method::POST, &format!("{path}/calls?{query}"), sealed)
            }
            Message::OpenSession(hello) => {
                node.ask(Method::POST, &format!("{path}/sessions?report={report}"), hello)
            }
            Message::CloseSession(id) => {
                node.ask(Method::DELETE, &format!("{path}/sessions/{}", hex::encode(id)), ())
            }
            _ => Err(TransportError::Refused("a node takes only calls from a caller".into())),
        }
    }
}
