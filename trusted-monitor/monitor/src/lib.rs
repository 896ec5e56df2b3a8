//! The trusted monitor: it forks trustlets from zygotes, runs sealed calls and signs their receipts.
//!
//! This library is all of its logic, in safe Rust over a [`Machine`]; the binary supplies the real
//! one. To follow a call, read [`Monitor`], then `requests`, `call`, `function`, [`trustlet`] and [`memory`].
//! `maintenance` has the procedures that are not calls.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod amd_sp;
mod call;
mod chain;
mod ending;
mod frames;
mod function;
mod ghcb;
mod idle;
pub mod image;
mod journal;
pub mod ledger;
mod machine;
mod mailbox;
mod maintenance;
pub mod memory;
#[cfg(test)]
mod mock;
mod monitor;
mod refusal;
mod requests;
mod stopwatch;
mod templates;
mod tenants;
pub mod trustlet;
mod verdict;

pub use machine::Machine;
pub use monitor::Monitor;
pub use stopwatch::Stopwatch;
