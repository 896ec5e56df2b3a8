//! Small kernels of each format, and a program.

use hushfire_protocol::layout::MONITOR_LOAD_ADDRESS;
use linux_loader::elf::*;
use vm_memory::ByteValued;

pub use self::bzimage::{linux, monitor};

#[path = "../../../src/sev/tests/sev/kernel.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod bzimage;

/// Where the contents of an ELF file with two segments start.
const CONTENTS: u64 = (size_of::<Elf64_Ehdr>() + 2 * size_of::<Elf64_Phdr>()) as u64;

/// Its two segments have the same code.
pub fn vmlinux() -> Vec<u8> {
    let segments = [0, 1 << 20].map(|offset| Elf64_Phdr {
        p_type: PT_LOAD,
        p_flags: PF_X,
        p_offset: CONTENTS,
        p_paddr: MONITOR_LOAD_ADDRESS + offset,
        p_filesz: bzimage::PVALIDATE.len() as u64,
        p_memsz: 4096,
        ..Default::default()
    });
    elf((ET_EXEC, MONITOR_LOAD_ADDRESS), segments, &bzimage::PVALIDATE)
}

/// A Linux program that can be loaded anywhere.
pub fn program(loader: Option<&str>) -> Vec<u8> {
    let path = [loader.unwrap_or_default().as_bytes(), &[0]].concat();
    let segment = |p_type, p_offset| Elf64_Phdr {
        p_type,
        p_flags: PF_R | PF_W | PF_X,
        p_offset,
        p_filesz: CONTENTS + path.len() as u64 - p_offset,
        p_memsz: 8192,
        ..Default::default()
    };
    let second = segment(loader.map_or(PT_NULL, |_| PT_INTERP), CONTENTS);
    elf((ET_DYN, CONTENTS), [segment(PT_LOAD, 0), second], &path)
}

fn elf((e_type, e_entry): (u16, u64), segments: [Elf64_Phdr; 2], contents: &[u8]) -> Vec<u8> {
    let mut header = Elf64_Ehdr {
        e_type,
        e_machine: EM_X86_64,
        e_version: 1,
        e_entry,
        e_phoff: size_of::<Elf64_Ehdr>() as u64,
        e_ehsize: size_of::<Elf64_Ehdr>() as u16,
        e_phentsize: size_of::<Elf64_Phdr>() as u16,
        e_phnum: 2,
        ..Default::default()
    };
    // 64 bits, little-endian, version 1.
    header.e_ident[..7].copy_from_slice(&[&ELFMAG[..4], &[2, 1, 1]].concat());
    [header.as_slice(), segments[0].as_slice(), segments[1].as_slice(), contents].concat()
}
