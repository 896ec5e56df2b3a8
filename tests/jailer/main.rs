//! The `jailer` binary, with `firecracker` in its jail.

mod cgroups;
#[path = "../common/mod.rs"]
mod common;
mod confinement;
#[allow(dead_code, unused_imports, unused_macros, reason = "it serves other tests too")]
#[path = "../firecracker/harness.rs"]
mod harness;
mod jail;
mod monitor;
mod refusals;
