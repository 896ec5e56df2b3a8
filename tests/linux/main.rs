//! Linux, as `cargo xtask kernel` builds it, in ordinary VMs.

mod boot;
mod devices;
mod examples;
mod guest;
#[allow(dead_code, reason = "these tests use only some of it")]
#[path = "../firecracker/harness.rs"]
mod harness;
