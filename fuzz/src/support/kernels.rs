//! Small kernels of each format.

use hushfire_protocol::layout::MONITOR_LOAD_ADDRESS;
use linux_loader::elf::{ELFMAG, EM_X86_64, ET_EXEC, Elf64_Ehdr, Elf64_Phdr, PF_X, PT_LOAD};
use vm_memory::ByteValued;

pub use self::bzimage::{linux, monitor};

#[path = "../../../src/sev/tests/sev/kernel.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod bzimage;

/// An ELF file with two segments, which have the same code.
pub fn vmlinux() -> Vec<u8> {
    let (header_size, segment_size) = (size_of::<Elf64_Ehdr>(), size_of::<Elf64_Phdr>());
    let mut header = Elf64_Ehdr {
        e_type: ET_EXEC,
        e_machine: EM_X86_64,
        e_version: 1,
        e_entry: MONITOR_LOAD_ADDRESS,
        e_phoff: header_size as u64,
        e_ehsize: header_size as u16,
        e_phentsize: segment_size as u16,
        e_phnum: 2,
        ..Default::default()
    };
    // 64 bits, little-endian, version 1.
    header.e_ident[..7].copy_from_slice(&[&ELFMAG[..4], &[2, 1, 1]].concat());
    let [first, second] = [0, 1 << 20].map(|offset| Elf64_Phdr {
        p_type: PT_LOAD,
        p_flags: PF_X,
        p_offset: (header_size + 2 * segment_size) as u64,
        p_paddr: MONITOR_LOAD_ADDRESS + offset,
        p_filesz: bzimage::PVALIDATE.len() as u64,
        p_memsz: 4096,
        ..Default::default()
    });
    [header.as_slice(), first.as_slice(), second.as_slice(), &bzimage::PVALIDATE].concat()
}
