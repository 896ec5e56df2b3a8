//! The guest images, built from this workspace and embedded.
//!
//! The same commit and compiler give the same bytes in any directory.
#![no_std]

/// The boot verifier, as it is measured.
pub static VERIFIER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/verifier.bin"));

/// The monitor's bzImage: the nucleus and the unpacker, then the monitor and library OS in LZ4.
pub static MONITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/monitor.bzImage"));
