//! An episode's VM, and what a host can do to it before it runs.

use std::ops::Range;
use std::path::PathBuf;
use std::{env, fs};

use hushfire_protocol::guest_message::VMPCK0_OFFSET;
use hushfire_protocol::layout::{SECRETS, SIMULATED_C_BIT, STAGED_MANIFEST};
use hushfire_protocol::manifest::Manifest;
use hushfire_sev::{ConfidentialVm, LaunchDigest, LaunchPlan, LaunchSpec, Settings};
use kvm_ioctls::Kvm;

use crate::cpu::Cpu;
use crate::scene::Scene;

/// The monitor has one more vCPU, for maintenance. To the guest they are all alike.
pub const WORKERS: u8 = 2;
/// The monitor has no use for it, so only the verifier stands between a changed one and a boot.
static INITRD: [u8; 20_000] = [7; _];

/// The verifier and the monitor's bzImage.
pub struct Images([Vec<u8>; 2]);

impl Images {
    /// This build's, unless `HUSHFIRE_HOSTILE_IMAGES` names the directory of another's.
    pub fn load() -> Self {
        Self(match env::var_os("HUSHFIRE_HOSTILE_IMAGES").map(PathBuf::from) {
            Some(other) => {
                ["verifier.bin", "monitor.bzImage"].map(|it| fs::read(other.join(it)).unwrap())
            }
            None => [hushfire_images::VERIFIER, hushfire_images::MONITOR].map(Vec::from),
        })
    }
}

/// What callers expect of the VM.
#[derive(Clone, Copy)]
pub struct Identity {
    pub memory_mib: u32,
    pub digest: LaunchDigest,
}

pub struct Launched<'a> {
    pub vm: ConfidentialVm,
    pub identity: Identity,
    plan: LaunchPlan<'a>,
}

impl<'a> Launched<'a> {
    pub fn new(Images([verifier, monitor]): &'a Images, scene: &mut Scene) -> (Self, Vec<Cpu>) {
        let memory_mib = 64 << scene.dice.u32(..3);
        let spec = LaunchSpec::new(verifier, monitor, u64::from(memory_mib) << 20, SIMULATED_C_BIT);
        let plan =
            LaunchPlan::new(&LaunchSpec { vcpu_count: WORKERS, initrd: Some(&INITRD), ..spec });
        let (plan, settings) = (plan.unwrap(), Settings { simulate: true, ..Settings::default() });
        let (vm, vcpus) = ConfidentialVm::launch(&Kvm::new().unwrap(), &plan, &settings).unwrap();
        let mut cpus: Vec<_> =
            vcpus.into_iter().zip(0..).map(|(vcpu, index)| Cpu::new(vcpu, index)).collect();

        let vmpck = SECRETS + VMPCK0_OFFSET as u64;
        scene.secrets.plant("VMPCK0", &cpus[0].hostile().peek(vmpck..vmpck + 32).unwrap());
        (Self { vm, identity: Identity { memory_mib, digest: plan.digest() }, plan }, cpus)
    }

    /// Where the manifest or one of its parts is staged.
    pub fn any_staged(&self, scene: &mut Scene) -> Range<u64> {
        let parts = self.plan.manifest().parts().map(|part| (part.staged_at, part.len));
        let all: Vec<_> = parts.chain([(STAGED_MANIFEST, size_of::<Manifest>() as u64)]).collect();
        // Only the kernel and the initrd have several pages, between which the host can strike.
        let among = if scene.dice.bool() { 2 } else { all.len() };
        let (start, len) = all[scene.dice.usize(..among)];
        start..start + len
    }

    /// The monitor has booted, so its parts have to be the measured ones. It has overwritten itself.
    pub fn check_parts(&self, cpu: &mut Cpu) {
        for (at, part) in self.plan.manifest().parts().zip(self.plan.parts()).skip(1) {
            let copy = cpu.hostile().peek(at.address..at.address + at.len).unwrap();
            assert!(copy == *part.bytes, "the guest has booted with a changed {}", part.name);
        }
    }
}

/// The AMD-SP lets a host leave out any feature, and list the leaves in any order.
pub fn lie_in_cpuid(cpu: &mut Cpu, Scene { dice, .. }: &mut Scene) {
    cpu.hostile().edit_cpuid(|page| {
        let used = &mut page.leaves[..page.count as usize];
        match dice.u8(..4) {
            0 => page.count = dice.u32(..page.count),
            1 => dice.shuffle(used),
            how => {
                // The first two announce SEV, and without them nothing else is tried.
                let leaves = used.iter_mut().skip(if how == 2 { 2 } else { 0 });
                leaves.flat_map(|it| &mut it.output).for_each(|bits| *bits &= dice.u32(..));
            }
        }
    });
}
