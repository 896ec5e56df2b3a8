//! Kernels whose first instructions only say that they have been reached.
//!
//! The rest is unchanged, so all that comes before takes as long as ever, on SEV-SNP hardware too.

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::LittleEndian;

/// What the VMM says of [`TERMINATE`].
pub const LAST_WORDS: &str = "reason 119 of set 14";
/// What [`ANNOUNCE`] writes to the console.
pub const ANNOUNCEMENT: &str = "^^^";

const TERMINATE: [u8; 18] = [
    0xB9, 0x30, 0x01, 0x01, 0xC0, // mov ecx, the GHCB's MSR
    0xB8, 0x00, 0xE1, 0x77, 0x00, // mov eax, a termination request: set 14, reason 0x77
    0x31, 0xD2, // xor edx, edx
    0x0F, 0x30, // wrmsr
    0xF3, 0x0F, 0x01, 0xD9, // vmgexit
];
const ANNOUNCE: [u8; 15] = [
    0x66, 0xBA, 0xF8, 0x03, // mov dx, 0x3F8
    0xB0, b'^', 0xEE, 0xEE, 0xEE, // mov al, '^'; out dx, al, three times
    0xB0, b'\n', 0xEE, // the same, with a line feed
    0xF4, // hlt
    0xEB, 0xFD, // jmp to the hlt
];

/// A bzImage or a `vmlinux` that ends a confidential VM at its 64-bit entry point.
pub fn terminating(kernel: Vec<u8>) -> Result<Vec<u8>> {
    const SETUP_SECTORS: usize = 0x1f1;
    let offset = match ElfBytes::<LittleEndian>::minimal_parse(&kernel) {
        Ok(elf) => elf.segments().into_iter().flatten().find_map(|segment| {
            let within = elf.ehdr.e_entry.checked_sub(segment.p_paddr)?;
            (within < segment.p_filesz).then_some((segment.p_offset + within) as usize)
        }),
        Err(_) => kernel.get(SETUP_SECTORS).map(|&sectors| (usize::from(sectors) + 2) * 512),
    };
    overwrite(kernel, offset, &TERMINATE)
}

/// A bzImage that writes to the console at its EFI entry point, whose address is its offset too.
pub fn announcing(kernel: Vec<u8>) -> Result<Vec<u8>> {
    const PE_HEADER: usize = 0x3c;
    const ENTRY_POINT: usize = 40;
    let word = |at: usize| Some(u32::from_le_bytes(*kernel.get(at..)?.first_chunk()?) as usize);
    let offset = word(PE_HEADER).and_then(|header| word(header + ENTRY_POINT));
    overwrite(kernel, offset, &ANNOUNCE)
}

fn overwrite(mut kernel: Vec<u8>, offset: Option<usize>, code: &[u8]) -> Result<Vec<u8>> {
    let place = offset.and_then(|offset| kernel.get_mut(offset..offset + code.len()));
    place.context("the kernel has no entry point")?.copy_from_slice(code);
    Ok(kernel)
}
