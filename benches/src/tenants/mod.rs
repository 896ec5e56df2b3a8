//! Providers that share a VM.

pub mod attach;
pub mod crowd;

use std::process::Stdio;
use std::{fs, thread};

use anyhow::{Context, Result};
use hushfire_client::VmOptions;
use hushfire_protocol::layout::MAX_WORKERS;
use tempfile::TempDir;

use crate::api_process::Process;

const MEMORY_MIB: u32 = 4096;
const QUOTA_MIB: u32 = 32;

/// One for each CPU, as on a node.
fn vcpu_count() -> u8 {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS) as u8
}

fn boot() -> Result<(Process, TempDir)> {
    hushfire_host::kvm().context("timings need /dev/kvm")?;
    let (directory, program) = (tempfile::tempdir()?, VmOptions::firecracker_beside_us()?);
    fs::write(directory.path().join("monitor"), hushfire_images::MONITOR)?;
    let mut vmm = Process::spawn(&program, (directory.path(), "api.sock"), Stdio::null())?;
    vmm.api.boot_monitor("monitor".as_ref(), (MEMORY_MIB, vcpu_count()), true)?;
    Ok((vmm, directory))
}
