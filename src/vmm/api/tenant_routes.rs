//! The routes that manage tenants, and what a connection may ask once it is a tenant's.

use std::sync::{Arc, Mutex};
use std::thread;

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::maintenance::LOG;
use serde::Deserialize;
use serde_json::json;

use super::http::Request;
use super::response::Response;
use super::routes::Error;
use super::{monitor_routes, upkeep_routes};
use crate::monitor::tenant::Member;
use crate::monitor::{self, DEFAULT_TIMEOUT};
use crate::{Instance, input};

const TENANTS: &str = "/monitor/tenants";
const TENANT: &str = "/monitor/tenants/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Attachment {
    memory_mib: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Update {
    paused: bool,
}

pub fn has(path: &str) -> bool {
    path == TENANTS || path.starts_with(TENANT)
}

/// Whether the request would make its connection a tenant's.
pub fn is_attachment(request: &Request) -> bool {
    request.method == "PUT" && request.path.starts_with(TENANT)
}

/// Answers the operator. An attachment sets `member`.
pub fn answer(
    instance: &Arc<Instance>,
    request: &Request,
    member: &mut Option<Member>,
) -> Result<Response, Error> {
    if !request.query.is_empty() {
        return Err(Error::Query(request.query.to_owned()));
    }
    match (request.method, request.path.strip_prefix(TENANT)) {
        ("GET", None) => return Ok(Response::json(&instance.monitor()?.tenants.list())),
        ("PUT", Some(key)) => {
            let (Attachment { memory_mib }, monitor) =
                (input::json(request.body)?, instance.monitor()?);
            prepare(instance)?;
            *member = Some(monitor.attach(parse(key)?, memory_mib)?);
            // SAFETY: `gettid` touches no memory and cannot fail.
            return Ok(Response::json(&json!({"thread_id": unsafe { libc::gettid() }})));
        }
        ("PATCH", Some(key)) => {
            let Update { paused } = input::json(request.body)?;
            instance.monitor()?.tenants.set_paused(&parse(key)?, paused)?;
        }
        ("DELETE", Some(key)) => instance.monitor()?.detach(&parse(key)?)?,
        _ => return Err(Error::no_route(request)),
    }
    Ok(Response::DONE)
}

/// Answers a tenant, which has the callers' routes and its own log.
pub fn answer_member(
    instance: &Instance,
    request: &Request,
    member: &mut Member,
) -> Result<Response, Error> {
    if monitor_routes::has(request.path) {
        return monitor_routes::answer(instance, request, Some(member));
    }
    match (request.method, request.path.strip_prefix(upkeep_routes::PROCEDURE), request.query) {
        ("POST", Some(LOG), "") => {
            let message = [LOG.as_bytes(), &[0], request.body].concat();
            let message = (Operation::Maintain, &message[..]);
            Ok(Response::bytes(member.request(instance.monitor()?, message, DEFAULT_TIMEOUT)?))
        }
        _ => Err(Error::NotForTenants),
    }
}

/// Starts the usher with the first tenant, from a thread that is in no tenant's cgroup yet.
fn prepare(instance: &Arc<Instance>) -> Result<(), monitor::Error> {
    static HAS_USHER: Mutex<bool> = Mutex::new(false);
    let mut has_usher = lock(&HAS_USHER);
    if !*has_usher {
        let instance = instance.clone();
        let usher = move || instance.monitor().map(|it| it.workers.usher()).unwrap_or_default();
        let spawned = thread::Builder::new().name("fc_usher".into()).spawn(usher);
        *has_usher = spawned.map(|_| true).map_err(monitor::Error::Thread)?;
    }
    Ok(())
}

fn parse(key: &str) -> Result<Digest, Error> {
    hex::FromHex::from_hex(key).map_err(|_| Error::TenantKey)
}
