//! The boot verifier: the only code that the AMD-SP measures.
//!
//! It checks the manifest against the hash in its measured registers, and each part against the
//! manifest, then starts the payload. Everything is copied to private memory first and hashed
//! there, so the host cannot change what has been checked.
#![no_std]
#![no_main]

mod ring0;

use core::arch::asm;
use core::slice;

use hushfire_freestanding as _;
use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::layout::{self, GIB, IDENTITY_TABLES, LARGE_PAGE, pte};
use hushfire_protocol::manifest::{Manifest, Part};
use hushfire_protocol::stop::Stop;
use hushfire_protocol::{Digest, PAGE_SIZE};
use sha2::{Digest as _, Sha256};

const ENTRIES: usize = PAGE_SIZE / size_of::<u64>();

/// Runs in ring 3, once the scratch memory is validated.
extern "sysv64" fn verify(scratch_end: u64, manifest_hash: &Digest) -> ! {
    // SAFETY: the AMD-SP validated this page, nothing writes to it, and any bytes are a `CpuidPage`.
    if !unsafe { &*(layout::CPUID as *const CpuidPage) }.announces_sev() {
        ring0::fail(Stop::Cpuid.request());
    }
    let manifest = Part {
        staged_at: layout::STAGED_MANIFEST,
        address: layout::MANIFEST,
        len: size_of::<Manifest>() as u64,
        sha256: *manifest_hash,
    };
    // SAFETY: every address is a constant of the layout, or comes from a measured register, or from
    // the manifest once it has matched its measured hash. The launch plan, which is therefore
    // measured too, keeps spans clear of each other and of our memory, and parts within spans.
    unsafe {
        let root = map_identity(scratch_end);
        ring0::validate(0, 0, root);
        load(&manifest, Stop::Manifest);

        let manifest = &*(layout::MANIFEST as *const Manifest);
        for span in manifest.spans() {
            ring0::validate(span.end, span.start, root);
        }
        for (index, part) in manifest.parts().enumerate() {
            load(part, Stop::Part(index as u8));
        }
        ring0::succeed(manifest.entry, manifest.zero_page)
    }
}

/// Fills the rest of the scratch memory with an identity map, and returns its CR3.
///
/// Everything is private but the hole, which holds the shared window.
///
/// # Safety
/// The memory from [`IDENTITY_TABLES`] up to `end` must be validated and otherwise unused.
unsafe fn map_identity(end: u64) -> u64 {
    // SAFETY: the boot table is mapped, and the caller vouches for the rest.
    let (c_bit, entries) = unsafe {
        let len = (end - IDENTITY_TABLES) as usize / size_of::<u64>();
        let entries = slice::from_raw_parts_mut(IDENTITY_TABLES as *mut u64, len);
        (layout::c_bit_mask((layout::BOOT_TABLE as *const u64).read()), entries)
    };
    let table = |number: usize| {
        let address = IDENTITY_TABLES + (number * PAGE_SIZE) as u64;
        if address < end { address | c_bit | pte::TABLE } else { 0 }
    };
    for (index, entry) in entries.iter_mut().enumerate() {
        *entry = match index / ENTRIES {
            0 if index == 0 => table(1),
            0 => 0,
            1 => table(2 + index - ENTRIES),
            _ => {
                let address = (index - 2 * ENTRIES) as u64 * LARGE_PAGE;
                let private = if address / GIB == layout::HOLE.start / GIB { 0 } else { c_bit };
                address | private | pte::TABLE | pte::DIRTY | pte::LARGE
            }
        };
    }
    IDENTITY_TABLES | c_bit
}

/// Copies a part to private memory, and ends the VM unless the copy matches its hash.
///
/// # Safety
/// The part's destination must be validated and otherwise unused.
unsafe fn load(part: &Part, mismatch: Stop) {
    // SAFETY: the caller vouches for the destination. The copy is in assembly because the host may
    // change the source meanwhile, and the compiler must not read that in place of the copy.
    let copy = unsafe {
        asm!(
            "rep movsb",
            inout("rsi") part.staged_at => _,
            inout("rdi") part.address => _,
            inout("rcx") part.len => _,
            options(nostack, preserves_flags),
        );
        slice::from_raw_parts(part.address as *const u8, part.len as usize)
    };
    if Sha256::digest(copy) != part.sha256 {
        ring0::fail(mismatch.request());
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    ring0::fail(Stop::Panic.request())
}
