//! All that KVM holds of a vCPU.

use std::arch::x86_64::__cpuid;
use std::io;

use kvm_bindings::{
    CpuId, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2, kvm_debugregs, kvm_lapic_state, kvm_mp_state,
    kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::{Error, msrs};
use crate::board::cannot;

#[derive(Serialize, Deserialize)]
pub struct SavedVcpu {
    cpuid: Vec<kvm_cpuid_entry2>,
    tsc_khz: u32,
    mp_state: kvm_mp_state,
    regs: kvm_regs,
    sregs: kvm_sregs,
    xsave: kvm_xsave,
    xcrs: kvm_xcrs,
    debug_regs: kvm_debugregs,
    msrs: Vec<(u32, u64)>,
    lapic: kvm_lapic_state,
    events: kvm_vcpu_events,
}

impl SavedVcpu {
    /// Reads a vCPU that is paused between two instructions.
    pub fn read(vcpu: &VcpuFd, msr_indices: &[u32]) -> io::Result<Self> {
        Ok(Self {
            // First, because it delivers a pending INIT or start-up signal.
            mp_state: vcpu.get_mp_state()?,
            cpuid: vcpu.get_cpuid2(KVM_MAX_CPUID_ENTRIES)?.as_slice().to_vec(),
            tsc_khz: vcpu.get_tsc_khz()?,
            regs: vcpu.get_regs()?,
            sregs: vcpu.get_sregs()?,
            xsave: vcpu.get_xsave()?,
            xcrs: vcpu.get_xcrs()?,
            debug_regs: vcpu.get_debug_regs()?,
            // A timer that expires moves from its MSR to the APIC. In this order it is not missed.
            msrs: msrs::read(vcpu, msr_indices)?,
            lapic: vcpu.get_lapic()?,
            events: vcpu.get_vcpu_events()?,
        })
    }

    /// Refuses a host on which the guest's system calls and mitigations would be wrong.
    pub fn check_vendor(&self) -> Result<(), Error> {
        let name = |words: [u32; 3]| String::from_utf8_lossy(words.as_bytes()).into_owned();
        let saved = self.cpuid.iter().find(|leaf| leaf.function == 0).copied().unwrap_or_default();
        let host = __cpuid(0);
        match ([saved.ebx, saved.edx, saved.ecx], [host.ebx, host.edx, host.ecx]) {
            (saved, host) if saved == host => Ok(()),
            (saved, host) => Err(Error::ForeignProcessor(name(saved), name(host))),
        }
    }

    /// Sets a new vCPU.
    pub fn restore(&self, vcpu: &VcpuFd) -> Result<(), Error> {
        // CPUID decides which values the others may have.
        CpuId::from_entries(&self.cpuid)
            .map_err(io::Error::other)
            .and_then(|leaves| Ok(vcpu.set_cpuid2(&leaves)?))
            .map_err(cannot("restore CPUID"))?;
        if vcpu.get_tsc_khz() != Ok(self.tsc_khz) {
            let set = vcpu.set_tsc_khz(self.tsc_khz);
            set.map_err(cannot("run the TSC at the snapshot's frequency"))?;
        }
        vcpu.set_mp_state(self.mp_state)
            .and_then(|()| vcpu.set_regs(&self.regs))
            .and_then(|()| vcpu.set_sregs(&self.sregs))
            .and_then(|()| vcpu.set_debug_regs(&self.debug_regs))
            .map_err(cannot("restore the vCPU's registers"))?;
        // SAFETY: KVM reads more than a `kvm_xsave` only in a process that has asked `arch_prctl`
        // for further state components, which this one never does.
        unsafe { vcpu.set_xsave(&self.xsave) }
            .and_then(|()| vcpu.set_xcrs(&self.xcrs))
            .map_err(cannot("restore the vCPU's vector registers"))?;
        // The APIC's mode is in `sregs`, and its timer's mode decides what the deadline MSR takes.
        vcpu.set_lapic(&self.lapic).map_err(cannot("restore the local APIC"))?;
        msrs::write(vcpu, &self.msrs).map_err(cannot("restore the vCPU's MSRs"))?;
        // Last, because setting the registers drops a pending exception.
        Ok(vcpu.set_vcpu_events(&self.events).map_err(cannot("restore the vCPU's events"))?)
    }
}
