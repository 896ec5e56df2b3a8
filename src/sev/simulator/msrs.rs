//! Which MSR accesses reach the simulator.

use kvm_bindings::{KVM_CAP_X86_USER_SPACE_MSR, KVM_MSR_EXIT_REASON_VALID_MASK, kvm_enable_cap};
use kvm_ioctls::{MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags, VmFd};

use crate::error::{KvmError, failed};

pub const SEV_STATUS: u32 = 0xc001_0131;
/// SEV, SEV-ES and SEV-SNP are active.
pub const SNP_ACTIVE: u64 = 0b111;

/// The first index and the count of each run of MSRs that an SNP guest uses without a #VC:
/// SYSENTER's; PAT; EFER and SYSCALL's; the FS, GS and kernel GS bases.
const NOT_INTERCEPTED: [(u32, u32); 4] =
    [(0x174, 3), (0x277, 1), (0xc000_0080, 5), (0xc000_0100, 3)];

/// Makes an access to any other MSR an exit.
pub fn intercept(vm: &VmFd) -> Result<(), KvmError> {
    let args = [KVM_MSR_EXIT_REASON_VALID_MASK.into(), 0, 0, 0];
    let cap = kvm_enable_cap { cap: KVM_CAP_X86_USER_SPACE_MSR, args, ..Default::default() };
    vm.enable_cap(&cap).map_err(failed("enabling KVM_CAP_X86_USER_SPACE_MSR"))?;

    // KVM reads a bitmap in whole 64-bit words.
    let (flags, bitmap) = (MsrFilterRangeFlags::all(), &[0xff; 8]);
    let allowed =
        NOT_INTERCEPTED.map(|(base, msr_count)| MsrFilterRange { flags, base, msr_count, bitmap });
    vm.set_msr_filter(MsrFilterDefaultAction::DENY, &allowed)
        .map_err(failed("KVM_X86_SET_MSR_FILTER"))
}
