//! The guest-physical memory map of a confidential VM, and the state in which it starts.
//!
//! ```text
//! 0x0020_0000  launch pages: boot table, secrets, CPUID, verifier   validated by the AMD-SP
//! 0x0020_6000  verifier scratch: stacks, manifest, page tables      validated by the verifier
//! 0x0038_0000  boot data: zero page, command line, CC blob          validated by the verifier
//! 0x0040_0000  payload, then free RAM up to 3 GiB
//! 0xd000_0000  the shared window: no RAM, never private
//! 4 GiB        the rest of RAM
//! ```

use core::ops::Range;

const PAGE: u64 = crate::PAGE_SIZE as u64;
/// One gibibyte.
pub const GIB: u64 = 1 << 30;
/// What one page-directory entry maps.
pub const LARGE_PAGE: u64 = 2 << 20;

/// Addresses that hold no RAM.
pub const HOLE: Range<u64> = 3 * GIB..4 * GIB;
/// The simulator's C-bit. No SNP processor uses this position, and all RAM lies below it.
pub const SIMULATED_C_BIT: u8 = 38;

/// The page table that a vCPU starts on; see [`boot_table_entries`].
pub const BOOT_TABLE: u64 = 0x20_0000;
/// The page that the AMD-SP fills with the keys for guest messages.
pub const SECRETS: u64 = BOOT_TABLE + PAGE;
/// The page of CPUID values. It is checked by the AMD-SP, but not measured.
pub const CPUID: u64 = SECRETS + PAGE;
/// The boot verifier's image, and the first instruction of every vCPU.
///
/// A vCPU starts here in 64-bit mode at ring 0, with interrupts off, no stack, empty descriptor
/// tables, [`CR0`], [`CR4`], [`EFER`], [`XCR0`], and these registers:
///
/// | Register | Value |
/// |---|---|
/// | RDX | the vCPU's index; all but vCPU 0 wait for the [`START_WORDS`] |
/// | RDI | [`scratch_end`] |
/// | R8 to R11 | the manifest's SHA-256, as four little-endian words |
pub const VERIFIER: u64 = CPUID + PAGE;
/// A CR3 and an address, within the verifier and so measured as zeros.
///
/// Once a payload has set the first, a waiting vCPU loads it and jumps to the second.
pub const START_WORDS: u64 = VERIFIER + 16;
/// The most bytes that a verifier may have.
pub const VERIFIER_MAX_SIZE: u64 = 2 * PAGE;

/// The start of what the verifier validates for itself. Its stacks come first.
///
/// The page before it is never validated, so a host that injects trap upon trap overflows the stack
/// into a fault, and not into the verifier's code.
pub const SCRATCH: u64 = VERIFIER + VERIFIER_MAX_SIZE + PAGE;
/// The checked, private copy of the manifest.
pub const MANIFEST: u64 = SCRATCH + PAGE;
/// The identity map that the payload starts on: a PML4, a PDPT, then a directory for each GiB.
pub const IDENTITY_TABLES: u64 = MANIFEST + PAGE;
/// Where the launch plan puts what it hands to the payload, kernel and initrd aside.
pub const BOOT_DATA: u64 = 0x38_0000;
/// Where the monitor's bzImage asks for its protected-mode part to be loaded.
pub const MONITOR_LOAD_ADDRESS: u64 = 0x40_0000;
/// The monitor's bzImage is told from Linux by a `kernel_version` string that starts so.
///
/// It validates RAM as it needs it, and takes no interrupt controller.
pub const MONITOR_VERSION_PREFIX: &str = "hushfire-monitor";

/// The most that the shared window may span. A VM maps only as much as it stages.
pub const WINDOW: Range<u64> = 0xd000_0000..0xfe00_0000;
/// Where the host leaves the manifest.
pub const STAGED_MANIFEST: u64 = WINDOW.start;
/// The monitor's encrypted message to the AMD-SP.
pub const GUEST_REQUEST: u64 = STAGED_MANIFEST + PAGE;
/// The AMD-SP's encrypted answer.
pub const GUEST_RESPONSE: u64 = GUEST_REQUEST + PAGE;
/// The monitor's GHCB.
pub const GHCB: u64 = GUEST_RESPONSE + PAGE;
/// The [mailbox](crate::mailbox)'s header from the host.
pub const INCOMING: u64 = GHCB + PAGE;
/// The mailbox's header from the monitor.
pub const OUTGOING: u64 = INCOMING + 64;
/// The mailbox's data, [`CHUNK_SIZE`](crate::mailbox::CHUNK_SIZE) bytes.
pub const MAILBOX_DATA: u64 = STAGING - crate::mailbox::CHUNK_SIZE as u64;
/// Where the host leaves the parts that the manifest lists.
pub const STAGING: u64 = WINDOW.start + LARGE_PAGE;

