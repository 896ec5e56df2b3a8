//! One model a directory: its steps, and in `claims.rs` what the checker has to find.

mod calls;
mod fleet;
mod migration;
mod provisioning;
mod sessions;
mod snapshots;
