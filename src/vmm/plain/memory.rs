//! An ordinary VM's RAM.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kvm_bindings::{KVM_MEM_LOG_DIRTY_PAGES, kvm_userspace_memory_region};
use kvm_ioctls::VmFd;
use libc::{MAP_ANONYMOUS, MAP_HUGE_2MB, MAP_HUGETLB, MAP_NORESERVE, MAP_PRIVATE};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{
    FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion,
    GuestRegionMmap,
};

use super::layout::{BIOS_AREA, RAM_BANKS};
use super::{Error, cannot};
use crate::config::{HugePages, MachineConfig};

/// Reserves the RAM. The host backs each page when it is first touched.
///
/// It starts as zeros, or as a private copy of `file`, which has its regions one after another.
pub fn map(machine: &MachineConfig, file: Option<File>) -> Result<GuestMemoryMmap, Error> {
    let failed = |cause| match machine.huge_pages {
        HugePages::Pool2M => Error::HugePages(machine.mem_size_mib, cause),
        _ => Error::Map(machine.mem_size_mib, cause),
    };
    let (file, mut offset) = (file.map(Arc::new), 0);
    let map_next = |(start, len)| {
        let source = file.clone().map(|file| FileOffset::from_arc(file, offset));
        offset += len as u64;
        map_region(start, len, machine.huge_pages, source)
    };
    let regions =
        ranges(machine.memory_size()).into_iter().map(map_next).collect::<io::Result<_>>();
    regions
        .and_then(|regions| GuestMemoryMmap::from_regions(regions).map_err(io::Error::other))
        .map_err(failed)
}

fn map_region(
    start: GuestAddress,
    len: usize,
    pages: HugePages,
    source: Option<FileOffset>,
) -> io::Result<GuestRegionMmap> {
    // Pool pages are set aside now: a pool that ran dry later would kill the VM.
    let from_pool = pages == HugePages::Pool2M;
    let backing = if from_pool { MAP_HUGETLB | MAP_HUGE_2MB } else { MAP_NORESERVE };
    let builder = MmapRegionBuilder::new(len)
        .with_mmap_prot(libc::PROT_READ | libc::PROT_WRITE)
        .with_hugetlbfs(from_pool);
    let builder = match source {
        Some(source) => builder.with_file_offset(source).with_mmap_flags(MAP_PRIVATE | backing),
        None => builder.with_mmap_flags(MAP_PRIVATE | MAP_ANONYMOUS | backing),
    };
    let mapping = builder.build().map_err(io::Error::other)?;
    if pages == HugePages::Transparent {
        // SAFETY: The range is the mapping that was just made, and this advice changes no byte.
        if unsafe { libc::madvise(mapping.as_ptr().cast(), len, libc::MADV_HUGEPAGE) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    GuestRegionMmap::new(mapping, start).ok_or(io::ErrorKind::InvalidInput.into())
}

/// The ranges that the guest is told it may use.
pub fn usable(memory: &GuestMemoryMmap) -> impl Iterator<Item = Range<u64>> {
    let above_bios = memory.iter().map(|region| {
        let start = region.start_addr().0;
        start.max(BIOS_AREA.end)..start + region.len()
    });
    std::iter::once(0..BIOS_AREA.start).chain(above_bios)
}

/// Gives the RAM to the VM.
///
/// # Safety
/// `memory` must stay mapped for as long as the VM or any of its vCPUs exists.
pub unsafe fn register(vm: &VmFd, memory: &GuestMemoryMmap, log_writes: bool) -> Result<(), Error> {
    for (slot, region) in (0..).zip(memory.iter()) {
        let region = kvm_userspace_memory_region {
            slot,
            flags: if log_writes { KVM_MEM_LOG_DIRTY_PAGES } else { 0 },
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
    let fill = |Range { start, end }: Range<u64>| {
        let len = size.min(end - start);
        size -= len;
        (len > 0).then_some((GuestAddress(start), len as usize))
    };
    RAM_BANKS.into_iter().map_while(fill).collect()
}

#[cfg(test)]
mod tests {
    use hushfire_protocol::layout::GIB;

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
