//! Passes the processor between the library OS and the program, without leaving ring 3.
//!
//! To the library OS, running the program is a function call that returns at the next `syscall`.
//! The program's stack is never touched, so its red zone is safe. Every register is kept but RCX
//! and R11, which `syscall` itself overwrites.

use core::arch::global_asm;
use core::mem::offset_of;

use hushfire_libos::{Context, Registers, VECTOR_COMPONENTS};

const STACK_SIZE: usize = 256 << 10;

global_asm!(
    // Moves the registers that need no special care, to or from the context at RSP.
    ".macro each_register move",
    r"\move r8, {r8}; \move r9, {r9}; \move r10, {r10}; \move r12, {r12}; \move r13, {r13}",
    r"\move r14, {r14}; \move r15, {r15}; \move rdi, {rdi}; \move rsi, {rsi}; \move rbp, {rbp}",
    r"\move rbx, {rbx}; \move rdx, {rdx}; \move rax, {rax}",
    ".endm",
    r".macro store register, offset; mov [rsp + {registers} + \offset], \register; .endm",
    r".macro load register, offset; mov \register, [rsp + {registers} + \offset]; .endm",

    // `syscall` lands on the binary's first byte, with RIP in RCX and the flags in R11.
    ".pushsection .text.first, \"ax\"",
    ".globl system_call",
    "system_call:",
    "mov [rip + program_rsp], rsp",
    "mov rsp, [rip + running_context]",
    "each_register store",
    "store rcx, {rip}",
    "store r11, {flags}",
    "mov rax, [rip + program_rsp]",
    "store rax, {rsp}",
    "rdfsbase rax",
    "mov [rsp + {fs_base}], rax",
    "mov eax, {components}",
    "xor edx, edx",
    "xsave64 [rsp]",
    "mov rsp, [rip + own_rsp]",
    "cld",
    "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
    "ret",

    ".globl enter_program",
    "enter_program:",
    "push rbx; push rbp; push r12; push r13; push r14; push r15",
    "mov [rip + own_rsp], rsp",
    "mov [rip + running_context], rdi",
    "mov rax, [rdi + {fs_base}]",
    "wrfsbase rax",
    "mov eax, {components}",
    "xor edx, edx",
    "xrstor64 [rdi]",
    "mov r11, [rdi + {registers} + {flags}]",
    "push r11",
    "popfq",
    "mov rsp, rdi",
    "each_register load",
    "load rcx, {rip}",
    "load rsp, {rsp}",
    "jmp rcx",

    ".globl _start",
    "_start:",
    "lea rsp, [rip + stack_top]",
    "call {main}",
    ".popsection",

    // The three words share a page with the top of the stack, so a call dirties one page fewer.
    ".pushsection .bss.stack, \"aw\", @nobits",
    ".balign 4096",
    ".skip {stack_size} - 64",
    "stack_top:",
    "own_rsp: .skip 8",
    "program_rsp: .skip 8",
    "running_context: .skip 8",
    ".popsection",

    main = sym crate::main,
    stack_size = const STACK_SIZE,
    components = const VECTOR_COMPONENTS,
    fs_base = const offset_of!(Context, fs_base),
    registers = const offset_of!(Context, registers),
    r8 = const offset_of!(Registers, r8),
    r9 = const offset_of!(Registers, r9),
    r10 = const offset_of!(Registers, r10),
    r12 = const offset_of!(Registers, r12),
    r13 = const offset_of!(Registers, r13),
    r14 = const offset_of!(Registers, r14),
    r15 = const offset_of!(Registers, r15),
    rdi = const offset_of!(Registers, rdi),
    rsi = const offset_of!(Registers, rsi),
    rbp = const offset_of!(Registers, rbp),
    rbx = const offset_of!(Registers, rbx),
    rdx = const offset_of!(Registers, rdx),
    rax = const offset_of!(Registers, rax),
    rsp = const offset_of!(Registers, rsp),
    rip = const offset_of!(Registers, rip),
    flags = const offset_of!(Registers, flags),
);

const _: () = assert!(offset_of!(Context, vector) == 0);

unsafe extern "C" {
    fn enter_program(context: &mut Context);
}

/// Runs the program from `context`, and leaves there its registers at its next system call.
pub fn run_until_system_call(context: &mut Context) {
    // SAFETY: the assembly restores the stack and the callee-saved registers, and writes only to
    // `context`, which is aligned for XSAVE. It leaves the program's floating-point controls in
    // place, and the library OS does no floating-point arithmetic. A program that overwrites the
    // library OS's memory harms only itself: the monitor trusts neither.
    unsafe { enter_program(context) }
}
