//! How fast the boot verifier copies and checks a part, against a process of the host.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, ensure};
use hushfire_images::{MONITOR, VERIFIER};
use hushfire_sev::{ConfidentialVm, LaunchPlan, LaunchSpec, Settings};
use kvm_ioctls::Kvm;
use memmap2::MmapMut;
use sha2::{Digest, Sha256};

use crate::report::Row;
use crate::sample::{Schedule, timed};

const SIZE: usize = 16 << 20;

pub fn verify() -> Result<Row> {
    let (kvm, part) = (Kvm::new()?, vec![1; SIZE]);
    let ours = || Ok(time_to_refuse(&kvm, &part)?.saturating_sub(time_to_refuse(&kvm, &[1])?));
    let peer = || {
        let mut copy = MmapMut::map_anon(SIZE)?;
        // The VMM asks for large pages as well.
        copy.advise(memmap2::Advice::HugePage)?;
        let check = || {
            copy.copy_from_slice(&part);
            Ok(black_box(Sha256::digest(&copy[..])))
        };
        Ok(timed(check)?.1)
    };
    let summaries = Schedule { turns: 50, samples: 1 }.run(ours, Some(peer))?;
    Ok(Row::timing(summaries, "a process that copies and hashes"))
}

/// The verifier stops as soon as it has hashed an initrd that it does not expect.
fn time_to_refuse(kvm: &Kvm, initrd: &[u8]) -> Result<Duration> {
    let spec = LaunchSpec::new(VERIFIER, MONITOR, 256 << 20, hushfire_sev::c_bit(true));
    let spec = LaunchSpec { initrd: Some(initrd), initrd_sha256: Some([0; 32]), ..spec };
    let settings = Settings { simulate: true, ..Settings::default() };
    let (_vm, mut vcpus) = ConfidentialVm::launch(kvm, &LaunchPlan::new(&spec)?, &settings)?;
    let (end, time) = timed(|| Ok(vcpus[0].run()))?;
    ensure!(end.is_err_and(|why| why.to_string().contains("initrd")), "the verifier went on");
    Ok(time)
}
