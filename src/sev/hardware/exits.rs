//! The exits of an SNP vCPU. KVM serves the GHCB, and leaves only these to us.

use kvm_bindings::{KVM_MEMORY_EXIT_FLAG_PRIVATE, KVM_SYSTEM_EVENT_SEV_TERM};
use kvm_ioctls::{Error, HypercallExit, VcpuExit, VcpuFd};

use super::{Hardware, KVM_HC_MAP_GPA_RANGE, set_private};
use crate::ram::is_ram;
use crate::vcpu::{Devices, ordinary_exit};
use crate::{Exit, PAGE, RunError};

const KVM_MAP_GPA_RANGE_ENCRYPTED: u64 = 1 << 4;

impl Hardware {
    /// Runs the guest up to its next exit. `None` if that exit has been served.
    pub fn enter(&self, fd: &mut VcpuFd, devices: Devices) -> Result<Option<Exit>, RunError> {
        match fd.run() {
            Ok(VcpuExit::Hypercall(HypercallExit {
                nr: KVM_HC_MAP_GPA_RANGE, args, ret, ..
            })) => {
                let [address, pages, flags, ..] = args;
                let private = flags & KVM_MAP_GPA_RANGE_ENCRYPTED != 0;
                self.convert(address, pages.saturating_mul(PAGE), private)?;
                *ret = 0;
                Ok(None)
            }
            // KVM tells this from the next only by errno, and would report it again for ever.
            Ok(VcpuExit::MemoryFault { gpa, .. }) if Error::last().errno() == libc::EHWPOISON => {
                Err(RunError::FaultyMemory(gpa))
            }
            // The guest touched a page in the other state without asking first.
            Ok(VcpuExit::MemoryFault { flags, gpa, size }) => {
                self.convert(gpa, size, flags & u64::from(KVM_MEMORY_EXIT_FLAG_PRIVATE) != 0)?;
                Ok(None)
            }
            Ok(VcpuExit::SystemEvent(KVM_SYSTEM_EVENT_SEV_TERM, &[request, ..])) => {
                Err(RunError::terminated(request, &self.common.part_names))
            }
            other => ordinary_exit(other, devices).map(Some),
        }
    }

    /// Makes RAM private or shared. The guest chooses the range, and the window stays shared.
    fn convert(&self, address: u64, size: u64, private: bool) -> Result<(), RunError> {
        let range = address..address.saturating_add(size);
        if !is_ram(&self.common.ram, &range) {
            return Err(RunError::NotRam(address));
        }
        self.common.tally.page_state_changes.add(1);
        Ok(set_private(&self.common, &range, private)?)
    }
}
