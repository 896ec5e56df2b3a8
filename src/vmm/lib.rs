//! The virtual machine monitor behind the `firecracker` binary.
//!
//! An [`Instance`] collects a [`config`], from a file or through the [`api`], and then starts one
//! of three kinds of VM:
//!
//! | Kind | Built by | Run by |
//! |---|---|---|
//! | An ordinary kernel | `plain` | a thread for each vCPU, on a `board` |
//! | A kernel under SEV-SNP | [`confidential`] | the same |
//! | The trusted monitor | [`confidential`] | whichever thread has a request, in [`monitor`] |
//!
//! An ordinary VM can also be saved in a [`snapshot`], and be built from one.

pub mod api;
mod board;
pub mod confidential;
pub mod config;
mod devices;
mod ending;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod input;
mod instance;
pub mod logger;
pub mod metadata;
pub mod metrics;
pub mod monitor;
mod output;
mod plain;
mod porting;
pub mod seccomp;
pub mod signals;
pub mod snapshot;
mod vcpu;
mod virtio;

pub use self::instance::{Error, Instance};

/// The release of Firecracker whose API this one follows. Clients check it for a minimum.
pub const FIRECRACKER_VERSION: &str = "1.17.0";
