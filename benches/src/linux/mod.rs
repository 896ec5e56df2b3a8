//! Booting Linux through the verifier, against stock Firecracker and against OVMF.

mod boot;
mod entry;
mod ovmf;

use anyhow::Result;
use hushfire_client::VmOptions;

pub use self::boot::{Boot, Milestone, is_simulated, part};
use self::ovmf::Ovmf;
use crate::firecracker::{peer_name, stock_program};
use crate::report::{Row, Unit};
use crate::sample::{Schedule, Summary};

pub fn linux_boot() -> Result<Row> {
    let (kernel, initrd) = (part("bzImage"), part("initramfs.cpio"));
    let ours = Boot::confidential(&kernel, &initrd, 1)?;
    let stock = stock_program().map(|program| Boot::plain(program, &kernel, &initrd));
    let stock = stock.transpose()?;
    let summaries = Schedule { turns: 9, samples: 1 }.run(
        || ours.start()?.time_to(Milestone::Init),
        stock.as_ref().map(|stock| || stock.start()?.time_to(Milestone::Init)),
    )?;
    Ok(row(summaries, peer_name(&stock)))
}

pub fn firmware() -> Result<Row> {
    let (kernel, initrd) = (part("bzImage"), part("initramfs.cpio"));
    let (ours, peer) = (Boot::to_entry(&kernel, &initrd, 1)?, Ovmf::new(&kernel, &initrd)?);
    let summaries = Schedule { turns: 5, samples: 1 }
        .run(|| ours.start()?.time_to(Milestone::KernelEntry), Some(|| peer.time_to_entry()))?;
    Ok(row(summaries, "QEMU with OVMF, unverified"))
}

fn row(summaries: (Summary, Option<Summary>), peer_name: &'static str) -> Row {
    let unit = if is_simulated() { Unit::SimulatedMilliseconds } else { Unit::Milliseconds };
    Row { unit, ..Row::timing(summaries, peer_name) }
}

pub fn our_program() -> Result<std::path::PathBuf> {
    Ok(VmOptions::firecracker_beside_us()?)
}
