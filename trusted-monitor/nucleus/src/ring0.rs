//! All of ring 0: three pages (code, IDT, data), mapped at the top of every address space.
//!
//! A trap proves nothing, since the host chooses its vector, whether it has an error code, and that
//! code. So the frame is found from RSP, and what happens next depends only on who was running and
//! on the instruction that they stopped at.

use core::arch::global_asm;
use core::mem::offset_of;

use hushfire_nucleus::{
    EXCHANGE, Exchange, MONITOR, NO_FAULT, ROOT_INDEX, TABLES, VCPU_ROOTS, call,
};
use hushfire_protocol::layout::{self, pte, segment};
use hushfire_protocol::stop::Stop;
use hushfire_protocol::{descriptors, ghcb, rescind_loop, terminate, trustlet, validate_loop};

/// The virtual address of the code page: the start of the last large page.
const HIGH: i64 = -(layout::LARGE_PAGE as i64);
const LSTAR: u32 = 0xc000_0082;
const CR4_SMEP: u64 = 1 << 20;

/// The virtual address of a field of the exchange.
macro_rules! exchange {
    ($field:ident) => {
        HIGH + (EXCHANGE - layout::MONITOR_LOAD_ADDRESS) as i64
            + offset_of!(Exchange, $field) as i64
    };
}

