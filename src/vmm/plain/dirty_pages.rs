//! The record of the pages that a diff snapshot needs: a bit for each, by guest address.
//!
//! KVM logs the guest's writes and its own. The VMM and the devices mark theirs.

use std::num::NonZeroUsize;
use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

use super::{Error, cannot};
use crate::board::Hardware;

pub fn none(memory: &GuestMemoryMmap) -> AtomicBitmap {
    const PAGE: NonZeroUsize = NonZeroUsize::new(PAGE_SIZE).unwrap();
    AtomicBitmap::new(memory.last_addr().0 as usize + 1, PAGE)
}

pub fn mark(hardware: &Hardware, Range { start, end }: Range<u64>) {
    if let Some(record) = &hardware.dirty_pages {
        record.set_addr_range(start as usize, (end - start) as usize);
    }
}

/// Moves KVM's log into the record.
pub fn collect(hardware: &Hardware) -> Result<(), Error> {
    let Some(record) = &hardware.dirty_pages else { return Ok(()) };
    for (slot, region) in (0..).zip(hardware.memory.iter()) {
        let log = hardware.vm.get_dirty_log(slot, region.len() as usize);
        let first_pages = (region.start_addr().0 as usize / PAGE_SIZE..).step_by(64);
        for (mut word, first) in
            log.map_err(cannot("read the dirty pages"))?.into_iter().zip(first_pages)
        {
            while word != 0 {
                record.set_bit(first + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }
    Ok(())
}
