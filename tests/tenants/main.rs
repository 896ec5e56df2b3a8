//! Providers that share a VM: through the VMM's REST API, and on a node with cgroups.

mod cgroups;
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../firecracker/harness.rs"]
mod harness;
mod isolation;
#[allow(dead_code)]
#[path = "../service/node.rs"]
mod node;
mod quotas;
mod serving;
mod turns;
mod vm;
