//! The way in for the fuzz targets, to parsers that are otherwise reached only with a VM.

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use vm_memory::GuestMemoryMmap;

use crate::api::http::Connection;
use crate::api::{DEFAULT_JSON_LIMIT, routes};
use crate::config::{BootSource, VmConfig};
use crate::snapshot::format;
use crate::{Instance, plain};

/// Serves a connection to a new instance, and says of each request whether it was accepted.
/// Only paths that start with one of the `allowed` segments are routed.
///
/// # Panics
/// If a request that is refused has changed the instance.
pub fn serve(stream: UnixStream, allowed: &[&str]) -> Vec<bool> {
    let instance = Arc::new(Instance::new(String::new(), VmConfig::default()));
    let (mut connection, mut outcomes) = (Connection::new(stream), Vec::new());
    let state = || (instance.config(), instance.metadata().get());
    while let Ok(head) = connection.receive_head()
        && let Ok(request) = connection.receive_body(head, DEFAULT_JSON_LIMIT)
    {
        let before = state();
        let answer = match request.path.trim_matches('/').split('/').next() {
            Some(name) if allowed.contains(&name) => routes::answer(&instance, &request, &mut None),
            _ => Err(routes::Error::no_route(&request)),
        };
        assert!(answer.is_ok() || state() == before);
        outcomes.push(answer.is_ok());
        if connection.send(&answer.unwrap_or_else(routes::Error::response)).is_err() {
            break;
        }
    }
    outcomes
}

/// Loads a plain VM's kernel and initrd. Gives the end of the one, and the place of the other.
pub fn load_kernel(memory: &GuestMemoryMmap, source: &BootSource) -> Option<(u64, Range<u64>)> {
    let loaded = plain::kernel::load(memory, source).ok()?;
    Some((loaded.end, loaded.initrd?))
}

/// Reads a snapshot's state file, and encodes it again.
pub fn rewrite_snapshot(path: &Path) -> Option<Vec<u8>> {
    let records = format::read(path).ok()?;
    Some(records.iter().flat_map(|it| format::encode(it).expect("it was decoded")).collect())
}
