//! The host's side of shared memory.

use std::io;
use std::ops::Range;

use hushfire_protocol::layout::{LARGE_PAGE, STAGED_MANIFEST, VCPU_STRIDE, WINDOW};
use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use vm_memory::{
    Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap, MmapRegion,
    VolatileSlice,
};
use zerocopy::IntoBytes;

use crate::{LaunchError, LaunchPlan};

/// An access that does not lie within the shared window.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{len} bytes at {address:#x} are not all in the shared window")]
pub struct OutsideWindow {
    address: u64,
    len: usize,
}

/// The memory that holds staged parts, the GHCB and the mailbox, by guest-physical address.
///
/// The guest can change it at any moment, so it is only ever copied, never borrowed.
#[derive(Clone, Debug)]
pub struct SharedWindow {
    /// The window, and what backs each page of RAM while that page is shared.
    backing: GuestMemoryMmap,
    range: Range<u64>,
}

impl SharedWindow {
    /// Maps shared memory and stages the plan's manifest and parts in it.
    pub(crate) fn stage(plan: &LaunchPlan) -> Result<Self, LaunchError> {
        let placed = || plan.manifest().parts();
        let mailboxes = if plan.is_monitor() { plan.vcpus().len() as u64 } else { 0 };
        let mailboxes_end = WINDOW.start + mailboxes * VCPU_STRIDE;
        let end = placed().map(|part| part.staged_at + part.len).fold(mailboxes_end, u64::max);
        let range = WINDOW.start..end.next_multiple_of(LARGE_PAGE);

        // The simulator maps RAM's a second time, which takes MAP_SHARED.
        let ram = plan.ram().iter().map(|ram| (ram, MAP_SHARED));
        let backing =
            map(ram.chain([(&range, MAP_PRIVATE)]).collect()).map_err(LaunchError::Memory)?;

        let window = Self { backing, range };
        let (start, len) = (window.host_address(WINDOW.start), window.range.end - WINDOW.start);
        // SAFETY: The range is exactly one mapping, and the advice changes none of its contents.
        // It fails only on a kernel without large pages, where the guest takes a fault a page.
        unsafe { libc::madvise(start as _, len as usize, libc::MADV_HUGEPAGE) };
        let parts = placed().zip(plan.parts()).map(|(at, part)| (at.staged_at, &*part.bytes));
        for (address, bytes) in parts.chain([(STAGED_MANIFEST, plan.manifest().as_bytes())]) {
            window.write(address, bytes).expect("the window was sized to hold all that is staged");
        }
        Ok(window)
    }

    /// The addresses that the window spans in this VM.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Fills `bytes` from `address` on.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), OutsideWindow> {
        let len = bytes.len();
        self.slice(address, len)?.read_slice(bytes, 0).map_err(|_| OutsideWindow { address, len })
    }

    /// Stores `bytes` from `address` on.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), OutsideWindow> {
        let len = bytes.len();
        self.slice(address, len)?.write_slice(bytes, 0).map_err(|_| OutsideWindow { address, len })
    }

    /// The `len` bytes from `address` on, for I/O that goes straight to or from them.
    pub fn slice(&self, address: u64, len: usize) -> Result<VolatileSlice<'_>, OutsideWindow> {
        let slice = self.range.contains(&address).then(|| self.backing(address, len));
        slice.flatten().ok_or(OutsideWindow { address, len })
    }

    /// The shared backing of the window and of all RAM.
    pub(crate) fn memory(&self) -> &GuestMemoryMmap {
        &self.backing
    }

    /// The shared backing of the window or of RAM, whatever state its pages are in.
    pub(crate) fn backing(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.backing.get_slice(GuestAddress(address), len).ok()
    }

    /// Where the shared backing of `address`, which is in the window or in RAM, is mapped.
    pub(crate) fn host_address(&self, address: u64) -> u64 {
        let pointer = self.backing.get_host_address(GuestAddress(address));
        pointer.expect("RAM and the window have shared backing") as u64
    }
}

fn map(mut ranges: Vec<(&Range<u64>, i32)>) -> io::Result<GuestMemoryMmap> {
    ranges.sort_unstable_by_key(|(range, _)| range.start);
    let regions = ranges.into_iter().map(|(range, sharing)| {
        let (len, flags) = ((range.end - range.start) as usize, MAP_ANONYMOUS | MAP_NORESERVE);
        let mapping = MmapRegion::build(None, len, PROT_READ | PROT_WRITE, sharing | flags);
        GuestRegionMmap::new(mapping.map_err(io::Error::other)?, GuestAddress(range.start))
            .ok_or(io::ErrorKind::InvalidInput.into())
    });
    GuestMemoryMmap::from_regions(regions.collect::<io::Result<_>>()?).map_err(io::Error::other)
}
