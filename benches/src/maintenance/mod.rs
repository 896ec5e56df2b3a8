//! Workers and maintenance procedures.

pub mod elastic;
mod fleet;
pub mod migration;
pub mod reclaim;
pub mod snapshots;
pub mod wake;
mod wake_peer;
