//! The heap: all of the VM's free RAM, validated as it is first needed.
//!
//! Rust has no way to survive the failure of a small allocation, so a reserve is kept for those.
//! Pages and large buffers, which their users are ready to be refused, may not touch it.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use hushfire_monitor::memory::{Frontier, OutOfMemory};
use spin::Mutex;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;
use talc::source::Source;

use super::nucleus;
use super::slabs::{self, Slabs};

const RESERVE: usize = 8 << 20;
/// How much the reserve grows by for each further vCPU, since all may draw on it at once.
const RESERVE_PER_VCPU: usize = 4 << 20;
/// Allocations from this size up are refused before they reach the reserve.
const LARGE: usize = 1 << 20;
/// An upper bound on what the allocator adds to an allocation.
const OVERHEAD: usize = 32;
/// The least free RAM that the monitor starts with.
pub const MINIMUM: u64 = 2 * RESERVE as u64;

/// Gives the allocator more RAM.
#[derive(Debug)]
struct Ram {
    frontier: Frontier,
    /// The end of the last piece, as the frontier and as the allocator know it.
    last_end: Option<(u64, NonNull<u8>)>,
}

// SAFETY: `acquire` allocates nothing, and returns `Ok` only after adding memory.
unsafe impl Source for Ram {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let pages = talc.source.frontier.advance(layout.size() as u64).ok_or(())?;
        let (start, end) = (pages.start as *mut u8, pages.end as *mut u8);
        let len = (pages.end - pages.start) as usize;
        // SAFETY: the frontier gives each page once, and the identity map covers them all.
        let heap_end = unsafe {
            nucleus::validate(pages.clone());
            // The host can bring back a page that held keys.
            start.write_bytes(0, len);
            match talc.source.last_end {
                Some((last, heap_end)) if last == pages.start => talc.extend(heap_end, end),
                _ => talc.claim(start, len).ok_or(())?,
            }
        };
        talc.source.last_end = Some((pages.end, heap_end));
        Ok(())
    }
}

struct Heap {
    talc: Talc<Ram, DefaultBinning>,
    /// Pages, and page tables. Apart, because shadow paging maps nothing near a table as large.
    slabs: [Slabs; 2],
    /// How many bytes are not allocated, at the least.
    free: usize,
    reserve: usize,
}

impl Heap {
    fn slabs_for(&mut self, layout: Layout) -> Option<&mut Slabs> {
        self.slabs.iter_mut().find(|slabs| slabs.item() == layout)
    }

    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let Some(slabs) = self.slabs_for(layout) else {
            return self.take(layout, if layout.size() < LARGE { 0 } else { self.reserve });
        };
        if let Some(item) = slabs.allocate() {
            return Some(item);
        }
        let slab = self.take(slabs::SLAB, self.reserve)?;
        let slabs = self.slabs_for(layout)?;
        // SAFETY: the memory is new, and has the layout of a slab.
        unsafe { slabs.add(slab) };
        slabs.allocate()
    }

    fn take(&mut self, layout: Layout, reserve: usize) -> Option<NonNull<u8>> {
        let attempt = |heap: &mut Self| {
            let free = heap.free.checked_sub(cost(layout)).filter(|&free| free >= reserve)?;
            // SAFETY: `GlobalAlloc` is never asked for zero bytes, and a slab is not empty.
            let memory = unsafe { heap.talc.allocate(layout) }?;
            heap.free = free;
            Some(memory)
        };
        attempt(self).or_else(|| {
            self.trim();
            attempt(self)
        })
    }

    /// Gives back the slabs that are empty.
    fn trim(&mut self) {
        for slabs in &mut self.slabs {
            slabs.trim(|slab| {
                // SAFETY: `allocate` took this slab with this layout, and nothing in it is in use.
                unsafe { self.talc.deallocate(slab.as_ptr(), slabs::SLAB) };
                self.free += cost(slabs::SLAB);
            });
        }
    }
}

fn cost(layout: Layout) -> usize {
    layout.pad_to_align().size() + OVERHEAD
}

// SAFETY: its pointers lead to memory that is the heap's own, and that every vCPU maps alike.
unsafe impl Send for Heap {}

/// A host that stops the vCPU with the lock stops the others too, which it can do anyway.
struct Global(Mutex<Heap>);

#[global_allocator]
static HEAP: Global = Global(Mutex::new(Heap {
    talc: Talc::new(Ram { frontier: Frontier::new(0, 0), last_end: None }),
    slabs: [Slabs::new(1), Slabs::new(2)],
    free: 0,
    reserve: RESERVE,
}));

// SAFETY: the layout alone chooses between the slabs and `talc`, so memory returns whence it came.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let heap = &mut *self.0.lock();
        // SAFETY: the caller got `memory` from `alloc`, with this layout.
        unsafe {
            match heap.slabs_for(layout) {
                Some(slabs) => slabs.free(memory),
                None => {
                    heap.talc.deallocate(memory, layout);
                    heap.free += cost(layout);
                }
            }
        }
    }
}

/// Gives the heap its memory.
///
/// # Safety
/// The frontier's RAM must be mapped at its own addresses, unused and never validated.
pub unsafe fn start(frontier: Frontier) {
    let heap = &mut *HEAP.0.lock();
    heap.free = frontier.remaining() as usize;
    heap.talc.source.frontier = frontier;
}

/// Whether the reserve is nearly whole, so that small allocations cannot fail for a while.
pub fn has_room() -> bool {
    let heap = &mut *HEAP.0.lock();
    let enough = heap.reserve - RESERVE / 4;
    if heap.free < enough {
        heap.trim();
    }
    heap.free >= enough
}

pub fn reserve_for_another_vcpu() -> Result<(), OutOfMemory> {
    let heap = &mut *HEAP.0.lock();
    let reserve = heap.reserve + RESERVE_PER_VCPU;
    (heap.free >= reserve + RESERVE).then(|| heap.reserve = reserve).ok_or(OutOfMemory)
}
