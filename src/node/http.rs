//! The node's routes. docs/serve.md lists them.

use std::io::{self, Read};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hushfire_client::Message;
use hushfire_client::remote::{MONITOR_HEADER, Standing};
use hushfire_protocol::trust::Reference;
use oxhttp::Server;
use oxhttp::model::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use oxhttp::model::{Body, HeaderValue, Request, Response, StatusCode, Version};

use crate::body::Charge;
use crate::node::{Node, Target};
use crate::openwhisk::Action;
use crate::state::if_present;
use crate::{Error, Store, body, metrics};

const MAX_CONNECTIONS: usize = 4096;
/// How long a client may be silent.
const TIMEOUT: Duration = Duration::from_secs(60);

const BYTES: &str = "application/octet-stream";
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

type Answer = Result<Response<Body>, Error>;

/// Has `node` answer requests at `address`, on threads of their own.
pub fn serve(node: Arc<Node>, address: SocketAddr) -> Result<(), Error> {
    let action = node.context().settings.openwhisk.then(Action::default);
    let server = Server::new(move |request| node.respond(request, action.as_ref())).bind(address);
    let server =
        server.with_global_timeout(TIMEOUT).with_max_concurrent_connections(MAX_CONNECTIONS);
    let listening = server.spawn().map(drop);
    listening.map_err(|error| Error::Host(format!("cannot listen on {address}: {error}")))
}

impl Node {
    fn respond(&self, request: &mut Request<Body>, action: Option<&Action>) -> Response<Body> {
        let (under_way, mut body) = (self.drain.hold(), mem::take(request.body_mut()));
        let answer = match (action, request.method().as_str(), request.uri().path()) {
            (Some(action), "POST", "/init") => Ok(for_openwhisk(action.init(self, &mut body))),
            (Some(action), "POST", "/run") => Ok(for_openwhisk(action.run(self, &mut body))),
            _ => self.answer(request, &mut body),
        };
        let mut response = answer.unwrap_or_else(|error| refusal(&error));
        let status = response.status();
        // A balancer of connections picks a node anew only for a new one. A probe would reset its
        // own, and the server would log that.
        let is_probe = matches!(request.uri().path(), "/healthz" | "/readyz");
        if is_probe || matches!(status.as_u16(), 413 | 421 | 503) {
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            // The server drops that header from a response. The version tells a client as much.
            *response.version_mut() = Version::HTTP_10;
        }
        if status != StatusCode::PAYLOAD_TOO_LARGE {
            // The server reads the rest, so that a client that is still sending gets its answer.
            *request.body_mut() = body;
        }
        self.context().metrics.responses.get_or_create(&[("code", status.as_u16())]).inc();
        // A client may be slow to read it.
        let charge = Charge::of(response.body().len().unwrap_or(0) as usize);
        response.extensions_mut().insert(Arc::new((charge, under_way)));
        response
    }

