//! An ordinary VM's RAM.

use hushfire_protocol::layout::GIB;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

use super::{Error, cannot};
use crate::config::MachineConfig;

/// Where RAM may lie. Firecracker keeps the gaps for devices.
const BANKS: [(u64, u64); 3] = [(0, 3 * GIB), (4 * GIB, 256 * GIB), (512 * GIB, u64::MAX)];

/// Reserves the RAM. The host backs each page when it is first touched.
pub fn map(machine: &MachineConfig) -> Result<GuestMemoryMmap, Error> {
    GuestMemoryMmap::from_ranges(&ranges(machine.memory_size()))
        .map_err(|cause| Error::Map(machine.mem_size_mib, cause))
}

/// Gives the RAM to the VM.
///
/// # Safety
/// `memory` must stay mapped for as long as the VM or any of its vCPUs exists.
pub unsafe fn register(vm: &VmFd, memory: &GuestMemoryMmap) -> Result<(), Error> {
    for (slot, region) in (0..).zip(memory.iter()) {
        let region = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: The region is a whole mapping that the caller keeps alive, and the host touches
        // it only through volatile accesses, so the guest's writes alias no reference.
        unsafe { vm.set_user_memory_region(region) }.map_err(cannot("give the VM its memory"))?;
    }
    Ok(())
}

fn ranges(mut size: u64) -> Vec<(GuestAddress, usize)> {
    let fill = |(start, end): (u64, u64)| {
        let len = size.min(end - start);
        size -= len;
        (len > 0).then_some((GuestAddress(start), len as usize))
    };
    BANKS.into_iter().map_while(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ram_skips_the_gaps() {
        let in_gib = |size| -> Vec<_> {
            let ranges = ranges(size * GIB);
            ranges.iter().map(|&(start, len)| (start.0 / GIB, len as u64 / GIB)).collect()
        };
        assert_eq!(in_gib(3), [(0, 3)]);
        assert_eq!(in_gib(4), [(0, 3), (4, 1)]);
        assert_eq!(in_gib(300), [(0, 3), (4, 252), (512, 45)]);
    }
}
