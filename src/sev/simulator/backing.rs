//! One of the guest's two ways to its RAM: a host mapping whose pages are opened and closed.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use hushfire_protocol::layout::LARGE_PAGE;
use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use rangemap::RangeSet;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

use crate::SharedWindow;
use crate::error::{KvmError, check};

/// Linux allows a process 65,530 mappings by default, and each run of open pages costs two. Past
/// this many, a page is only recorded as closed.
const MAX_GUARDED_RUNS: usize = 12_000;

/// Address space for all RAM, in which a page is accessible only while it is open.
pub struct Backing {
    mapping: MmapRegion,
    /// Where address zero lies in `mapping`: aligned, so that the host can use large pages.
    origin: usize,
    open: RangeSet<u64>,
}

impl Backing {
    /// Fresh memory, which only the guest and the simulator reach.
    pub fn private(ram: &[Range<u64>]) -> io::Result<Self> {
        let backing = Self::reserve(ram)?;
        let (start, len) = (backing.mapping.as_ptr().cast(), backing.mapping.size());
        // SAFETY: The range is exactly this mapping, and the advice changes none of its contents.
        // It fails only on a kernel without large pages, which is merely slower.
        unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
        Ok(backing)
    }

    /// A second mapping of the shared backing. The devices keep the first, which is never closed,
    /// so a guest that points one at a private page cannot crash the VMM.
    pub fn shared(ram: &[Range<u64>], window: &SharedWindow) -> io::Result<Self> {
        let mut backing = Self::reserve(ram)?;
        for ram in ram {
            let (from, to) = (window.host_address(ram.start), backing.host_address(ram.start));
            let (len, flags) = (ram.end - ram.start, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
            // SAFETY: With an old size of zero the source stays as it is. The target lies within
            // our own mapping, of which nothing is borrowed, and which unmaps it in the end.
            if unsafe { libc::mremap(from as _, 0, len as usize, flags, to) } == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            backing.close(ram.clone()).map_err(io::Error::other)?;
        }
        Ok(backing)
    }

    fn reserve(ram: &[Range<u64>]) -> io::Result<Self> {
        let size = (ram.last().map_or(0, |ram| ram.end) + LARGE_PAGE) as usize;
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        let mapping = MmapRegion::build(None, size, PROT_NONE, flags).map_err(io::Error::other)?;
        let origin = mapping.as_ptr().align_offset(LARGE_PAGE as usize);
        Ok(Self { mapping, origin, open: RangeSet::new() })
    }

    pub fn open(&mut self, pages: Range<u64>) -> Result<(), KvmError> {
        self.protect(&pages, PROT_READ | PROT_WRITE).map(|()| self.open.insert(pages))
    }

    pub fn close(&mut self, pages: Range<u64>) -> Result<(), KvmError> {
        if self.open.len() < MAX_GUARDED_RUNS {
            self.protect(&pages, PROT_NONE)?;
        }
        self.open.remove(pages);
        Ok(())
    }

    /// Frees the host's memory behind closed pages.
    pub fn discard(&mut self, pages: &Range<u64>) -> Result<(), KvmError> {
        let (start, len) = self.within(pages);
        // SAFETY: The pages lie within our mapping, and `&mut self` shows that none is borrowed.
        check("madvise", unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) })
    }

    pub fn first_closed(&self, pages: &Range<u64>) -> Option<u64> {
        self.open.gaps(pages).next().map(|gap| gap.start)
    }

    pub fn is_open(&self, address: u64) -> bool {
        self.open.contains(&address)
    }

    pub fn first_open(&self, pages: &Range<u64>) -> Option<u64> {
        self.open.overlapping(pages).next().map(|open| open.start.max(pages.start))
    }

    /// The bytes in `range`, if all of them are open.
    pub fn slice(&self, range: Range<u64>) -> Option<VolatileSlice<'_>> {
        let len = (range.end - range.start) as usize;
        self.open.get(&range.start).filter(|open| range.end <= open.end)?;
        self.mapping.get_slice(self.origin + range.start as usize, len).ok()
    }

    /// Backs pages that no large page will cover, so that shadow paging maps several at each fault.
    pub fn populate_small_pages(&self, pages: &Range<u64>) {
        let head_end = pages.start.next_multiple_of(LARGE_PAGE).min(pages.end);
        let tail_start = (pages.end - pages.end % LARGE_PAGE).max(head_end);
        let ends = [pages.start..head_end, tail_start..pages.end];
        for end in ends.iter().filter(|it| !it.is_empty()) {
            let (start, len) = (self.host_address(end.start), end.end - end.start);
            // SAFETY: The advice changes no contents. If it fails, pages are backed on first use.
            unsafe { libc::madvise(start.cast(), len as usize, libc::MADV_POPULATE_WRITE) };
        }
    }

    pub fn host_address(&self, address: u64) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.origin + address as usize)
    }

    fn protect(&mut self, pages: &Range<u64>, protection: i32) -> Result<(), KvmError> {
        let (start, len) = self.within(pages);
        // SAFETY: The pages lie within our mapping, and `&mut self` shows that none is borrowed.
        check("mprotect", unsafe { libc::mprotect(start, len, protection) })
    }

    fn within(&self, pages: &Range<u64>) -> (*mut c_void, usize) {
        assert!(pages.end <= (self.mapping.size() - self.origin) as u64);
        (self.host_address(pages.start).cast(), (pages.end - pages.start) as usize)
    }
}
