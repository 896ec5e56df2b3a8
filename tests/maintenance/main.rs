//! Workers and maintenance procedures, through the REST API of real VMMs and with a real broker.

#[path = "../common/mod.rs"]
mod common;
mod fleet;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../firecracker/harness.rs"]
mod harness;
mod interrupted;
mod log;
mod migration;
mod reclaim;
mod snapshots;
mod workers;
