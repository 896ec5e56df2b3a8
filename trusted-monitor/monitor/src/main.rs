//! The monitor's binary.
#![no_std]
#![no_main]

use hushfire_freestanding as _;

#[global_allocator]
static HEAP: Empty = Empty;
struct Empty;
// SAFETY: it never hands out memory.
unsafe impl core::alloc::GlobalAlloc for Empty {
    unsafe fn alloc(&self, _: core::alloc::Layout) -> *mut u8 {
        core::ptr::null_mut()
    }
    unsafe fn dealloc(&self, _: *mut u8, _: core::alloc::Layout) {}
}

core::arch::global_asm!(".pushsection .text.first, \"ax\"", ".globl _start", "_start: ud2", ".popsection");

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
