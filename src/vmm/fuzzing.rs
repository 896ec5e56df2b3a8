//! The way in for the fuzz targets, to parsers that are otherwise reached only with a VM.

use std::fs::File;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use vm_memory::GuestMemoryMmap;

use crate::api::http::Connection;
use crate::api::{DEFAULT_JSON_LIMIT, routes};
use crate::config::{BootSource, VmConfig};
use crate::instance::Error::NotStarted;
use crate::monitor::Zygotes;
use crate::monitor::maintenance::Stream;
use crate::snapshot::format;
use crate::{Instance, plain};

/// Serves a connection to a new instance, and says of each request whether it was accepted or
/// lacked only a running VM. A `PUT` is routed only if its path starts with an `allowed` segment.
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
        let name = request.path.trim_matches('/').split('/').next().unwrap_or_default();
        let answer = match request.method {
            "PUT" if !allowed.contains(&name) => Err(routes::Error::no_route(&request)),
            _ => routes::answer(&instance, &request, &mut None),
        };
        assert!(answer.is_ok() || state() == before);
        outcomes.push(matches!(answer, Ok(_) | Err(routes::Error::Instance(NotStarted))));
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

/// The frames in a sealed snapshot's memory file, once a broker has spoken for it.
pub fn receive_frames(file: File) -> Option<Vec<Vec<u8>>> {
    let (mut stream, zygotes, mut room) = (Stream::of_file(file), Zygotes::default(), [0; 1024]);
    stream.is_cleared = true;
    let mut frames = Vec::new();
    while let len @ 1.. = stream.receive((&mut room[..]).into(), &zygotes, false).ok()? {
        frames.push(room[..len].into());
    }
    stream.finish().ok().and(Some(frames))
}
