//! The library OS's binary.
#![no_std]
#![no_main]

use hushfire_freestanding as _;

core::arch::global_asm!(
    ".pushsection .text.first, \"ax\"",
    ".globl _start",
    "_start: ud2",
    ".popsection"
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
