//! The node's routes. docs/serve.md lists them.

use std::io::{self, Read};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hushfire_client::Message;
use hushfire_client::remote::Standing;
use hushfire_protocol::trust::Reference;
use oxhttp::model::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use oxhttp::model::{Body, HeaderValue, Request, Response, StatusCode};
use oxhttp::{ListeningServer, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::body::Charge;
use crate::deployments::Deployments;
use crate::logs::Logs;
use crate::metrics::{self, Metrics};
use crate::sharing::Landlord;
use crate::state::{State, if_present};
use crate::vm::{MAX_TIMEOUT, Vm};
use crate::{Context, Error, Settings, Store, body};

const MAX_CONNECTIONS: usize = 4096;
/// How long a client may be silent.
const TIMEOUT: Duration = Duration::from_secs(60);

const BYTES: &str = "application/octet-stream";
const TEXT: &str = "text/plain; charset=utf-8";

/// A body and its type, if there is anything to say.
type Answer = Result<Option<(&'static str, Body)>, Error>;

struct Node {
    deployments: Deployments,
}

/// Runs a node on threads of its own.
pub fn serve(settings: Settings, address: SocketAddr) -> Result<ListeningServer, Error> {
    let path = settings.state.clone();
    let unusable = |error| Error::Host(format!("cannot use the state directory {path:?}: {error}"));
    let state = State::open(&path).map_err(unusable)?;
    let store = Arc::new(Store::open(&state.store(), settings.store_quota).map_err(unusable)?);
    // Each connection takes two descriptors, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).map_err(io::Error::from)?;

    let (logs, metrics) = (Logs::new(state.logs()), Metrics::new());
    let landlord = settings.sharing.as_ref().map(Landlord::new).transpose()?;
    let context = Arc::new(Context { settings, state, store, logs, landlord, metrics });
    let node = Node { deployments: Deployments::restore(context)? };
    let server = Server::new(move |request| node.respond(request)).bind(address);
    let server =
        server.with_global_timeout(TIMEOUT).with_max_concurrent_connections(MAX_CONNECTIONS);
    server.spawn().map_err(|error| Error::Host(format!("cannot listen on {address}: {error}")))
}

impl Node {
    fn respond(&self, request: &mut Request<Body>) -> Response<Body> {
        let mut body = mem::take(request.body_mut());
        let (answer, head) = (self.answer(request, &mut body), Response::builder());
        let head = match &answer {
            Err(Error::Busy) => head.header(RETRY_AFTER, 1),
            Err(Error::Unauthorized) => head.header(WWW_AUTHENTICATE, "Bearer"),
            Err(Error::TooLarge(_)) => head.header(CONNECTION, "close"),
            _ => head,
        };
        if matches!(answer, Err(Error::TooLarge(_))) {
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        } else {
            // The server reads the rest, so that a client that is still sending gets its answer.
            *request.body_mut() = body;
        }
        let (status, (kind, body)) = match answer {
            Ok(Some(content)) => (StatusCode::OK, content),
            Ok(None) => (StatusCode::OK, (TEXT, "ok\n".into())),
            Err(error) => (error.status(), (TEXT, format!("{error}\n").into())),
        };
        self.context().metrics.responses.get_or_create(&[("code", status.as_u16())]).inc();
        // A client may be slow to read it.
        let head = head.extension(Arc::new(Charge::of(body.len().unwrap_or(0) as usize)));
        head.status(status).header(CONTENT_TYPE, kind).body(body).expect("the head is well-formed")
    }

    fn answer(&self, request: &Request<Body>, body: &mut Body) -> Answer {
        let path: Vec<_> = request.uri().path().split('/').skip(1).take(6).collect();
        match (request.method().as_str(), &path[..]) {
            ("POST", ["deployments", hash, "calls"]) => {
                let sealed = body::Message::read(body)?;
                let ((vm, timeout), start) = (self.target(hash, request)?, Instant::now());
                let reply = vm.relay(Message::Call { sealed: &sealed, timeout })?;
                self.context().metrics.call_seconds.observe(start.elapsed().as_secs_f64());
                Ok(Some((BYTES, reply.into())))
            }
            ("POST", ["deployments", hash, "sessions"]) => {
                let hello = body::Message::read(body)?;
                let welcome = self.target(hash, request)?.0.relay(Message::OpenSession(&hello))?;
                Ok(Some((BYTES, welcome.into())))
            }
            ("DELETE", ["deployments", hash, "sessions", id]) => self
                .target(hash, request)?
                .0
                .relay(Message::CloseSession(from_hex(id)?))
                .and(Ok(None)),
            ("GET", ["deployments", hash]) => {
                let (deployment, vm) = self.deployments.serving(&from_hex(hash)?)?;
                json(&Standing::new(&vm.vmm.claim, [&*deployment].into_iter()))
            }
            ("GET", ["store", id]) => {
                let file = if_present(self.context().store.get(&from_hex(id)?))?
                    .ok_or(Error::Unknown("file"))?;
                Ok(Some((BYTES, Body::from_read(file))))
            }
            ("GET", ["healthz"]) => Ok(None),
            ("GET", ["readyz"]) => {
                match self.deployments.keepers().iter().all(|it| it.running().is_some()) {
                    true => Ok(None),
                    false => Err(Error::Unavailable("a provider's VM is not up".into())),
                }
            }
            ("GET", ["metrics"]) => {
                let page = self
                    .context()
                    .metrics
                    .render(&self.deployments.keepers(), self.context().store.used());
                Ok(Some((metrics::CONTENT_TYPE, page.into())))
            }
            ("GET", ["providers", key, "log"]) => {
                self.authorise(request)?;
                let challenge =
                    request.uri().query().map_or(Some(""), |it| it.strip_prefix("challenge="));
                let challenge = challenge.ok_or(Error::invalid("the query takes `challenge`"))?;
                Ok(Some((BYTES, self.deployments.log_of(&from_hex(key)?, challenge)?.into())))
            }
            (method @ ("PUT" | "DELETE"), path) | (method @ "GET", path @ ["zygotes", _]) => {
                self.authorise(request).and_then(|()| self.manage(method, path, body))
            }
            _ => Err(Error::Unknown("route")),
        }
    }

    fn manage(&self, method: &str, path: &[&str], body: &mut Body) -> Answer {
        let (deployments, state) = (&self.deployments, &self.context().state);
        match (method, path) {
            ("PUT", ["providers", key, rest @ ..]) if matches!(rest, [] | ["shared"]) => {
                return json(&deployments.enrol(&from_hex(key)?, !rest.is_empty())?);
            }
            ("GET", ["zygotes", digest]) if state.zygote(&from_hex(digest)?).exists() => {}
            ("GET", ["zygotes", _]) => return Err(Error::Unknown("zygote image")),
            ("PUT", ["zygotes", digest]) => state.add_zygote(&from_hex(digest)?, body)?,
            ("PUT", ["deployments", hash]) => {
                deployments.deploy(&from_hex(hash)?, &body::Message::read(body)?)?;
            }
            ("PUT", ["deployments", hash, "functions", index]) => {
                let index = index.parse().or(Err(Error::Unknown("function")))?;
                deployments.load_function(&from_hex(hash)?, index, &body::Message::read(body)?)?;
            }
            ("DELETE", ["deployments", hash]) => deployments.withdraw(&from_hex(hash)?)?,
            ("DELETE", ["deployments", hash, "others"]) => {
                deployments.withdraw_others(&from_hex(hash)?)?
            }
            ("PUT", ["store", id]) => {
                let (id, limit) = (from_hex(id)?, Reference::MAX_SEALED_SIZE as u64);
                let mut upload =
                    body::check_length(body, limit)
                        .and(Ok(self.context().store.upload(Store::UPLOADS)?))?;
                io::copy(&mut body.take(limit + 1), &mut upload)
                    .and_then(|_| upload.commit(&id))?;
            }
            ("DELETE", ["store", id]) => {
                if_present(self.context().store.remove(&from_hex(id)?))?
                    .ok_or(Error::Unknown("file"))?;
            }
            _ => return Err(Error::Unknown("route")),
        }
        Ok(None)
    }

    fn authorise(&self, request: &Request<Body>) -> Result<(), Error> {
        let header = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        let (scheme, token) = header.split_at_checked("Bearer ".len()).unwrap_or_default();
        let is_right =
            scheme.eq_ignore_ascii_case(b"Bearer ") && self.context().state.is_token(token);
        is_right.then_some(()).ok_or(Error::Unauthorized)
    }

    /// The VM that a caller's request is for, and how long that may run.
    fn target(&self, hash: &str, request: &Request<Body>) -> Result<(Arc<Vm>, Duration), Error> {
        let (deployment, vm) = self.deployments.serving(&from_hex(hash)?)?;
        let limit =
            deployment.policy().limits.timeout_ms.map(|it| Duration::from_millis(it.into()));
        let mut timeout = limit.map_or(MAX_TIMEOUT, |limit| limit.min(MAX_TIMEOUT));
        for pair in request.uri().query().into_iter().flat_map(|query| query.split('&')) {
            match pair.split_once('=') {
                Some(("report", report)) if from_hex(report)? == vm.report => {}
                Some(("report", _)) => return Err(Error::Replaced),
                Some(("timeout_ms", text)) if let Ok(wanted) = text.parse() => {
                    timeout = timeout.min(Duration::from_millis(wanted));
                }
                _ => return Err(Error::invalid("the query takes `report` and `timeout_ms`")),
            }
        }
        Ok((vm, timeout))
    }

    fn context(&self) -> &Context {
        &self.deployments.context
    }
}

fn from_hex<const N: usize>(text: &str) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let wrong = |_| Error::invalid(format!("a name in the path is not {} hex digits", 2 * N));
    hex::decode_to_slice(text, &mut bytes).map(|()| bytes).map_err(wrong)
}

fn json(standing: &Standing) -> Answer {
    let text = serde_json::to_string(standing).expect("it has only numbers and strings");
    Ok(Some(("application/json", text.into())))
}
