//! A vDSO: the ELF image in which the C library looks for the clocks.
//!
//! CPython reads a clock whenever it takes a lock, and `syscall` is a trap in a trustlet. Each
//! function here sets the registers as that instruction would and jumps to where it lands, so the
//! call is answered as any other, at a hundredth of the cost.

use core::arch::global_asm;

use elf::abi::*;
use syscalls::Sysno;

global_asm!(
    ".pushsection .text.vdso, \"ax\"",
    ".balign 16",
    ".globl vdso",
    "vdso:",
    // The file header: 64 bits, little-endian, two program headers and no sections.
    r#".ascii "\177ELF\2\1\1"; .skip 9"#,
    ".short {shared_object}, {x86_64}; .long 1",
    ".quad 0, .Lsegments - vdso, 0; .long 0",
    ".short .Lsegments - vdso, 56, 2, 0, 0, 0",

    r".macro segment kind, start, end",
    r".long \kind, {read_and_execute}",
    r".quad \start - vdso, \start - vdso, \start - vdso, \end - \start, \end - \start, 8",
    ".endm",
    ".Lsegments:",
    "segment {load}, vdso, .Lend",
    "segment {dynamic}, .Ldynamic, .Lsymbols",

    ".Ldynamic:",
    ".quad {hash}, .Lhash - vdso, {symbols}, .Lsymbols - vdso, {strings}, .Lstrings - vdso",
    ".quad {definitions}, .Lversion - vdso, {versions}, .Lversions - vdso, 0, 0",

    // The code and name of each function lie after the tables, in subsections of their own.
    r".macro function name, number",
    r".long .Lname_\name - .Lstrings; .byte {global_function}, 0; .short 1",
    r".quad .Lcode_\name - vdso, 0",
    ".subsection 2",
    r#".Lname_\name: .asciz "__vdso_\name""#,
    ".subsection 3",
    r".Lcode_\name: mov eax, \number; jmp .Lenter",
    ".subsection 0",
    ".endm",
    ".subsection 2",
    ".Lstrings: .byte 0",
    r#".Lversion_name: .asciz "LINUX_2.6""#,
    ".subsection 0",
    ".Lsymbols: .skip 24",
    "function clock_gettime, {clock_gettime}",
    "function gettimeofday, {gettimeofday}",
    "function time, {time}",

    // One bucket, whose chain runs through the four symbols.
    ".Lhash: .long 1, 4, 1, 0, 2, 3, 0",
    // Linux's one version, with its ELF hash, is number 2. Go's runtime crashes if there is none.
    ".Lversion: .short 1, 0, 2, 1; .long 0x3ae75f6, 20, 0, .Lversion_name - .Lstrings, 0",
    ".Lversions: .short 0, 2, 2, 2",

    ".subsection 3",
    ".Lenter:",
    "lea rcx, [rip + .Lreturn]",
    "pushfq",
    "pop r11",
    "jmp system_call",
    ".Lreturn: ret",
    ".Lend:",
    ".popsection",

    shared_object = const ET_DYN,
    x86_64 = const EM_X86_64,
    read_and_execute = const PF_R | PF_X,
    load = const PT_LOAD,
    dynamic = const PT_DYNAMIC,
    hash = const DT_HASH,
    symbols = const DT_SYMTAB,
    strings = const DT_STRTAB,
    definitions = const DT_VERDEF,
    versions = const DT_VERSYM,
    global_function = const STB_GLOBAL << 4 | STT_FUNC,
    clock_gettime = const Sysno::clock_gettime.id(),
    gettimeofday = const Sysno::gettimeofday.id(),
    time = const Sysno::time.id(),
);

/// Where the image is.
pub fn address() -> u64 {
    unsafe extern "C" {
        static vdso: u8;
    }
    &raw const vdso as u64
}
