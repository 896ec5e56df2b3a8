//! The usual way to start a confidential guest: QEMU and its UEFI firmware, here without SEV-SNP.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use super::boot::{ARGUMENTS, MEMORY_MIB, Running, is_simulated};
use super::entry;

const FIRMWARE: &str = "/usr/share/ovmf/OVMF.fd";

pub struct Ovmf(TempDir);

impl Ovmf {
    pub fn new(kernel: &Path, initrd: &Path) -> Result<Self> {
        let files = tempfile::tempdir()?;
        fs::write(files.path().join("kernel"), entry::announcing(fs::read(kernel)?)?)?;
        fs::copy(initrd, files.path().join("initrd"))?;
        fs::copy(FIRMWARE, files.path().join("firmware"))?;
        Ok(Self(files))
    }

    pub fn time_to_entry(&self) -> Result<Duration> {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-accel", "kvm", "-m", &MEMORY_MIB.to_string()])
            // With KVM's own interrupt controller, OVMF's writes to CR8 crash the lab's emulator.
            .args(["-machine", if is_simulated() { "q35,kernel-irqchip=off" } else { "q35" }])
            .args(["-serial", "stdio", "-bios", "firmware"])
            .args(["-kernel", "kernel", "-initrd", "initrd", "-append", ARGUMENTS])
            .current_dir(&self.0);
        Running::start(qemu)?.time_to_words(entry::ANNOUNCEMENT)
    }
}
