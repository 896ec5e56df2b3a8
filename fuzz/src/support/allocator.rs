//! A heap that refuses large requests. Code that lets an input choose a size has to survive that.

use std::alloc::{GlobalAlloc, Layout, System};

const MAX_SIZE: usize = 16 << 20;

#[global_allocator]
static HEAP: Capped = Capped;

struct Capped;

// SAFETY: Every block comes from `System` and returns to it, and null is how an allocator refuses.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_SIZE {
            return std::ptr::null_mut();
        }
        // SAFETY: `System` asks of `layout` what our caller has promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had this block from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
