//! Sizes: what passes through the AMD-SP, and the VMM's own memory.

use std::fs;

use anyhow::{Context, Result};
use hushfire_images::{MONITOR, VERIFIER};
use hushfire_sev::{LaunchPlan, LaunchSpec};

use crate::firecracker::{PlainVm, peer_name};
use crate::report::{Row, Unit};
use crate::sample::Summary;

const SEVERIFAST_BYTES: usize = 13 << 10;
/// At the least: its verifier alone takes four, and it pre-encrypts the boot data as well.
const SEVERIFAST_PAGES: usize = 8;

pub fn verifier() -> Row {
    row(Unit::Bytes, VERIFIER.len(), SEVERIFAST_BYTES)
}

pub fn root_of_trust() -> Result<Row> {
    let spec = LaunchSpec::new(VERIFIER, MONITOR, 256 << 20, hushfire_sev::c_bit(false));
    Ok(row(Unit::Pages, LaunchPlan::new(&spec)?.pages().len(), SEVERIFAST_PAGES))
}

fn row(unit: Unit, ours: usize, peer: usize) -> Row {
    let (ours, peer) = (Summary::exactly(ours), Some(Summary::exactly(peer)));
    Row { case: None, unit, ours, peer, peer_name: "SEVeriFast, as published" }
}

pub fn vmm_memory() -> Result<Row> {
    let stock = PlainVm::stock(256)?;
    let ours = Summary::exactly(PlainVm::ours(256)?.memory_overhead()?);
    let peer = stock.as_ref().map(PlainVm::memory_overhead).transpose()?.map(Summary::exactly);
    Ok(Row { case: None, unit: Unit::Bytes, ours, peer, peer_name: peer_name(&stock) })
}

/// The bytes of a process that are in memory.
pub fn resident(pid: u32) -> Result<usize> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(value.context("the VMM has no resident size")?.trim().parse::<usize>()? << 10)
}
