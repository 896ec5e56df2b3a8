//! `hushfire serve` and its clients: the command line, the Rust client and the Python SDK.

mod calling;
#[path = "../common/mod.rs"]
mod common;
mod fleet;
mod lifecycle;
mod node;
mod openwhisk;
mod outside;
mod receipts;
mod redis;
mod samples;
mod sdk;
mod tunnel;
