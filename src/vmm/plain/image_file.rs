//! A kernel's or an initrd's file, which is read into fresh guest memory.
//!
//! Faulting that memory in, 4 KiB at a time, would be most of a start. So each 2 MiB that a read
//! fills entirely is asked for as one huge page, which takes no more of the host's memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use hushfire_protocol::layout::LARGE_PAGE;
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{ReadVolatile, VolatileMemoryError, VolatileSlice};

pub struct ImageFile(pub File);

impl ReadVolatile for ImageFile {
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        target: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let (start, page) = (target.ptr_guard_mut().as_ptr(), LARGE_PAGE as usize);
        let skipped = start.addr().next_multiple_of(page) - start.addr();
        let len = target.len().saturating_sub(skipped) / page * page;
        if len > 0 {
            // SAFETY: The range lies within `target`, and this advice changes no byte. A host that
            // declines it is only slower.
            unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
        self.0.read_volatile(target)
    }
}

impl Read for ImageFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Seek for ImageFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
