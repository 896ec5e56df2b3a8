//! Loading a kernel, which is an ELF file or a bzImage, and its initrd.

use std::io::Seek;
use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_sev::BzImage;
use linux_loader::bootparam::setup_header;
use linux_loader::loader::{self, Elf, KernelLoader, PvhBootCapability};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

use super::Error;
use super::image_file::ImageFile;
use super::layout::BIOS_AREA;
use crate::config::BootSource;
use crate::input::Input;

/// Where a kernel starts, and by which protocol.
pub enum Entry {
    /// Linux's 64-bit protocol (Documentation/arch/x86/boot.rst), with a bzImage's own header.
    Linux(u64, Option<setup_header>),
    /// Xen's 32-bit protocol (docs/misc/pvh.pandoc), which an ELF file may offer in a note.
    Pvh(u64),
}

/// A kernel and its initrd, in the guest's memory.
pub struct Loaded {
    pub entry: Entry,
    /// Of the kernel.
    pub end: u64,
    pub initrd: Option<Range<u64>>,
}

pub fn load(memory: &GuestMemoryMmap, source: &BootSource) -> Result<Loaded, Error> {
    let low_ram_end = memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let kernel = source.kernel();
    let (file, len) = kernel.open()?;
    let (entry, free) = match load_elf(memory, kernel, ImageFile(file), len)? {
        Some((entry, end)) => (entry, end..low_ram_end),
        None => load_bz_image(memory, kernel, len, low_ram_end)?,
    };
    if free.start > low_ram_end {
        return Err(Error::DoesNotFit("kernel"));
    }
    let end = free.start;
    let initrd = source.initrd().map(|initrd| load_initrd(memory, initrd, free)).transpose()?;
    Ok(Loaded { entry, end, initrd })
}

/// Gives the kernel's entry point and end, or `None` if it is no ELF file.
fn load_elf(
    memory: &GuestMemoryMmap,
    kernel: Input,
    mut file: ImageFile,
    len: u64,
) -> Result<Option<(Entry, u64)>, Error> {
    use loader::elf::Error::{InvalidElfMagicNumber, ReadElfHeader, ReadKernelImage};

    let why = match Elf::load(memory, None, &mut file, Some(GuestAddress(BIOS_AREA.end))) {
        Ok(loaded) => match (loaded.pvh_boot_cap, loaded.kernel_load.0, loaded.kernel_end) {
            (PvhBootCapability::PvhEntryPresent(entry), _, end) => {
                return Ok(Some((Entry::Pvh(entry.0), end)));
            }
            (_, entry, end) if entry < end => return Ok(Some((Entry::Linux(entry, None), end))),
            _ => "its entry point lies beyond its segments",
        },
        Err(loader::Error::Elf(InvalidElfMagicNumber | ReadElfHeader)) => return Ok(None),
        // Either the file or the memory ran out, and the position tells which.
        Err(loader::Error::Elf(ReadKernelImage)) => match file.stream_position() {
            Ok(position) if position < len => return Err(Error::DoesNotFit("kernel")),
            _ => "it is cut short",
        },
        Err(other) => &other.to_string(),
    };
    Err(kernel.invalid(why).into())
}

/// Gives the kernel's entry point, and the room that it leaves for an initrd.
fn load_bz_image(
    memory: &GuestMemoryMmap,
    kernel: Input,
    len: u64,
    low_ram_end: u64,
) -> Result<(Entry, Range<u64>), Error> {
    let start = BIOS_AREA.end;
    if start + len > low_ram_end {
        return Err(Error::DoesNotFit("kernel"));
    }
    let file = kernel.read(len)?;
    let BzImage { header, setup_size, is_monitor, .. } = BzImage::parse(&file)
        .map_err(|why| kernel.invalid(format_args!("it is not an ELF file, and {why}")))?;
    if is_monitor {
        return Err(kernel.invalid("the monitor boots only with `sev-config`").into());
    }
    memory.write_slice(&file[setup_size as usize..], GuestAddress(start))?;

    // It moves itself to the address that it prefers, and unpacks itself there.
    let unpacked_end = header.pref_address.max(start).saturating_add(header.init_size.into());
    let free =
        unpacked_end.max(start + len)..low_ram_end.min(u64::from(header.initrd_addr_max) + 1);
    Ok((Entry::Linux(start + BzImage::ENTRY_OFFSET, Some(header)), free))
}

/// Puts the initrd at the top of `free`, out of the kernel's way, and says where.
fn load_initrd(
    memory: &GuestMemoryMmap,
    initrd: Input,
    free: Range<u64>,
) -> Result<Range<u64>, Error> {
    let (file, len) = initrd.open()?;
    let mut file = ImageFile(file);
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
