//! The `/monitor` routes. They relay bytes that are sealed or public, and look into none of them.

use std::path::PathBuf;
use std::time::Duration;

use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::trust::is_sessionless;
use serde::Deserialize;

use super::http::Request;
use super::response::Response;
use super::routes::Error;
use super::{tenant_routes, upkeep_routes};
use crate::input::FileError;
use crate::monitor::tenant::Member;
use crate::monitor::{self, DEFAULT_TIMEOUT, Image, SharedMonitor};
use crate::{Instance, input};

const PREFIX: &str = "/monitor/";
const ATTESTATION: &str = "/monitor/attestation";
const DEPLOYMENTS: &str = "/monitor/deployments";
const DEPLOYMENT: &str = "/monitor/deployments/";
const ZYGOTES: &str = "/monitor/zygotes";
const FUNCTIONS: &str = "/monitor/functions";
const SESSIONS: &str = "/monitor/sessions";
const SESSION: &str = "/monitor/sessions/";
const GATEWAY: &str = "/monitor/gateway";
const CALLS: &str = "/monitor/calls";

const MAX_UPLOAD_SIZE: u64 = 4 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Location {
    pub path: PathBuf,
}

/// What a request's body holds.
pub enum Body {
    Json,
    /// Bytes that go to the monitor as they are.
    Message,
    /// A zygote image.
    Image,
}

/// Whether it is a caller's route. The operator's have seats of their own.
pub fn has(path: &str) -> bool {
    path.starts_with(PREFIX) && !upkeep_routes::has(path) && !tenant_routes::has(path)
}

pub fn body(request: &Request) -> Body {
    match (request.method, request.path) {
        ("POST", ZYGOTES) => Body::Image,
        (_, DEPLOYMENTS | FUNCTIONS | SESSIONS | CALLS) => Body::Message,
        _ => Body::Json,
    }
}

/// The most bytes in an uploaded image.
pub fn upload_limit() -> u64 {
    crate::output::file_size_limit().min(MAX_UPLOAD_SIZE)
}

/// Whether the request may leave a used trustlet behind.
pub fn is_call(request: &Request) -> bool {
    (request.method, request.path) == ("POST", CALLS)
}

/// `member` is the connection's thread, if that is a tenant's.
pub fn answer(
    instance: &Instance,
    request: &Request,
    mut member: Option<&mut Member>,
) -> Result<Response, Error> {
    let timeout = timeout(request)?;
    let mut relay = |operation, bytes: &[u8]| -> Result<Vec<u8>, Error> {
        let monitor = instance.monitor()?;
        if let Some(member) = &mut member {
            return Ok(member.request(monitor, (operation, bytes), timeout)?);
        }
        let is_stateless = operation == Operation::Call && is_sessionless(bytes);
        Ok(monitor.with(is_stateless, |vm| vm.request(operation, bytes, timeout))?)
    };
    let done = |_| Response::DONE;
    match (request.method, request.path) {
        ("POST", CALLS) => relay(Operation::Call, request.body).map(Response::bytes),
        ("GET", ATTESTATION) => relay(Operation::Attest, &[]).map(Response::bytes),
        ("PUT", DEPLOYMENTS) => match relay(Operation::Deploy, request.body)? {
            kept if kept.is_empty() => Ok(Response::DONE),
            kept => Ok(Response::bytes(kept)),
        },
        ("POST", DEPLOYMENTS) => relay(Operation::Restore, request.body).map(done),
        ("DELETE", path) if let Some(hash) = path.strip_prefix(DEPLOYMENT) => {
            relay(Operation::Withdraw, &hex::decode(hash).map_err(|_| Error::NotHex)?).map(done)
        }
        ("PUT", FUNCTIONS) => relay(Operation::LoadFunction, request.body).map(done),
        ("POST", SESSIONS) => relay(Operation::OpenSession, request.body).map(Response::bytes),
        ("DELETE", SESSIONS) => relay(Operation::ExpireSessions, &[]).map(done),
        ("DELETE", path) if let Some(id) = path.strip_prefix(SESSION) => {
            let id = hex::decode(id).map_err(|_| Error::NotHex)?;
            relay(Operation::CloseSession, &id).map(done)
        }
        ("PUT", GATEWAY) => {
            let Location { path } = input::json(request.body)?;
            match member {
                Some(member) => member.set_gateway(path)?,
                None => instance.monitor()?.with(true, |vm| vm.set_gateway(path))?,
            }
            Ok(Response::DONE)
        }
        ("PUT", ZYGOTES) => {
            let Location { path } = input::json(request.body)?;
            load(instance.monitor()?, member, Image::open(&path), timeout)
        }
        ("POST", ZYGOTES) if let Some(file) = &request.file => {
            load(instance.monitor()?, member, Image::adopt(file), timeout)
        }
        _ => Err(Error::no_route(request)),
    }
}

fn load(
    monitor: &SharedMonitor,
    member: Option<&mut Member>,
    image: Result<Image, FileError>,
    timeout: Duration,
) -> Result<Response, Error> {
    let image = image.map_err(monitor::Error::from)?;
    match member {
        Some(member) => member.load_image(monitor, image, timeout)?,
        None => monitor.with(true, |vm| vm.load_image(image, timeout))?,
    }
    Ok(Response::DONE)
}

fn timeout(request: &Request) -> Result<Duration, Error> {
    if request.query.is_empty() {
        return Ok(DEFAULT_TIMEOUT);
    }
    let milliseconds = request.query.strip_prefix("timeout_ms=").and_then(|n| n.parse().ok());
    match (request.path, milliseconds) {
        (CALLS | ZYGOTES, Some(milliseconds)) => Ok(Duration::from_millis(milliseconds)),
        _ => Err(Error::Query(request.query.to_owned())),
    }
}
