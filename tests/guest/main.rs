//! The guest against a hostile host and hostile functions, with the VM in the test's own process.

mod boot;
#[path = "../common/mod.rs"]
mod common;
mod counts;
mod events;
mod host;
mod hostile;
mod isolation;
mod meddling;
mod suspension;
mod traps;
mod vcpus;
