//! Loading a kernel, which is an ELF file or a bzImage, and its initrd.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hushfire_protocol::PAGE_SIZE;
use hushfire_sev::BzImage;
use linux_loader::bootparam::setup_header;
use linux_loader::elf::{Elf64_Ehdr, Elf64_Phdr, PT_LOAD};
use linux_loader::loader::{self, Elf, KernelLoader, PvhBootCapability};
use vm_memory::{
    ByteValued, Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion,
};

use super::Error;
use super::image_file::ImageFile;
use super::layout::BIOS_AREA;
use crate::config::BootSource;
use crate::input::Input;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const EM_X86_64: u16 = 62;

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
    use loader::elf::Error::ReadKernelImage;

    let header = read_at::<Elf64_Ehdr>(&file.0, 0);
    let Some(header) = header.filter(|it| it.e_ident.starts_with(ELF_MAGIC)) else {
        return Ok(None);
    };
    if header.e_machine != EM_X86_64 {
        return Err(kernel.invalid("it is not for x86-64").into());
    }
    let why = match Elf::load(memory, None, &mut file, Some(GuestAddress(BIOS_AREA.end))) {
        Ok(loaded) => {
            match (loaded.pvh_boot_cap, loaded.kernel_load.0, elf_end(&file.0, &header)) {
                (PvhBootCapability::PvhEntryPresent(entry), _, end) => {
                    return Ok(Some((Entry::Pvh(entry.0), end)));
                }
                (_, entry, end) if entry < end => {
                    return Ok(Some((Entry::Linux(entry, None), end)));
                }
                _ => "its entry point lies beyond its segments",
            }
        }
        // Either the file or the memory ran out, and the position tells which.
        Err(loader::Error::Elf(ReadKernelImage)) => match file.stream_position() {
            Ok(position) if position < len => return Err(Error::DoesNotFit("kernel")),
            _ => "it is cut short",
        },
        Err(other) => &other.to_string(),
    };
    Err(kernel.invalid(why).into())
}

/// The loader's own figure leaves out the segments that have no bytes in the file.
fn elf_end(file: &File, header: &Elf64_Ehdr) -> u64 {
    let offsets = (header.e_phoff..).step_by(size_of::<Elf64_Phdr>()).take(header.e_phnum.into());
    let segments = offsets.filter_map(|offset| read_at::<Elf64_Phdr>(file, offset));
    let loaded = segments.filter(|it| it.p_type == PT_LOAD && it.p_memsz > 0);
    loaded.map(|it| it.p_paddr.saturating_add(it.p_memsz)).max().unwrap_or(0)
}

fn read_at<T: ByteValued + Default>(file: &File, offset: u64) -> Option<T> {
    let mut value = T::default();
    file.read_exact_at(value.as_mut_slice(), offset).ok().map(|()| value)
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
    let image @ BzImage { header, setup_size, is_monitor, .. } = BzImage::parse(&file)
        .map_err(|why| kernel.invalid(format_args!("it is not an ELF file, and {why}")))?;
    if is_monitor {
        return Err(kernel.invalid("the monitor boots only with `sev-config`").into());
    }
    memory.write_slice(&file[setup_size as usize..], GuestAddress(start))?;

    let end = image.unpacked_end(start).max(start + len);
    let free = end..low_ram_end.min(u64::from(header.initrd_addr_max) + 1);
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
