//! Walks the guest's page tables (AMD APM volume 2, section 5.3).
//!
//! `KVM_TRANSLATE` does not tell a page's size, so it would cost a system call for every 4 KiB.

use std::ops::Range;

use hushfire_protocol::layout::pte;
use vm_memory::Bytes;

use super::memory::{C_BIT, Memory};

const ADDRESS_BITS: u64 = 0x000f_ffff_ffff_f000;

/// The physical addresses, C-bit included, from `virtual_address` to the end of its page.
pub fn translate(memory: &Memory, cr3: u64, virtual_address: u64) -> Option<Range<u64>> {
    let mut table = cr3 & ADDRESS_BITS;
    let mut shift = 39;
    loop {
        let at = (table & !C_BIT) + (virtual_address >> shift & 511) * 8;
        let entry: u64 = memory.private(at..at + 8)?.read_obj(0).ok()?;
        if entry & pte::PRESENT == 0 {
            return None;
        }
        table = entry & ADDRESS_BITS;
        if shift == 12 || entry & pte::LARGE != 0 {
            let (page, size) = (table >> shift << shift, 1 << shift);
            return Some(page + virtual_address % size..page + size);
        }
        shift -= 9;
    }
}
