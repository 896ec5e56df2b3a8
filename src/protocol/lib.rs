//! Every format that guest and host share, defined once.
//!
//! In the order a VM meets them: [`layout`] and [`manifest`] to boot; [`ghcb`], [`cpuid`] and
//! `guest_message` to speak SEV-SNP; [`mailbox`], [`errand`] and [`maintenance`] between host and
//! monitor; [`trustlet`] between monitor and library OS. A service has a [`tunnel`] and a [`volume`].
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "trust")]
extern crate alloc;

pub mod cpuid;
pub mod errand;
pub mod ghcb;
#[cfg(feature = "trust")]
pub mod guest_message;
pub mod layout;
pub mod mailbox;
pub mod maintenance;
pub mod manifest;
pub mod stop;
pub mod tree;
#[cfg(feature = "trust")]
pub mod trust;
pub mod trustlet;
pub mod tunnel;
pub mod validate;
pub mod volume;
#[cfg(feature = "trust")]
pub mod zygote;

/// The size of a page, in bytes.
pub const PAGE_SIZE: usize = 4096;

/// A SHA-256 hash.
pub type Digest = [u8; 32];
