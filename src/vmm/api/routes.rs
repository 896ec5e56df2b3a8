//! Firecracker's routes, and `/sev-config`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hushfire_virtio::mmds;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::http::Request;
use super::response::{Response, Status};
use super::{device_routes, monitor_routes, tenant_routes, upkeep_routes};
use crate::config::{self, BootSource, SevConfig, VmConfig};
use crate::input::{self, JsonError};
use crate::metrics::Counter;
use crate::monitor::tenant::Member;
use crate::snapshot::{CreateRequest, SnapshotType};
use crate::{FIRECRACKER_VERSION, Instance, board, instance, logger, metrics, monitor, virtio};

/// The first segments of Firecracker's routes that this release lacks.
const UNSUPPORTED: &[&str] = &["cpu-config", "hotplug", "pmem", "serial"];

/// Why a request fails. The text is the `fault_message`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Invalid request method and/or path: {0} {1}.")]
    NoRoute(String, String),
    #[error("A {0} request cannot have a body.")]
    UnexpectedBody(String),
    #[error("A {0} request needs a body.")]
    NoBody(String),
    #[error("The query {0:?} is not understood: only calls and zygotes take one, `timeout_ms=N`.")]
    Query(String),
    #[error("A session's identifier and a deployment's hash are written in hex.")]
    NotHex,
    #[error("A tenant is named by its provider's key, in 64 hex digits.")]
    TenantKey,
    #[error("This connection is a tenant's, and that route is the operator's.")]
    NotForTenants,
    #[error("The id in the path is not the id in the body.")]
    IdMismatch,
    #[error("cannot migrate through the socket {0:?}: {1}")]
    Migration(PathBuf, io::Error),
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Instance(#[from] instance::Error),
    #[error(transparent)]
    Board(#[from] board::Error),
    #[error(transparent)]
    Logger(#[from] logger::Error),
    #[error(transparent)]
    Metrics(#[from] metrics::Error),
    #[error(transparent)]
    Mmds(#[from] mmds::Error),
    #[error(transparent)]
    Virtio(#[from] virtio::Error),
    #[error(transparent)]
    Monitor(#[from] monitor::Error),
}

impl Error {
    pub fn response(self) -> Response {
        match self {
            Self::Mmds(mmds::Error::Full(..)) => {
                Response { status: Status::TooLarge, ..Response::fault(self) }
            }
            Self::Monitor(monitor::Error::Moved)
            | Self::Instance(instance::Error::Monitor(monitor::Error::Moved)) => {
                Response { status: Status::Gone, ..Response::fault(self) }
            }
            _ => Response::fault(self),
        }
    }

    pub fn no_route(request: &Request) -> Self {
        Self::NoRoute(request.method.to_owned(), request.path.to_owned())
    }

    pub fn unsupported(request: &Request) -> Self {
        let route = request.path.trim_matches('/');
        config::Error::Unsupported(format!("{} /{route}", request.method)).into()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Action {
    action_type: ActionType,
}

#[derive(Deserialize)]
enum ActionType {
    InstanceStart,
    SendCtrlAltDel,
    FlushMetrics,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct VmUpdate {
    state: VmState,
}

#[derive(Deserialize)]
enum VmState {
    Paused,
    Resumed,
}

/// `member` is the connection's thread, once that is a tenant's.
pub fn answer(
    instance: &Arc<Instance>,
    request: &Request,
    member: &mut Option<Member>,
) -> Result<Response, Error> {
    match (request.method, request.body) {
        ("GET" | "DELETE", [_, ..]) => return Err(Error::UnexpectedBody(request.method.into())),
        ("POST", []) if request.path.starts_with(upkeep_routes::PROCEDURE) => {}
        ("PUT" | "PATCH" | "POST", []) if request.file.is_none() => {
            return Err(Error::NoBody(request.method.into()));
        }
        _ => {}
    }
    if let Some(member) = member {
        return tenant_routes::answer_member(instance, request, member);
    } else if monitor_routes::has(request.path) {
        return monitor_routes::answer(instance, request, None);
    } else if tenant_routes::has(request.path) {
        return tenant_routes::answer(instance, request, member);
    } else if upkeep_routes::has(request.path) {
        return upkeep_routes::answer(instance, request);
    }
    match (request.method, request.path.trim_matches('/')) {
        ("GET", "") => Ok(Response::json(&json!({
            "app_name": "Firecracker",
            "id": instance.id(),
            "state": instance.state(),
            "vmm_version": FIRECRACKER_VERSION,
        }))),
        ("GET", "version") => {
            Ok(Response::json(&json!({"firecracker_version": FIRECRACKER_VERSION})))
        }
        ("GET", "vm/config") => Ok(Response::json(&instance.config().to_file())),
        ("GET", "machine-config") => Ok(Response::json(&instance.config().machine_config)),
        ("PUT", "machine-config") => configure(instance, request, VmConfig::put_machine),
        ("PATCH", "machine-config") => configure(instance, request, VmConfig::patch_machine),
        ("PUT", "boot-source") => configure(instance, request, |config, new: BootSource| {
            new.check().map(|()| config.boot_source = Some(new))
        }),
        ("PUT", "logger") => {
            let _not_started = instance.config_mut()?;
            Ok(logger::configure(input::json(request.body)?).map(|()| Response::DONE)?)
        }
        ("PUT", "metrics") => {
            let _not_started = instance.config_mut()?;
            Ok(metrics::configure(&input::json(request.body)?, instance.id())
                .map(|()| Response::DONE)?)
        }
        ("PUT", "sev-config") => configure(instance, request, |config, new: SevConfig| {
            new.check().map(|()| config.sev_config = Some(new))
        }),
        ("PUT", "actions") => match input::json::<Action>(request.body)?.action_type {
            ActionType::InstanceStart => Ok(instance.start().map(|()| Response::DONE)?),
            ActionType::SendCtrlAltDel => {
                Ok(instance.machine()?.send_ctrl_alt_del().map(|()| Response::DONE)?)
            }
            _ if !instance.has_started() => Err(instance::Error::NotStarted.into()),
            ActionType::FlushMetrics => Ok(metrics::flush().map(|()| Response::DONE)?),
        },
        ("PATCH", "vm") => {
            match input::json::<VmUpdate>(request.body)?.state {
                VmState::Paused => Counter::Pause.time(|| instance.pause())?,
                VmState::Resumed => Counter::Resume.time(|| instance.resume())?,
            }
            Ok(Response::DONE)
        }
        ("PUT", "snapshot/create") => {
            let create: CreateRequest = input::json(request.body)?;
            let latency = match create.snapshot_type {
                SnapshotType::Full => Counter::FullSnapshot,
                SnapshotType::Diff => Counter::DiffSnapshot,
            };
            Ok(latency.time(|| instance.create_snapshot(&create)).map(|()| Response::DONE)?)
        }
        ("PUT", "snapshot/load") => {
            let load = input::json(request.body)?;
            Counter::LoadSnapshot.time(|| instance.load_snapshot(&load))?;
            Ok(Response::done(load.is_deprecated()))
        }
        (_, route) => match route.split('/').next().unwrap_or_default() {
            name if device_routes::NAMES.contains(&name) => {
                device_routes::answer(instance, request)
            }
            name if UNSUPPORTED.contains(&name) => Err(Error::unsupported(request)),
            _ => Err(Error::no_route(request)),
        },
    }
}

/// Applies a JSON body to the configuration of a VM that has not started.
fn configure<T: DeserializeOwned>(
    instance: &Instance,
    request: &Request,
    apply: impl FnOnce(&mut VmConfig, T) -> Result<(), config::Error>,
) -> Result<Response, Error> {
    let body = input::json(request.body)?;
    apply(&mut *instance.config_mut()?, body)?;
    Ok(Response::DONE)
}
