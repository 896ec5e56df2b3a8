//! Loading an ELF kernel by Linux's 64-bit boot protocol (Documentation/arch/x86/boot.rst).

use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use linux_loader::bootparam::{boot_e820_entry, boot_params};
use linux_loader::loader::{self, Elf, KernelLoader};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

use super::Error;
use crate::config::BootSource;
use crate::input::Input;

/// Where the kernel finds its `boot_params`.
pub const ZERO_PAGE: u64 = 0x7000;
const COMMAND_LINE: u64 = 0x2_0000;
/// Where a PC has its BIOS. The kernel lies above, and everything that the VMM writes below.
const BIOS_AREA: Range<u64> = 0x9_fc00..0x10_0000;

const BOOT_FLAG: u16 = 0xaa55;
const HEADER_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
const UNREGISTERED_LOADER: u8 = 0xff;
const KERNEL_ALIGNMENT: u32 = 16 << 20;
const E820_RAM: u32 = 1;

/// Writes the kernel and all that it is handed to `memory`, and gives its entry point.
pub fn load(memory: &GuestMemoryMmap, source: &BootSource) -> Result<u64, Error> {
    let low_ram_end = memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let (entry, kernel_end) = load_kernel(memory, source.kernel())?;
    if kernel_end > low_ram_end {
        return Err(Error::DoesNotFit("kernel"));
    }
    let initrd = match source.initrd() {
        Some(initrd) => load_initrd(memory, initrd, kernel_end..low_ram_end)?,
        None => 0..0,
    };
    // Fresh memory supplies the final NUL.
    let command_line = source.plain_command_line()?;
    memory.write_slice(command_line.as_bytes(), GuestAddress(COMMAND_LINE))?;

    let mut params = boot_params::default();
    params.hdr.boot_flag = BOOT_FLAG;
    params.hdr.header = HEADER_MAGIC;
    params.hdr.type_of_loader = UNREGISTERED_LOADER;
    params.hdr.kernel_alignment = KERNEL_ALIGNMENT;
    params.hdr.cmd_line_ptr = COMMAND_LINE as u32;
    params.hdr.cmdline_size = command_line.len() as u32;
    params.hdr.ramdisk_image = initrd.start as u32;
    params.hdr.ramdisk_size = (initrd.end - initrd.start) as u32;
    for (index, ram) in usable_ram(memory).enumerate() {
        let size = ram.end - ram.start;
        params.e820_table[index] = boot_e820_entry { addr: ram.start, size, r#type: E820_RAM };
        params.e820_entries += 1;
    }
    memory.write_obj(params, GuestAddress(ZERO_PAGE))?;
    Ok(entry)
}

/// Gives the kernel's entry point and end.
fn load_kernel(memory: &GuestMemoryMmap, kernel: Input) -> Result<(u64, u64), Error> {
    use loader::elf::Error::{InvalidElfMagicNumber, ReadElfHeader, ReadKernelImage};

    let (mut file, _) = kernel.open()?;
    let why = match Elf::load(memory, None, &mut file, Some(GuestAddress(BIOS_AREA.end))) {
        Ok(loaded) if loaded.kernel_load.0 < loaded.kernel_end => {
            return Ok((loaded.kernel_load.0, loaded.kernel_end));
        }
        Ok(_) => "its entry point lies beyond its segments",
        Err(loader::Error::Elf(InvalidElfMagicNumber | ReadElfHeader)) => {
            "it is not an ELF file, and a bzImage such as the monitor boots only with `sev-config`"
        }
        Err(loader::Error::Elf(ReadKernelImage)) => {
            "it is cut short, or does not fit in the guest's memory (`mem_size_mib`)"
        }
        Err(other) => &other.to_string(),
    };
    Err(kernel.invalid(why).into())
}

/// Puts the initrd at the top of `free`, out of the kernel's way, and says where.
fn load_initrd(
    memory: &GuestMemoryMmap,
    initrd: Input,
    free: Range<u64>,
) -> Result<Range<u64>, Error> {
    let (mut file, len) = initrd.open()?;
    let start = free.end.saturating_sub(len.next_multiple_of(PAGE_SIZE as u64));
    if start < free.start {
        return Err(Error::DoesNotFit("initrd"));
    }
    // One read gives at most 2 GiB.
    let mut loaded = 0;
    while loaded < len {
        let rest = (len - loaded) as usize;
        match memory.read_volatile_from(GuestAddress(start + loaded), &mut file, rest) {
            Ok(0) => return Err(initrd.invalid("it shrank while it was read").into()),
            Ok(read) => loaded += read as u64,
            Err(cause) => return Err(initrd.invalid(cause).into()),
        }
    }
    Ok(start..start + len)
}

fn usable_ram(memory: &GuestMemoryMmap) -> impl Iterator<Item = Range<u64>> {
    let above_bios = memory.iter().map(|region| {
        let start = region.start_addr().0;
        start.max(BIOS_AREA.end)..start + region.len()
    });
    std::iter::once(0..BIOS_AREA.start).chain(above_bios)
}
