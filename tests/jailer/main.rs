//! The `jailer` binary, with `firecracker` in its jail.

mod cgroups;
mod clients;
#[path = "../common/mod.rs"]
mod common;
mod confinement;
#[path = "../firecracker/fault_handler.rs"]
mod fault_handler;
#[allow(dead_code, reason = "it serves other tests too")]
#[path = "../linux/guest.rs"]
mod guest;
#[allow(dead_code, reason = "it serves other tests too")]
#[path = "../firecracker/guests.rs"]
mod guests;
#[allow(dead_code, unused_imports, unused_macros, reason = "it serves other tests too")]
#[path = "../firecracker/harness.rs"]
mod harness;
mod jail;
mod monitor;
mod refusals;
mod snapshots;
#[path = "../firecracker/snapshotting.rs"]
mod snapshotting;