    fn answer(&self, request: &Request<Body>, body: &mut Body) -> Answer {
        let path: Vec<_> = request.uri().path().split('/').skip(1).take(6).collect();
        match (request.method().as_str(), &path[..]) {
            ("POST", ["deployments", hash, "calls"]) => {
                let (sealed, target) = (body::Message::read(body)?, target(hash, request)?);
                let (reply, vm) = self.call(&target, &sealed)?;
                let mut response = content(BYTES, reply);
                if target.report.is_none() {
                    let name = vm.vmm.name.parse().expect("it is hex");
                    response.headers_mut().insert(MONITOR_HEADER, name);
                }
                Ok(response)
            }
            ("POST", ["deployments", hash, "sessions"]) => {
                let hello = body::Message::read(body)?;
                Ok(content(BYTES, self.open_session(&target(hash, request)?, &hello)?))
            }
            ("DELETE", ["deployments", hash, "sessions", id]) => {
                let vm = self.reach(&target(hash, request)?)?.1;
                vm.relay(Message::CloseSession(from_hex(id)?)).map(|_| done())
            }
            ("GET", ["deployments", hash]) => Ok(json(&self.standing(&from_hex(hash)?)?)),
            ("GET", ["store", id]) => {
                let file = if_present(self.context().store.get(&from_hex(id)?))?
                    .ok_or(Error::Unknown("file"))?;
                Ok(content(BYTES, Body::from_read(file)))
            }
            ("GET", ["healthz"]) => Ok(done()),
            ("GET", ["readyz"]) => self.readiness().map(|()| done()),
            ("GET", ["metrics"]) => {
                Ok(content(metrics::CONTENT_TYPE, self.context().metrics.render(self)))
            }
            ("GET", ["providers", key, "log"]) => {
                self.authorise(request)?;
                let challenge =
                    request.uri().query().map_or(Some(""), |it| it.strip_prefix("challenge="));
                let challenge = challenge.ok_or(Error::invalid("the query takes `challenge`"))?;
                Ok(content(BYTES, self.deployments.log_of(&from_hex(key)?, challenge)?))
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
                let key = from_hex(key)?;
                if self.fleet.as_ref().is_some_and(|fleet| fleet.follows(&key)) {
                    let why = "this node follows that provider's broker: deploy to its registry";
                    return Err(Error::invalid(why));
                }
                let (vm, all) =
                    (deployments.enrol(&key, !rest.is_empty())?.1, deployments.all_of(&key));
                return Ok(json(&Standing::new(&vm.vmm.claim, all.iter().map(|it| &**it))));
            }
            ("GET", ["zygotes", digest]) if state.zygote(&from_hex(digest)?).exists() => {}
            ("GET", ["zygotes", _]) => return Err(Error::Unknown("zygote image")),
            ("PUT", ["zygotes", digest]) => state.add_zygote(&from_hex(digest)?, body)?.settle()?,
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
        Ok(done())
    }

    fn authorise(&self, request: &Request<Body>) -> Result<(), Error> {
        let header = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        let (scheme, token) = header.split_at_checked("Bearer ".len()).unwrap_or_default();
        let is_right =
            scheme.eq_ignore_ascii_case(b"Bearer ") && self.context().state.is_token(token);
        is_right.then_some(()).ok_or(Error::Unauthorized)
    }
}

fn target(hash: &str, request: &Request<Body>) -> Result<Target, Error> {
    let mut target = Target { deployment: from_hex(hash)?, ..Target::default() };
    for pair in request.uri().query().into_iter().flat_map(|query| query.split('&')) {
        match pair.split_once('=') {
            Some(("report", report)) => target.report = Some(from_hex(report)?),
            Some(("timeout_ms", text)) if let Ok(ms) = text.parse() => target.timeout_ms = Some(ms),
            _ => return Err(Error::invalid("the query takes `report` and `timeout_ms`")),
        }
    }
    Ok(target)
}

fn from_hex<const N: usize>(text: &str) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let wrong = |_| Error::invalid(format!("a name in the path is not {} hex digits", 2 * N));
    hex::decode_to_slice(text, &mut bytes).map(|()| bytes).map_err(wrong)
}

fn content(kind: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn done() -> Response<Body> {
    content(TEXT, "ok\n")
}

fn json(standing: &Standing) -> Response<Body> {
    content(JSON, serde_json::to_string(standing).expect("it has only numbers and strings"))
}

fn for_openwhisk((status, json): (StatusCode, String)) -> Response<Body> {
    let mut response = content(JSON, json);
    *response.status_mut() = status;
    response
}

fn refusal(error: &Error) -> Response<Body> {
    let mut response = content(TEXT, format!("{error}\n"));
    *response.status_mut() = error.status();
    response.headers_mut().extend(match error {
        Error::Busy => Some((RETRY_AFTER, HeaderValue::from(1))),
        Error::Unauthorized => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        _ => None,
    });
    response
}
