//! Whether this host can launch SEV-SNP guests.

use std::fs::File;
use std::io;

use hushfire_protocol::cpuid::ENCRYPTION;
use hushfire_protocol::layout::SIMULATED_C_BIT;
use kvm_bindings::{KVM_CAP_VM_TYPES, KVM_MAX_CPUID_ENTRIES, KVM_X86_SNP_VM};
use kvm_ioctls::Kvm;

/// The C-bit's position on Milan, Genoa and Turin.
pub const DEFAULT_C_BIT: u8 = 51;

/// Why this host cannot launch SEV-SNP guests.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Unavailable {
    #[error(
        "this host has no SEV-SNP: its processor does not offer it \
         (it takes an AMD EPYC 7003 or later, on bare metal)"
    )]
    Processor,
    #[error(
        "this host has no SEV-SNP: its processor offers it, but KVM does not \
         (it takes Linux 6.11 or later, SNP enabled in the firmware, and kvm_amd.sev_snp=1)"
    )]
    Kvm,
    #[error("this host's SEV-SNP is out of reach: cannot open /dev/sev: {0}")]
    Device(io::Error),
}

/// What a hardware launch needs of the host.
pub struct SnpHost {
    pub c_bit: u8,
    /// `/dev/sev`, which KVM takes as proof that we may use the AMD-SP, however it is opened.
    pub device: File,
}

impl SnpHost {
    pub fn open(kvm: &Kvm) -> Result<Self, Unavailable> {
        let Some(c_bit) = host_c_bit(kvm) else {
            return Err(if processor_has_snp() {
                Unavailable::Kvm
            } else {
                Unavailable::Processor
            });
        };
        let device = File::open("/dev/sev");
        Ok(Self { c_bit, device: device.map_err(Unavailable::Device)? })
    }
}

/// Checks that this process can launch SEV-SNP guests.
pub fn probe(kvm: &Kvm) -> Result<(), Unavailable> {
    SnpHost::open(kvm).map(drop)
}

/// The C-bit's position for a launch plan: the simulator's, this host's, or [`DEFAULT_C_BIT`].
pub fn c_bit(simulate: bool) -> u8 {
    if simulate {
        return SIMULATED_C_BIT;
    }
    Kvm::new().ok().and_then(|kvm| host_c_bit(&kvm)).unwrap_or(DEFAULT_C_BIT)
}

/// `None` unless KVM offers SNP guests.
fn host_c_bit(kvm: &Kvm) -> Option<u8> {
    let vm_types = u32::try_from(kvm.check_extension_raw(KVM_CAP_VM_TYPES.into())).ok()?;
    if vm_types & 1 << KVM_X86_SNP_VM == 0 {
        return None;
    }
    let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).ok()?;
    let leaf = supported.as_slice().iter().find(|leaf| leaf.function == ENCRYPTION)?;
    Some(leaf.ebx as u8 & 0x3f)
}

fn processor_has_snp() -> bool {
    use std::arch::x86_64::__cpuid;
    __cpuid(0x8000_0000).eax >= ENCRYPTION && __cpuid(ENCRYPTION).eax & 1 << 4 != 0
}