/// The most vCPUs that serve calls.
pub const MAX_WORKERS: usize = 32;
/// The most vCPUs that the monitor runs on. It has one beside its workers, for maintenance.
pub const MAX_VCPUS: usize = MAX_WORKERS + 1;
/// How far each vCPU's GHCB and mailbox lie beyond those of the vCPU before it.
///
/// They reuse the staging area, which has served its purpose by then.
pub const VCPU_STRIDE: u64 = STAGING - WINDOW.start;

/// CR0 at launch: PE, MP, ET, NE, WP, PG.
pub const CR0: u64 = 0x8001_0033;
/// CR4 at launch: PAE, MCE, OSFXSR, OSXMMEXCPT, FSGSBASE, OSXSAVE.
pub const CR4: u64 = 0x5_0660;
/// EFER at launch: LME, LMA, NXE. With SCE, `syscall` would hand a function ring 0.
pub const EFER: u64 = 0xd00;
/// XCR0 at launch: x87, SSE, AVX. It is measured, so the size of an XSAVE area is a constant.
pub const XCR0: u64 = 7;

/// Selectors and descriptors of the flat segments, where Linux has them.
pub mod segment {
    /// Ring 0 code.
    pub const KERNEL_CODE: u16 = 0x10;
    /// Ring 3 data.
    pub const USER_DATA: u16 = 0x2b;
    /// Ring 3 code.
    pub const USER_CODE: u16 = 0x33;
    /// The task-state segment, which follows [`descriptors`](crate::descriptors).
    pub const TASK: u16 = 0x38;

    /// Assembly for a GDT up to the [`TASK`] descriptor. Accessed bits are set ahead of time.
    #[macro_export]
    macro_rules! descriptors {
        () => {
            ".quad 0, 0, 0xaf9b000000ffff, 0xcf93000000ffff, 0, 0xcff3000000ffff, 0xaffb000000ffff"
        };
    }
}

/// Bits of a page-table entry (AMD APM volume 2, section 5.4).
pub mod pte {
    /// The entry is in use.
    pub const PRESENT: u64 = 1;
    /// Stores are allowed.
    pub const WRITABLE: u64 = 1 << 1;
    /// Ring 3 is allowed.
    pub const USER: u64 = 1 << 2;
    /// Set ahead of time, so that the processor never has to write to a table.
    pub const ACCESSED: u64 = 1 << 5;
    /// Set ahead of time for the same reason. Only an entry that maps a page has it.
    pub const DIRTY: u64 = 1 << 6;
    /// The entry maps a large page.
    pub const LARGE: u64 = 1 << 7;
    /// Instruction fetches are refused.
    pub const NO_EXECUTE: u64 = 1 << 63;
    /// An entry that leaves every decision to the table that it points to.
    pub const TABLE: u64 = PRESENT | WRITABLE | USER | ACCESSED;
}

/// The first entries of the [`BOOT_TABLE`], whose others are zero.
///
/// The one page serves as PML4, PDPT and directory: entry 0 points back at it, and entry 1 maps
/// the large page that holds the verifier.
pub const fn boot_table_entries(c_bit: u8) -> [u64; 2] {
    let own = BOOT_TABLE | 1 << c_bit | pte::TABLE;
    [own, own | pte::DIRTY | pte::LARGE]
}

/// The C-bit as a mask, given entry 0 of the measured [`BOOT_TABLE`].
pub const fn c_bit_mask(boot_table_entry: u64) -> u64 {
    boot_table_entry & !(HOLE.end - 1)
}

/// The end of the verifier's scratch memory, if its identity map has to reach `top`.
pub const fn scratch_end(top: u64) -> u64 {
    let top = if top > HOLE.end { top } else { HOLE.end };
    IDENTITY_TABLES + (2 + top.div_ceil(GIB)) * PAGE
}

const _: () = assert!(scratch_end(1 << SIMULATED_C_BIT) <= BOOT_DATA);
