//! Linux, as `cargo xtask kernel` builds it, in ordinary and confidential VMs.

mod boot;
#[path = "../common/mod.rs"]
mod common;
mod confidential;
mod devices;
mod examples;
#[path = "../firecracker/fault_handler.rs"]
mod fault_handler;
mod guest;
#[allow(dead_code, reason = "these tests use only some of it")]
#[path = "../firecracker/harness.rs"]
mod harness;
mod limits;
mod luks;
mod snapshots;
#[path = "../firecracker/snapshotting.rs"]
mod snapshotting;
