//! The `firecracker` binary, as an operator meets it.

mod api;
mod command_line;
mod confidential;
mod devices;
mod differential;
mod fault_handler;
mod guests;
mod harness;
mod metadata;
mod observing;
mod openapi;
mod plain;
#[allow(dead_code, reason = "these tests use only some of it")]
#[path = "../common/platform.rs"]
mod platform;
mod porting;
mod process;
mod relay;
mod requests;
mod schema;
mod snapshot_faults;
mod snapshots;
mod snapshotting;
