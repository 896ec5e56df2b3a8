//! What a kernel is handed at its entry: the command line, the initrd's place and the memory map.

use std::ops::Range;

use hushfire_sev::header_for_elf;
use linux_loader::bootparam::{boot_e820_entry, boot_params, setup_header};
use linux_loader::start_info::{hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info};
use vm_memory::{Bytes, GuestAddress, GuestMemoryError, GuestMemoryMmap};

use super::kernel::Entry;
use super::layout::{COMMAND_LINE, PVH_MEMORY_MAP, PVH_MODULES, PVH_START_INFO, RSDP, ZERO_PAGE};
use super::memory;

const UNREGISTERED_LOADER: u8 = 0xff;
const PVH_MAGIC: u32 = 0x336e_c578;
/// The first version with a memory map.
const PVH_VERSION: u32 = 1;
const E820_RAM: u32 = 1;

pub fn write(
    memory: &GuestMemoryMmap,
    entry: &Entry,
    command_line: &str,
    initrd: Option<Range<u64>>,
) -> Result<(), GuestMemoryError> {
    // Fresh memory supplies the final NUL.
    memory.write_slice(command_line.as_bytes(), GuestAddress(COMMAND_LINE))?;
    match *entry {
        Entry::Linux(_, header) => {
            let cmdline_size = command_line.len() as u32;
            let header = header.unwrap_or(setup_header { cmdline_size, ..header_for_elf() });
            write_zero_page(memory, header, initrd.unwrap_or_default())
        }
        Entry::Pvh(_) => write_start_info(memory, initrd),
    }
}

fn write_zero_page(
    memory: &GuestMemoryMmap,
    header: setup_header,
    initrd: Range<u64>,
) -> Result<(), GuestMemoryError> {
    let mut params = boot_params { hdr: header, acpi_rsdp_addr: RSDP, ..Default::default() };
    params.hdr.type_of_loader = UNREGISTERED_LOADER;
    params.hdr.cmd_line_ptr = COMMAND_LINE as u32;
    params.hdr.ramdisk_image = initrd.start as u32;
    params.hdr.ramdisk_size = (initrd.end - initrd.start) as u32;
    for (index, ram) in memory::usable(memory).enumerate() {
        let size = ram.end - ram.start;
        params.e820_table[index] = boot_e820_entry { addr: ram.start, size, r#type: E820_RAM };
        params.e820_entries += 1;
    }
    memory.write_obj(params, GuestAddress(ZERO_PAGE))
}

fn write_start_info(
    memory: &GuestMemoryMmap,
    initrd: Option<Range<u64>>,
) -> Result<(), GuestMemoryError> {
    let mut info = hvm_start_info {
        magic: PVH_MAGIC,
        version: PVH_VERSION,
        cmdline_paddr: COMMAND_LINE,
        rsdp_paddr: RSDP,
        memmap_paddr: PVH_MEMORY_MAP,
        ..Default::default()
    };
    if let Some(Range { start, end }) = initrd {
        let module = hvm_modlist_entry { paddr: start, size: end - start, ..Default::default() };
        memory.write_obj(module, GuestAddress(PVH_MODULES))?;
        (info.nr_modules, info.modlist_paddr) = (1, PVH_MODULES);
    }
    let places = (PVH_MEMORY_MAP..).step_by(size_of::<hvm_memmap_table_entry>());
    for (place, Range { start, end }) in places.zip(memory::usable(memory)) {
        let ram =
            hvm_memmap_table_entry { addr: start, size: end - start, type_: E820_RAM, reserved: 0 };
        memory.write_obj(ram, GuestAddress(place))?;
        info.memmap_entries += 1;
    }
    memory.write_obj(info, GuestAddress(PVH_START_INFO))
}
