//! Which requests the metrics count.

use super::http::Request;
use crate::metrics::Counter::{self, *};

/// Counts a request, answers it, and counts that if it is a failure.
pub fn count<T, E>(request: &Request, answer: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let Some((requests, failures)) = counters(request) else { return answer() };
    requests.add(1);
    answer().inspect_err(|_| failures.into_iter().for_each(|failures| failures.add(1)))
}

/// The request's counter, and that of its failures.
fn counters(request: &Request) -> Option<(Counter, Option<Counter>)> {
    let route = request.path.trim_matches('/').split('/').next()?;
    let both = |count, fails| Some((count, Some(fails)));
    match (request.method, route) {
        ("GET", "") => Some((GetInstanceInfo, None)),
        ("GET", "machine-config") => Some((GetMachineConfig, None)),
        ("GET", "mmds") => Some((GetMmds, None)),
        ("GET", "version") => Some((GetVersion, None)),
        ("PATCH", "drives") => both(PatchDrive, PatchDriveFails),
        ("PATCH", "machine-config") => both(PatchMachineConfig, PatchMachineConfigFails),
        ("PATCH", "mmds") => both(PatchMmds, PatchMmdsFails),
        ("PATCH", "network-interfaces") => both(PatchNetwork, PatchNetworkFails),
        ("PUT", "actions") => both(PutActions, PutActionsFails),
        ("PUT", "boot-source") => both(PutBootSource, PutBootSourceFails),
        ("PUT", "drives") => both(PutDrive, PutDriveFails),
        ("PUT", "logger") => both(PutLogger, PutLoggerFails),
        ("PUT", "machine-config") => both(PutMachineConfig, PutMachineConfigFails),
        ("PUT", "metrics") => both(PutMetrics, PutMetricsFails),
        ("PUT", "mmds") => both(PutMmds, PutMmdsFails),
        ("PUT", "network-interfaces") => both(PutNetwork, PutNetworkFails),
        ("PUT", "vsock") => both(PutVsock, PutVsockFails),
        _ => None,
    }
}
