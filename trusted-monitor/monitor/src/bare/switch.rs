//! Into a trustlet and back.
//!
//! The monitor swaps the registers itself, in ring 3; the nucleus changes only CR3, RAX and the
//! frame. Every register is overwritten on the way in, so none carries a secret of the monitor's or
//! of an earlier call.

use core::arch::naked_asm;
use core::mem::offset_of;

use hushfire_monitor::trustlet::Registers;
use hushfire_nucleus::{Exchange, Frame, NO_FAULT, call};
use hushfire_protocol::layout::XCR0;

/// Runs on the page tables at `root` until a trap, and returns the address of a page fault.
///
/// # Safety
/// The tables must map the nucleus, and let ring 3 write only to memory that no reference points at.
/// `exchange` must be this vCPU's, and the one that they map.
pub unsafe fn run(exchange: *mut Exchange, root: u64, registers: &mut Registers) -> Option<u64> {
    // SAFETY: the nucleus touches the exchange only inside `enter`. It can return to the frame,
    // because RIP is an entry point, was checked as it was imported, or came from the processor,
    // plus a few bytes within user space.
    unsafe {
        (*exchange).to_trustlet = Frame::new(registers.rip, registers.safe_rflags(), registers.rsp);
        (*exchange).trustlet_rax = registers.rax;
        (*exchange).trustlet_root = root;
        enter(registers, exchange);
        let Exchange { trapped, trapped_rax, fault_address, .. } = *exchange;
        Frame { rip: registers.rip, rflags: registers.rflags, rsp: registers.rsp, .. } = trapped;
        registers.rax = trapped_rax;
        (fault_address != NO_FAULT).then_some(fault_address)
    }
}

/// Loads all other registers, enters the trustlet, and saves them when the nucleus comes back.
#[unsafe(naked)]
unsafe extern "sysv64" fn enter(registers: &mut Registers, exchange: *mut Exchange) {
    naked_asm!(
        ".macro each_register move",
        r"\move rbx, {rbx}",
        r"\move rcx, {rcx}",
        r"\move rdx, {rdx}",
        r"\move rsi, {rsi}",
        r"\move rdi, {rdi}",
        r"\move rbp, {rbp}",
        ".irp number, 8, 9, 10, 11, 12, 13, 14, 15",
        r"\move r\number, {r8}+8*(\number-8)",
        ".endr",
        ".endm",
        ".macro load register, offset",
        r"mov \register, [rax + \offset]",
        ".endm",
        ".macro save register, offset",
        r"mov [rax + \offset], \register",
        ".endm",

        ".irp register, rbx, rbp, r12, r13, r14, r15",
        r"push \register",
        ".endr",
        "push rdi",
        "stmxcsr [rsp - 8]",
        "lea rax, [rip + 2f]",
        "mov [rsi + {return_rip}], rax",
        "mov [rsi + {return_rsp}], rsp",

        "xor edx, edx",
        ".irp segment, ds, es, fs, gs",
        r"mov \segment, edx",
        ".endr",
        "mov rax, [rdi + {fs_base}]",
        "wrfsbase rax",
        "mov rax, [rdi + {gs_base}]",
        "wrgsbase rax",
        "mov eax, {xcr0}",
        "xrstor64 [rdi]",
        "mov rax, rdi",
        "each_register load",
        ".long {enter}",

        "2: mov rax, [rsp]",
        "each_register save",
        "mov rdi, rax",
        "rdfsbase rax",
        "mov [rdi + {fs_base}], rax",
        "rdgsbase rax",
        "mov [rdi + {gs_base}], rax",
        "mov eax, {xcr0}",
        "xor edx, edx",
        "xsave64 [rdi]",

        // The trustlet's choice of rounding and of exceptions must not reach the monitor's code.
        "vzeroupper",
        "ldmxcsr [rsp - 8]",
        ".irp register, rdi, r15, r14, r13, r12, rbp, rbx",
        r"pop \register",
        ".endr",
        "ret",
        rbx = const offset_of!(Registers, rbx),
        rcx = const offset_of!(Registers, rcx),
        rdx = const offset_of!(Registers, rdx),
        rsi = const offset_of!(Registers, rsi),
        rdi = const offset_of!(Registers, rdi),
        rbp = const offset_of!(Registers, rbp),
        r8 = const offset_of!(Registers, r8_to_r15),
        fs_base = const offset_of!(Registers, fs_base),
        gs_base = const offset_of!(Registers, gs_base),
        return_rip = const offset_of!(Exchange, to_monitor.rip),
        return_rsp = const offset_of!(Exchange, to_monitor.rsp),
        xcr0 = const XCR0,
        enter = const call::ENTER,
    )
}
