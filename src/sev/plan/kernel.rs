//! Where the bytes of a kernel's file go, whether it is a bzImage or a `vmlinux`.

use std::ops::Range;

use elf::ElfBytes;
use elf::abi::{EM_X86_64, PF_X, PT_LOAD};
use elf::endian::LittleEndian;
use hushfire_protocol::layout::HOLE;
use linux_loader::loader::bootparam::setup_header;

use super::{BzImage, PlanError, boot_data};
use crate::instructions::PVALIDATE;

/// Leaves room in the manifest for the other parts. Linux has four.
const MAX_SEGMENTS: usize = 8;

pub struct Kernel<'a> {
    pub format: Format,
    pub header: setup_header,
    /// Each piece of the file with its address, in ascending order.
    pub pieces: Vec<(u64, &'a [u8])>,
    pub entry: u64,
    /// The memory that it occupies or works in.
    pub extent: Range<u64>,
    /// Its instructions, apart from those that are compressed.
    pub code: Vec<Range<u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Monitor,
    BzImage,
    Elf,
}

impl<'a> Kernel<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, PlanError> {
        let is_elf = file.starts_with(&elf::abi::ELFMAGIC);
        let kernel = if is_elf { Self::from_elf(file) } else { Self::from_bz_image(file) }?;
        let Range { start, end } = kernel.extent;
        if start < boot_data::end(kernel.format) || end > HOLE.start {
            return Err(PlanError::LoadAddress(start));
        }
        // Its first CPUID would raise a #VC that it cannot handle, and tell nobody why.
        if kernel.format != Format::Monitor && !kernel.can_validate_memory() {
            return Err(PlanError::NoSnpSupport);
        }
        Ok(kernel)
    }

    /// The whole file is one piece, so that its hash is the one that `sha256sum` prints.
    fn from_bz_image(file: &'a [u8]) -> Result<Self, PlanError> {
        let image = BzImage::parse(file)?;
        let BzImage { mut header, setup_size, ref compressed, is_monitor } = image;
        let load = header.pref_address;
        if !(boot_data::ACPI_TABLES + setup_size..HOLE.start).contains(&load) {
            return Err(PlanError::LoadAddress(load));
        }
        if header.relocatable_kernel != 0 {
            header.code32_start = load as u32;
        }
        let start = load - setup_size;
        let file_end = start + file.len() as u64;
        Ok(Self {
            format: if is_monitor { Format::Monitor } else { Format::BzImage },
            header,
            pieces: vec![(start, file)],
            entry: load + BzImage::ENTRY_OFFSET,
            extent: start..file_end.max(image.unpacked_end(load)),
            code: vec![load..load + compressed.start, load + compressed.end..file_end],
        })
    }

    /// Linux clears its own BSS, so a segment's tail beyond the file is only kept free.
    fn from_elf(file: &'a [u8]) -> Result<Self, PlanError> {
        let refuse = |why: &str| PlanError::BadElf(why.to_owned());
        let malformed = |why: elf::ParseError| PlanError::BadElf(why.to_string());
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file).map_err(malformed)?;
        if elf.ehdr.e_machine != EM_X86_64 {
            return Err(refuse("it is not for x86-64"));
        }
        let segments = elf.segments().into_iter().flatten().filter(|it| it.p_type == PT_LOAD);
        let (mut pieces, mut code, mut end) = (Vec::new(), Vec::new(), 0);
        for segment in segments {
            let start = segment.p_paddr;
            if start < end || pieces.len() == MAX_SEGMENTS {
                return Err(refuse("its segments overlap, are out of order, or are too many"));
            }
            let bytes = elf.segment_data(&segment).map_err(|_| refuse("it is cut short"))?;
            end = start.saturating_add(segment.p_memsz.max(segment.p_filesz));
            if !bytes.is_empty() {
                pieces.push((start, bytes));
            }
            if segment.p_flags & PF_X != 0 {
                code.push(start..start.saturating_add(segment.p_filesz));
            }
        }
        let entry = elf.ehdr.e_entry;
        if !code.iter().any(|code| code.contains(&entry)) {
            return Err(refuse("its entry point is not the physical address of any of its code"));
        }
        let (header, extent) = (boot_data::header_for_elf(), pieces[0].0..end);
        Ok(Self { format: Format::Elf, header, pieces, entry, extent, code })
    }

    fn can_validate_memory(&self) -> bool {
        let bytes = |code: &Range<u64>| {
            let (start, bytes) = self.pieces.iter().rfind(|piece| piece.0 <= code.start)?;
            bytes.get((code.start - start) as usize..(code.end - start) as usize)
        };
        let mut code = self.code.iter().filter_map(bytes);
        code.any(|code| memchr::memmem::find(code, &PVALIDATE).is_some())
    }
}
