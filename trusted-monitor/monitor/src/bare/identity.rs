//! The monitor's own page tables: an identity map in which nothing is both writable and executable.
//!
//! It leaves out the secrets page, the verifier, the nucleus's code and these tables themselves.

use core::ops::Range;
use core::slice;

use hushfire_monitor::memory::Frontier;
use hushfire_nucleus::{EXCHANGE, MONITOR, MONITOR_STACK, ROOT_INDEX, TABLES};
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{self, GIB, HOLE, LARGE_PAGE, pte};

use super::stack::STACK_ROOT_INDEX;
use super::vcpus;

const PAGE: u64 = PAGE_SIZE as u64;
const ENTRIES: usize = 512;
/// The tables lie in this order: the root, a PDPT, three for the stack, tables of small pages for
/// everything below [`SMALL_PAGES_END`], and a directory for each gibibyte.
const PDPT: usize = 1;
const STACK_TABLES: usize = 2;
const SMALL_TABLES: usize = STACK_TABLES + 3;
const DIRECTORIES: usize = SMALL_TABLES + (SMALL_PAGES_END / LARGE_PAGE) as usize;
const SMALL_PAGES_END: u64 = (MONITOR + 1).next_multiple_of(LARGE_PAGE);

const CODE: u64 = pte::PRESENT | pte::USER | pte::ACCESSED | pte::DIRTY;
const CONSTANTS: u64 = CODE | pte::NO_EXECUTE;
pub const DATA: u64 = CONSTANTS | pte::WRITABLE;

unsafe extern "C" {
    static text_end: [u8; 0];
    static rodata_end: [u8; 0];
}

/// How many bytes the tables take, if RAM ends at `ram_end`.
pub fn size(ram_end: u64) -> u64 {
    (DIRECTORIES as u64 + ram_end.max(HOLE.end).div_ceil(GIB)) * PAGE
}

/// The root entry that maps the nucleus, for ring 0 alone.
pub fn nucleus_entry(c_bit: u64) -> u64 {
    TABLES | c_bit | pte::TABLE & !pte::USER
}

/// The root entry that holds the whole identity map, given the CR3 that [`build`] returned.
pub fn first_entry(root: u64) -> u64 {
    (root + PDPT as u64 * PAGE) | pte::TABLE
}

/// Builds the tables in `memory`, and returns their CR3.
///
/// # Safety
/// `memory` must be [`size`] bytes that are validated, mapped and never used for anything else.
pub unsafe fn build(memory: Range<u64>, c_bit: u64, image_end: u64, heap: &Frontier) -> u64 {
    let len = (memory.end - memory.start) as usize / size_of::<u64>();
    // SAFETY: the caller vouches for the memory, and any bytes are a `u64`.
    let entries = unsafe { slice::from_raw_parts_mut(memory.start as *mut u64, len) };
    entries.fill(0);

    let table = |number: usize| (memory.start + number as u64 * PAGE) | c_bit | pte::TABLE;
    entries[0] = first_entry(memory.start | c_bit);
    entries[ROOT_INDEX] = nucleus_entry(c_bit);
    // SAFETY: these three pages of `entries` are aligned, and are used for nothing else.
    let stack_tables = unsafe { &mut *entries[STACK_TABLES * ENTRIES..].as_mut_ptr().cast() };
    entries[STACK_ROOT_INDEX] = vcpus::map_stack(stack_tables, MONITOR_STACK, c_bit);
    for number in DIRECTORIES..len / ENTRIES {
        entries[PDPT * ENTRIES + number - DIRECTORIES] = table(number);
    }
    for number in SMALL_TABLES..DIRECTORIES {
        entries[DIRECTORIES * ENTRIES + number - SMALL_TABLES] = table(number);
    }

    let mut map = |first_table: usize, size: u64, range: Range<u64>, flags: u64| {
        for address in range.step_by(size as usize) {
            entries[first_table * ENTRIES + (address / size) as usize] = address | flags;
        }
    };
    let (code_end, constants_end) = (&raw const text_end as u64, &raw const rodata_end as u64);
    assert!(image_end <= SMALL_PAGES_END);
    for (range, flags) in [
        (layout::CPUID..layout::CPUID + PAGE, CONSTANTS),
        (EXCHANGE..EXCHANGE + PAGE, DATA),
        (MONITOR_STACK..MONITOR, DATA),
        (MONITOR..code_end, CODE),
        (code_end..constants_end, CONSTANTS),
        (constants_end..image_end, DATA),
    ] {
        map(SMALL_TABLES, PAGE, range, flags | c_bit);
    }
    for range in heap.ranges() {
        map(DIRECTORIES, LARGE_PAGE, range, DATA | pte::LARGE | c_bit);
    }
    let mailboxes_end = layout::WINDOW.start + layout::MAX_VCPUS as u64 * layout::VCPU_STRIDE;
    map(DIRECTORIES, LARGE_PAGE, layout::WINDOW.start..mailboxes_end, DATA | pte::LARGE);
    memory.start | c_bit
}
