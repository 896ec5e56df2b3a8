//! The verifier's privileged part: it starts ring 3, and serves three gates for it.
//!
//! Each gate is a `ud2` at a known address. Only #UD has an IDT entry, so any other vector ends in
//! a shutdown; and a #UD that the host injects is harmless, because at a gate it does what the next
//! instruction would have done, and anywhere else it ends the VM.

use core::arch::global_asm;

use hushfire_protocol::layout::{self, segment};
use hushfire_protocol::stop::Stop;
use hushfire_protocol::{PAGE_SIZE, descriptors, terminate, validate_loop};

/// The top of ring 0's stack, which holds one frame.
const STACK: u64 = layout::SCRATCH + 48;

unsafe extern "sysv64" {
    /// Loads `root` into CR3, then validates the pages from `start` up to `end`, if there are any.
    pub fn validate(end: u64, start: u64, root: u64);
    /// Starts the payload.
    pub fn succeed(entry: u64, zero_page: u64) -> !;
    /// Ends the VM with a termination request.
    pub safe fn fail(request: u64) -> !;
}

global_asm!(
    r#"
    .pushsection .text.first, "ax"
    .globl _start, validate, succeed, fail
_start:
    test edx, edx
    jz first
    jmp wait
    .org {start_words}
start_words:
    .quad 0, 0
    // The host can run this vCPU at any time, so it goes by private memory, and by no interrupt.
wait:
    mov rax, [rip + start_words]
    test rax, rax
    jnz 2f
    hlt
    jmp wait
2:  mov cr3, rax
    jmp [rip + start_words + 8]

first:
    // Until its stack is validated, a trap finds none and shuts the VM down.
    xor esp, esp
    mov esi, {scratch}
validate_pages:
    "#,
    validate_loop!(),
    r#"
    test eax, eax
    jnz invalid
    test esp, esp
    jnz resume

    lgdt [rip + gdt_pointer]
    mov al, {task}
    ltr ax
    mov esp, {stack}
    push {user_data}
    push {user_stack}
    push 2
    push {user_code}
    lea eax, [rip + ring3]
    push rax
    lidt [rip + idt_pointer]
resume:
    iretq

trap:
    // With an error code, or from ring 0, RSP is lower.
    cmp esp, {stack} - 40
    jne unexpected
    mov rax, [rsp]
    sub rax, offset succeed
    jz start_payload
    cmp rax, 2
    je terminate
    cmp rax, 4
    jne unexpected
    add dword ptr [rsp], 2
    mov cr3, rdx
    cmp rsi, rdi
    jb validate_pages
    iretq

start_payload:
    // The simulator knows the hand-over by these two instructions.
    lidt [rip + gdt]
    jmp rdi

invalid:
    mov edi, {stop_validation}
    jmp terminate
unexpected:
    mov edi, {stop_trap}
terminate:
    "#,
    terminate!(),
    r#"
park:
    hlt
    jmp park

ring3:
    push r11
    push r10
    push r9
    push r8
    mov rsi, rsp
    call {verify}
succeed:
    ud2
fail:
    ud2
validate:
    ud2
    ret

gdt_pointer:
    .word {task} + 15
    .quad gdt
idt_pointer:
    .word 7 * 16 - 1
    .quad idt
    // The TSS overlaps the IDT's empty entries. Only its ring 0 stack pointer is ever read.
    .balign 8
idt:
    .long 0
tss:
    .long 0, {stack}
    .zero 6 * 16 - 12
    .word ({verifier} & 0xffff) + (trap - _start), {kernel_code}, 0x8e00, {verifier} >> 16
    .quad 0
gdt:
    "#,
    descriptors!(),
    r#"
    .word 0x67, ({verifier} & 0xffff) + (tss - _start)
    .byte {verifier} >> 16, 0x89, 0, 0
    .quad 0
    .popsection
    "#,
    verifier = const layout::VERIFIER,
    start_words = const layout::START_WORDS - layout::VERIFIER,
    scratch = const layout::SCRATCH,
    stack = const STACK,
    user_stack = const layout::SCRATCH + PAGE_SIZE as u64,
    kernel_code = const segment::KERNEL_CODE,
    user_code = const segment::USER_CODE,
    user_data = const segment::USER_DATA,
    task = const segment::TASK,
    stop_trap = const Stop::Trap.request(),
    stop_validation = const Stop::Validation.request(),
    verify = sym crate::verify,
);