global_asm!(
    r#"
    .pushsection .text.first, "ax"
    .macro gate handler, count
    .rept \count
    .word \handler - code, {kernel_code}, 0x8e00, ({high} >> 16) & 0xffff
    .long {high} >> 32, 0
    .endr
    .endm

code:
    // #UD: a call from the monitor, or perhaps `syscall` in a trustlet.
undefined:
    cmp rsp, {trapped}
    jne other
    mov [{trapped_rax}], rax
    mov rax, [rsp]
    cmp qword ptr [{in_trustlet}], 0
    je called
    // A byte at a time, because a one-byte instruction may be the last of its page.
    cmp byte ptr [rax], 0x0f
    jne leave
    cmp byte ptr [rax + 1], 0x05
    jne leave
    lea rcx, [rax + 2]
    mov r11, [rsp + 16]
    movabs rax, {libos}
    mov [rsp], rax
    mov rax, [{trapped_rax}]
    iretq

    // Every other vector.
other:
    cmp rsp, {error_code}
    jb unexpected
    cmp qword ptr [{in_trustlet}], 0
    je unexpected
    mov [{trapped_rax}], rax
leave:
    mov rax, cr2
    mov [{fault_address}], rax
    mov rax, [{monitor_root}]
    mov cr3, rax
    mov qword ptr [{in_trustlet}], 0
    mov rsp, {to_monitor}
    iretq

called:
    cmp dword ptr [rax], {enter}
    jne 2f
    movabs rax, {no_fault}
    mov cr2, rax
    mov [{in_trustlet}], rax
    mov rax, [{trustlet_root}]
    mov cr3, rax
    mov rax, [{trustlet_rax}]
    mov rsp, {to_trustlet}
    iretq
2:  add qword ptr [rsp], 4
    cmp dword ptr [rax], {exit}
    jne 2f
    rep vmmcall
    iretq
2:  cmp dword ptr [rax], {switch}
    jne 2f
    mov rax, [{monitor_root}]
    mov cr3, rax
    iretq
2:  cmp dword ptr [rax], {stop}
    je terminate
    cmp dword ptr [rax], {rescind}
    jne 2f
    "#,
    rescind_loop!(),
    r#"
    jmp 3f
2:  cmp dword ptr [rax], {validate}
    jne unexpected
    "#,
    validate_loop!(),
    r#"
3:  mov edi, {stop_validation}
    test eax, eax
    jnz terminate
    iretq

unexpected:
    mov edi, {stop_trap}
terminate:
    "#,
    terminate!(),
    r#"
    jmp terminate

    // The 64-bit entry point of a bzImage. The IDT is still empty, so any trap shuts the VM down.
    .org 0x200
    .globl _start
_start:
    // Give the tables their C-bit, and hang them in the verifier's identity map.
    mov rbx, [{boot_table}]
    shr rbx, 32
    or [{tables} + 0xffc], ebx
    or [{tables} + 0x1ffc], ebx
    or [{tables} + 0x2004], ebx
    or [{tables} + 0x200c], ebx
    or [{tables} + 0x2014], ebx
    mov dword ptr [{root_entry}], {tables} | {table}
    mov [{root_entry} + 4], ebx

    mov dword ptr [{exchange}], offset {unpack}
    mov rbx, cr3
    mov dword ptr [{start_words} + 8], offset join
    mov [{start_words}], rbx
    xor esi, esi
    jmp set_up

    // Any other vCPU, with its measured index in EDX.
join:
    mov esi, edx
    cmp esi, {max_vcpus}
    jae 2f
    mov rbx, [{vcpu_roots} + rsi * 8]
    test rbx, rbx
    jnz set_up
2:  hlt
    jmp join

    // Register the GHCB, then leave its address in the MSR for good. That is inert when a trustlet
    // executes VMGEXIT, because the monitor leaves no field of the GHCB marked valid.
set_up:
    imul ebp, esi, {vcpu_stride}
    add ebp, {ghcb}
    mov ecx, {ghcb_msr}
    lea eax, [rbp + {register}]
    xor edx, edx
    wrmsr
    rep vmmcall
    rdmsr
    xor eax, ebp
    xor eax, {registered}
    or eax, edx
    mov edi, {stop_ghcb}
    jnz terminate
    mov eax, ebp
    wrmsr

    // Software KVM jumps to LSTAR itself, in ring 3, where hardware raises #UD.
    mov ecx, {lstar}
    mov edx, {libos} >> 32
    xor eax, eax
    wrmsr
    mov rax, {high} + {start_high}
    jmp rax

    .org {start_high}
    mov cr3, rbx
    mov rax, {cr4}
    mov cr4, rax
    lgdt [rip + gdt_pointer]
    // A copy of the first vCPU's descriptor is marked as busy.
    mov byte ptr [rip + gdt + {task} + 5], 0x89
    mov ax, {task}
    ltr ax
    mov rsp, {to_monitor}
    mov edi, esi
    lidt [rip + idt_pointer]
    iretq

gdt_pointer:
    .word gdt_end - gdt - 1
    .quad {high} + (gdt - code)
idt_pointer:
    .word 4095
    .quad {high} + (idt - code)

    .org 0x1000
idt:
    gate other, 6
    gate undefined, 1
    gate other, 249

    // The exchange, whose first frame starts the unpacker with interrupts off.
    .quad 0, {user_code}, 2, {monitor} - 8, {user_data}
    .org 0x2000 + {exchange_size}
gdt:
    "#,
    descriptors!(),
    r#"
    .word 0x67, tss - code
    .byte ({high} >> 16) & 0xff, 0x89, 0, 0xff
    .long {high} >> 32, 0
gdt_end:
    // No interrupt stacks, and an I/O bitmap that lies past the limit.
tss:
    .long 0
    .quad {trapped_rax}
    .zero 0x66 - 12
    .word 0xffff

    // A PDPT, a directory and a table, none of which lets ring 3 through.
    .org 0x3ff8
    .quad ({tables} + 0x1000) | {table}
    .org 0x4ff8
    .quad ({tables} + 0x2000) | {table}
    .quad {load} | {page}
    .quad ({load} + 0x1000) | {page} | {no_execute}
    .quad ({load} + 0x2000) | {page} | {no_execute} | {writable}
    .org 0x6000
    .popsection
    "#,
    high = const HIGH,
    start_high = const 0x340,
    exchange = const EXCHANGE,
    start_words = const layout::START_WORDS,
    vcpu_roots = const VCPU_ROOTS,
    max_vcpus = const layout::MAX_VCPUS,
    vcpu_stride = const layout::VCPU_STRIDE,
    load = const layout::MONITOR_LOAD_ADDRESS,
    tables = const TABLES,
    boot_table = const layout::BOOT_TABLE,
    root_entry = const layout::IDENTITY_TABLES + ROOT_INDEX as u64 * 8,
    table = const pte::TABLE & !pte::USER,
    page = const pte::PRESENT | pte::ACCESSED | pte::DIRTY,
    writable = const pte::WRITABLE,
    no_execute = const pte::NO_EXECUTE,
    cr4 = const layout::CR4 | CR4_SMEP,
    kernel_code = const segment::KERNEL_CODE,
    user_code = const segment::USER_CODE,
    user_data = const segment::USER_DATA,
    task = const segment::TASK,
    lstar = const LSTAR,
    libos = const trustlet::LIBOS,
    monitor = const MONITOR,
    unpack = sym crate::unpack,
    ghcb = const layout::GHCB,
    ghcb_msr = const ghcb::msr::INDEX,
    register = const ghcb::msr::REGISTER,
    registered = const ghcb::msr::REGISTERED,
    stop_trap = const Stop::Trap.request(),
    stop_ghcb = const Stop::Ghcb.request(),
    stop_validation = const Stop::Validation.request(),
    enter = const call::ENTER,
    exit = const call::EXIT,
    validate = const call::VALIDATE,
    rescind = const call::RESCIND,
    switch = const call::SWITCH,
    stop = const call::STOP,
    no_fault = const NO_FAULT,
    exchange_size = const size_of::<Exchange>(),
    to_monitor = const exchange!(to_monitor),
    to_trustlet = const exchange!(to_trustlet),
    error_code = const exchange!(error_code),
    trapped = const exchange!(trapped),
    trapped_rax = const exchange!(trapped_rax),
    fault_address = const exchange!(fault_address),
    trustlet_rax = const exchange!(trustlet_rax),
    trustlet_root = const exchange!(trustlet_root),
    monitor_root = const exchange!(monitor_root),
    in_trustlet = const exchange!(in_trustlet),
);
