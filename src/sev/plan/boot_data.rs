//! The small parts that the Linux boot protocol hands to a kernel.

use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{BOOT_DATA, BOOT_TABLE, CPUID, SECRETS};
use linux_loader::loader::bootparam::{boot_e820_entry, boot_params, setup_header};
use vm_memory::ByteValued;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::PlanError;
use super::kernel::Format;
use crate::PAGE;

pub const ZERO_PAGE: u64 = BOOT_DATA;
pub const COMMAND_LINE: u64 = ZERO_PAGE + PAGE;
pub const CC_BLOB: u64 = COMMAND_LINE + PAGE;
/// Where a kernel finds [`LaunchSpec::acpi_tables`](super::LaunchSpec::acpi_tables).
pub const ACPI_TABLES: u64 = CC_BLOB + PAGE;
pub const ACPI_TABLES_MAX_SIZE: u64 = 4 * PAGE;

const SETUP_CC_BLOB: u32 = 7;
const UNREGISTERED_LOADER: u8 = 0xff;

/// What an E820 entry says of its range.
#[derive(Clone, Copy)]
pub enum Usage {
    Free = 1,
    Reserved = 2,
    AcpiData = 3,
}

pub type MemoryMap = Vec<(Range<u64>, Usage)>;

/// The end of the boot data that such a kernel gets.
pub const fn end(format: Format) -> u64 {
    match format {
        Format::Monitor => ACPI_TABLES,
        Format::BzImage | Format::Elf => ACPI_TABLES + ACPI_TABLES_MAX_SIZE,
    }
}

/// The monitor's map. It knows the layout, and needs only the extent of RAM.
pub fn all_free(ram: &[Range<u64>]) -> MemoryMap {
    ram.iter().map(|ram| (ram.clone(), Usage::Free)).collect()
}

/// Keeps Linux off the launch pages, in which the other vCPUs wait, and off the boot data.
pub fn linux_memory_map(low: &Range<u64>, high: &[Range<u64>], scratch_end: u64) -> MemoryMap {
    let end = end(Format::BzImage);
    let low = vec![
        (0..BOOT_TABLE, Usage::Free),
        (BOOT_TABLE..scratch_end, Usage::Reserved),
        (scratch_end..BOOT_DATA, Usage::Free),
        // Linux maps a reserved range as shared, and so would read the host's bytes for these.
        (BOOT_DATA..end, Usage::AcpiData),
        (end..low.end, Usage::Free),
    ];
    [low, all_free(high)].concat()
}

/// The setup header for a `vmlinux`, which has none of its own.
pub fn header_for_elf() -> setup_header {
    setup_header {
        boot_flag: 0xaa55,
        header: u32::from_le_bytes(*b"HdrS"),
        kernel_alignment: 16 << 20,
        cmdline_size: 2047,
        ..Default::default()
    }
}

/// The command line with its terminator.
pub fn command_line(text: &str, header: &setup_header) -> Result<Vec<u8>, PlanError> {
    let limit = (header.cmdline_size as usize).min(PAGE_SIZE - 1);
    if text.len() > limit {
        return Err(PlanError::CommandLineTooLong { len: text.len(), limit });
    }
    let text = std::ffi::CString::new(text).map_err(|_| PlanError::NulInCommandLine)?;
    Ok(text.into_bytes_with_nul())
}

/// The zero page. `initrd` lies below 4 GiB, and is `0..0` if there is none.
pub fn zero_page(
    header: setup_header,
    map: &MemoryMap,
    initrd: &Range<u64>,
    has_acpi: bool,
) -> Vec<u8> {
    let hdr = setup_header {
        type_of_loader: UNREGISTERED_LOADER,
        cmd_line_ptr: COMMAND_LINE as u32,
        ramdisk_image: initrd.start as u32,
        ramdisk_size: (initrd.end - initrd.start) as u32,
        setup_data: CC_BLOB,
        ..header
    };
    let mut params = boot_params { hdr, e820_entries: map.len() as u8, ..Default::default() };
    if has_acpi {
        params.acpi_rsdp_addr = ACPI_TABLES;
    }
    for (index, &(Range { start, end }, usage)) in map.iter().enumerate() {
        params.e820_table[index] =
            boot_e820_entry { addr: start, size: end - start, r#type: usage as u32 };
    }
    params.as_slice().to_vec()
}

/// Linux's `cc_setup_data`, followed by the `cc_blob_sev_info` that it points to.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct CcBlob {
    next: u64,
    kind: u32,
    len: u32,
    info_address: u32,
    padding: u32,

    magic: [u8; 4],
    version: u16,
    reserved: u16,
    secrets: [u64; 2],
    cpuid: [u64; 2],
}

/// Tells a kernel where the secrets page and the CPUID page are.
pub fn cc_blob() -> Vec<u8> {
    let blob = CcBlob {
        kind: SETUP_CC_BLOB,
        len: size_of::<u32>() as u32,
        info_address: CC_BLOB as u32 + std::mem::offset_of!(CcBlob, magic) as u32,
        magic: *b"AMDE",
        version: 1,
        secrets: [SECRETS, PAGE],
        cpuid: [CPUID, PAGE],
        ..CcBlob::new_zeroed()
    };
    blob.as_bytes().to_vec()
}
