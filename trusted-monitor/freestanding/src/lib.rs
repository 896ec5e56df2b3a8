//! What compiled Rust expects of a C library and of the processor.
//!
//! Guest code is built for the ordinary Linux target, whose `core` leaves these functions to libc.
//! Each has a section of its own, so that an image holds only those it calls.
#![no_std]
// In a test harness, these would clash with the real ones.
#![cfg(not(test))]

use core::arch::global_asm;

use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::layout;

macro_rules! function {
    ($($name:literal),+ => $($line:literal),+ $(,)?) => {
        global_asm!(
            concat!(".pushsection .text", $(".", $name,)+ ", \"ax\""),
            $(concat!(".globl ", $name, "\n", $name, ":"),)+
            $($line,)+
            ".popsection",
        );
    };
}

function!("memcpy" => "mov rax, rdi", "mov rcx, rdx", "rep movsb", "ret");

function!("memset" =>
    "mov r8, rdi", "mov eax, esi", "mov rcx, rdx", "rep stosb", "mov rax, r8", "ret");

// Copies backwards, a word at a time, only if the destination starts inside the source.
function!("memmove" =>
    "mov rax, rdi",
    "sub rax, rsi",
    "cmp rax, rdx",
    "jae memcpy",
    "mov rax, rdi",
    "2: cmp rdx, 8",
    "jb 3f",
    "sub rdx, 8",
    "mov rcx, [rsi + rdx]",
    "mov [rdi + rdx], rcx",
    "jmp 2b",
    "3: sub rdx, 1",
    "jb 4f",
    "mov cl, [rsi + rdx]",
    "mov [rdi + rdx], cl",
    "jmp 3b",
    "4: ret",
);

function!("memcmp", "bcmp" =>
    "xor eax, eax",
    "xor ecx, ecx",
    "2: cmp rcx, rdx",
    "je 3f",
    "movzx eax, byte ptr [rdi + rcx]",
    "movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx",
    "sub eax, r8d",
    "jz 2b",
    "3: ret",
);

function!("strlen" =>
    "or rax, -1", "2: inc rax", "cmp byte ptr [rdi + rax], 0", "jne 2b", "ret");

// The precompiled `alloc` refers to these, but a panic never unwinds.
function!("rust_eh_personality", "_Unwind_Resume" => "ud2");

/// Whether the CPUID page lists the SHA extensions. The stand-in `cpufeatures` crate links to this.
///
/// It is for the verifier and the monitor. Elsewhere the page is not mapped, and this faults.
#[unsafe(no_mangle)]
pub fn cpuid_page_has_sha() -> bool {
    // SAFETY: the page is private and never written, and any bytes are a `CpuidPage`.
    unsafe { &*(layout::CPUID as *const CpuidPage) }.has_sha()
}
