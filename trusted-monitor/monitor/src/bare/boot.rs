//! From the verifier's hand-over to a monitor with its own page tables and a heap.

use core::slice;

use hushfire_monitor::ledger::Account;
use hushfire_monitor::memory::Frontier;
use hushfire_protocol::guest_message::VMPCK0_OFFSET;
use hushfire_protocol::layout::{self, HOLE, LARGE_PAGE};
use hushfire_protocol::manifest::Manifest;
use hushfire_protocol::stop::Stop;

use super::machine::Bare;
use super::{heap, identity, nucleus, stack};

/// Offsets in the zero page (Linux's x86 boot protocol).
const E820_COUNT: u64 = 0x1e8;
const E820_TABLE: u64 = 0x2d0;
const E820_RAM: u32 = 1;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct E820Entry {
    start: u64,
    len: u64,
    kind: u32,
}

unsafe extern "C" {
    /// Where the build appends the library OS, after its length.
    static image_end: [u8; 0];
}

/// What the monitor starts from.
pub struct Booted {
    pub machine: Bare,
    /// The C-bit, as a mask.
    pub c_bit: u64,
    /// The key for messages to the AMD-SP.
    pub vmpck: [u8; 32],
    /// The library OS.
    pub libos: &'static [u8],
}

/// Takes the machine over.
///
/// # Safety
/// This must run once, on the verifier's identity map, before anything is allocated.
pub unsafe fn boot() -> Booted {
    // SAFETY: each of these lies in private memory that was measured, or hashed by the verifier, and
    // that nothing writes again. Only `libos` is used once the page tables have changed.
    let (c_bit, vmpck, manifest, memory_map, libos) = unsafe {
        let manifest = &*(layout::MANIFEST as *const Manifest);
        let count = ((manifest.zero_page + E820_COUNT) as *const u8).read();
        let table = (manifest.zero_page + E820_TABLE) as *const E820Entry;
        let libos = (&raw const image_end).cast::<u64>();
        (
            layout::c_bit_mask((layout::BOOT_TABLE as *const u64).read()),
            ((layout::SECRETS + VMPCK0_OFFSET as u64) as *const [u8; 32]).read(),
            manifest,
            slice::from_raw_parts(table, count.into()),
            slice::from_raw_parts(libos.add(1).cast::<u8>(), libos.read_unaligned() as usize),
        )
    };
    let ram = memory_map.iter().filter(|entry| entry.kind == E820_RAM);
    let ram_end = ram.map(|entry| entry.start + entry.len).max().unwrap_or(0);

    // Everything above the manifest's spans is the monitor's to validate: its tables, then its heap.
    let spans_end = manifest.spans().map(|span| span.end).max().unwrap_or(ram_end);
    let tables = spans_end..spans_end + identity::size(ram_end);
    let frontier = Frontier::new(tables.end.next_multiple_of(LARGE_PAGE), ram_end);
    if frontier.remaining() < heap::MINIMUM {
        nucleus::stop(Stop::Memory);
    }

    let nucleus_entry = identity::nucleus_entry(c_bit);
    // SAFETY: `tables` is RAM that lies above all that the verifier validated, and below the
    // frontier, so this is its only validation and its only use. The new map covers the frontier.
    let identity_root = unsafe {
        nucleus::validate(tables.clone());
        let image_end_address = libos.as_ptr_range().end as u64;
        let root = identity::build(tables, c_bit, image_end_address, &frontier);
        nucleus::switch_to(root);
        stack::set_payer(Account::COMMON.into());
        heap::start(frontier);
        root
    };
    let exchange = hushfire_nucleus::EXCHANGE as usize;
    let machine = Bare {
        c_bit,
        identity_root,
        index: 0,
        exchange,
        nucleus_entry,
        memory_size: ram_end - if ram_end > HOLE.end { HOLE.end - HOLE.start } else { 0 },
        stopwatch: Default::default(),
    };
    Booted { machine, c_bit, vmpck, libos }
}
