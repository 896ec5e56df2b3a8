//! The operator's `/monitor` routes: workers, maintenance procedures and migration.

use std::time::Instant;

use hushfire_protocol::maintenance::{EXPORT, IMPORT, MIGRATION};
use serde_json::json;

use super::http::Request;
use super::monitor_routes::Location;
use super::response::Response;
use super::routes::Error;
use crate::monitor::maintenance::Stream;
use crate::{Instance, input};

const WORKERS: &str = "/monitor/workers";
const MAINTENANCE: &str = "/monitor/maintenance";
pub const PROCEDURE: &str = "/monitor/maintenance/";
const SEND: &str = "/monitor/migration/send";
const RECEIVE: &str = "/monitor/migration/receive";

pub fn has(path: &str) -> bool {
    matches!(path, WORKERS | MAINTENANCE | SEND | RECEIVE) || path.starts_with(PROCEDURE)
}

pub fn answer(instance: &Instance, request: &Request) -> Result<Response, Error> {
    if !request.query.is_empty() {
        return Err(Error::Query(request.query.to_owned()));
    }
    match (request.method, request.path) {
        ("GET", WORKERS) => Ok(Response::json(&instance.monitor()?.workers.counts())),
        ("PATCH", WORKERS) => {
            let (bounds, monitor) = (input::json(request.body)?, instance.monitor()?);
            Ok(monitor.watch(monitor.workers.set_bounds(bounds)).map(|()| Response::DONE)?)
        }
        ("GET", MAINTENANCE) => Ok(Response::json(&*instance.maintenance().settings())),
        ("PATCH", MAINTENANCE) => Ok(instance
            .maintenance()
            .update(input::json(request.body)?)
            .map(|()| Response::DONE)?),
        ("POST", path) if let Some(name) = path.strip_prefix(PROCEDURE) => {
            Ok(Response::bytes(instance.monitor()?.maintain((name, request.body), None)?))
        }
        ("PUT", SEND | RECEIVE) => migrate(instance, request),
        _ => Err(Error::no_route(request)),
    }
}

fn migrate(instance: &Instance, request: &Request) -> Result<Response, Error> {
    let (Location { path }, monitor) = (input::json(request.body)?, instance.monitor()?);
    let (direction, stream) = match request.path {
        SEND => (EXPORT, Stream::connect(&path)),
        _ => (IMPORT, Stream::accept(&path)),
    };
    let mut stream = stream.map_err(|cause| Error::Migration(path, cause))?;
    let started = Instant::now();
    monitor.maintain((MIGRATION, direction), Some(&mut stream))?;
    Ok(Response::json(&json!({
        "bytes": stream.len,
        "total_us": started.elapsed().as_micros(),
        "pause_us": stream.longest_pause.as_micros(),
    })))
}
