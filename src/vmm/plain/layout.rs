//! Where things are in an ordinary VM's guest-physical memory, in order.

use std::ops::Range;

use hushfire_protocol::layout::GIB;

pub const GDT: u64 = 0x500;
/// PVH's `hvm_start_info`, its list of modules, and its memory map.
pub const PVH_START_INFO: u64 = 0x6000;
pub const PVH_MODULES: u64 = 0x6040;
pub const PVH_MEMORY_MAP: u64 = 0x6080;
/// Linux's `boot_params`.
pub const ZERO_PAGE: u64 = 0x7000;
pub const STACK_TOP: u64 = 0x8ff0;
/// A PML4, a PDPT, then a directory for each GiB of low RAM.
pub const PAGE_TABLES: u64 = 0x9000;
pub const COMMAND_LINE: u64 = 0x2_0000;
/// Where a PC has its BIOS. The guest is not told that it is RAM, and the kernel lies above.
pub const BIOS_AREA: Range<u64> = 0x9_fc00..0x10_0000;
/// The last KiB of base memory, one of the places that a kernel searches.
pub const MP_TABLE: u64 = BIOS_AREA.start;
/// Sixteen bytes each.
pub const SNAPSHOT_STAMP: u64 = 0xd_ffe0;
pub const GENERATION_ID: u64 = 0xd_fff0;
/// The other ACPI tables follow it.
pub const RSDP: u64 = 0xe_0000;
/// The kernel and its initrd lie below this, and devices above.
pub const LOW_RAM_LIMIT: u64 = 3 * GIB;

/// Where RAM may lie. Firecracker keeps the gaps for devices.
pub const RAM_BANKS: [Range<u64>; 3] = [0..LOW_RAM_LIMIT, 4 * GIB..256 * GIB, 512 * GIB..u64::MAX];
