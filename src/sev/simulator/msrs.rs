//! Which MSR accesses reach the simulator.

use hushfire_protocol::ghcb::msr::INDEX as GHCB;
use kvm_bindings::{
    KVM_CAP_X86_USER_SPACE_MSR, KVM_MSR_EXIT_REASON_FILTER, KVM_MSR_EXIT_REASON_VALID_MASK,
    kvm_enable_cap,
};
use kvm_ioctls::MsrFilterDefaultAction::{self, ALLOW, DENY};
use kvm_ioctls::{MsrFilterRange, MsrFilterRangeFlags, VmFd};

use crate::error::{KvmError, failed};

pub const GS_BASE: u32 = 0xc000_0101;
pub const SEV_STATUS: u32 = 0xc001_0131;
/// SEV, SEV-ES and SEV-SNP are active.
pub const SNP_ACTIVE: u64 = 0b111;

/// The first index of a run of MSRs, and their count.
type Run = (u32, u32);

/// What an SNP guest uses without a #VC:
/// SYSENTER's; PAT; EFER and SYSCALL's; the FS, GS and kernel GS bases.
const NOT_INTERCEPTED: [Run; 4] = [(0x174, 3), (0x277, 1), (0xc000_0080, 5), (0xc000_0100, 3)];
const SNP: Run = (GHCB, 2);

/// For the monitor, which has no #VC handler: every MSR that would raise one is an exit.
pub fn intercept_all(vm: &VmFd) -> Result<(), KvmError> {
    enable_exits(vm, KVM_MSR_EXIT_REASON_VALID_MASK)?;
    filter(vm, DENY, &NOT_INTERCEPTED)
}

/// For Linux, whose #VC handler would ask KVM for the others. [`GS_BASE`] is an exit on request.
pub fn intercept_snp(vm: &VmFd, with_gs_base: bool) -> Result<(), KvmError> {
    enable_exits(vm, KVM_MSR_EXIT_REASON_FILTER)?;
    filter(vm, ALLOW, if with_gs_base { &[SNP, (GS_BASE, 1)] } else { &[SNP] })
}

pub fn release_gs_base(vm: &VmFd) -> Result<(), KvmError> {
    filter(vm, ALLOW, &[SNP])
}

fn enable_exits(vm: &VmFd, reasons: u32) -> Result<(), KvmError> {
    let args = [reasons.into(), 0, 0, 0];
    let cap = kvm_enable_cap { cap: KVM_CAP_X86_USER_SPACE_MSR, args, ..Default::default() };
    vm.enable_cap(&cap).map_err(failed("enabling KVM_CAP_X86_USER_SPACE_MSR"))
}

fn filter(vm: &VmFd, default: MsrFilterDefaultAction, exceptions: &[Run]) -> Result<(), KvmError> {
    // KVM reads a bitmap in whole 64-bit words.
    let bitmap = &[if matches!(default, DENY) { 0xff } else { 0 }; 8];
    let flags = MsrFilterRangeFlags::all();
    let range = |&(base, msr_count): &Run| MsrFilterRange { flags, base, msr_count, bitmap };
    let ranges: Vec<_> = exceptions.iter().map(range).collect();
    vm.set_msr_filter(default, &ranges).map_err(failed("KVM_X86_SET_MSR_FILTER"))
}
