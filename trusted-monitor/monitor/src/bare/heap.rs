//! The heap: all of the VM's free RAM, validated as it is needed.
//!
//! Rust has no way to survive the failure of a small allocation, so a reserve is kept for those.
//! Pages and large buffers, which their users are ready to be refused, may not touch it.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use hushfire_monitor::memory::{Frontier, OutOfMemory};
use spin::Mutex;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

use super::balloon::{Balloon, Piece};
use super::nucleus;
use super::slabs::{self, Items, Slabs};

const RESERVE: usize = 8 << 20;
/// How much the reserve grows by for each further vCPU, since all may draw on it at once.
const RESERVE_PER_VCPU: usize = 4 << 20;
/// Allocations from this size up are refused before they reach the reserve.
const LARGE: usize = 1 << 20;
/// An upper bound on what the allocator adds to an allocation.
const OVERHEAD: usize = 32;
/// The least free RAM that the monitor starts with.
pub const MINIMUM: u64 = 2 * RESERVE as u64;

struct Heap {
    talc: Talc<Manual, DefaultBinning>,
    frontier: Frontier,
    /// The end of the last piece, as the frontier and as the allocator know it.
    last_end: Option<(u64, NonNull<u8>)>,
    balloon: Balloon,
    /// Pages, and page tables. Apart, because shadow paging maps nothing near a table as large.
    slabs: [Slabs; 2],
    /// How many bytes are not allocated, at the least. The frontier's and the balloon's count.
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
        let attempt = |heap: &mut Self| loop {
            match heap.take_valid(layout, reserve) {
                None if heap.free >= cost(layout) + reserve => heap.grow(layout)?,
                memory => return memory,
            }
        };
        attempt(self).or_else(|| {
            self.trim();
            attempt(self)
        })
    }

    fn take_valid(&mut self, layout: Layout, reserve: usize) -> Option<NonNull<u8>> {
        let free = self.free.checked_sub(cost(layout)).filter(|&free| free >= reserve)?;
        // SAFETY: `GlobalAlloc` is never asked for zero bytes, and no slab or piece is empty.
        unsafe { self.talc.try_allocate(layout) }.inspect(|_| self.free = free)
    }

    /// Validates more memory. What the host was given comes first, unless it may be too scattered.
    fn grow(&mut self, layout: Layout) -> Option<()> {
        let is_last_resort = self.frontier.remaining() == 0;
        if (layout.size() <= LARGE || is_last_resort)
            && let Some(piece) = self.balloon.take_back(is_last_resort)
        {
            // SAFETY: `borrow` took the piece with this layout, and it is valid again.
            unsafe { self.talc.deallocate(piece.start.as_ptr(), piece.layout()) };
            return Some(());
        }
        let pages = self.frontier.advance(layout.size() as u64)?;
        let (start, end) = (pages.start as *mut u8, pages.end as *mut u8);
        // SAFETY: the frontier gives each page once, and the identity map covers them all.
        let heap_end = unsafe {
            nucleus::validate_zeroed(pages.clone());
            match self.last_end {
                Some((last, heap_end)) if last == pages.start => self.talc.extend(heap_end, end),
                _ => self.talc.claim(start, (pages.end - pages.start) as usize)?,
            }
        };
        self.last_end = Some((pages.end, heap_end));
        Some(())
    }

    /// Takes about `most` bytes of free and valid memory out of use, in what room `loans` has.
    fn borrow(&mut self, mut most: u64, loans: &mut Vec<Loan>) {
        self.trim();
        let reserve = self.reserve;
        while most > 0
            && loans.len() < loans.capacity()
            && let Some(piece) = Piece::find(most, |layout| self.take_valid(layout, reserve))
        {
            most = most.saturating_sub(piece.pages().end - piece.pages().start);
            loans.push(Loan::Piece(piece));
        }
        for slabs in &mut self.slabs {
            slabs.lend(|items| {
                let is_wanted = most > 0 && loans.len() < loans.capacity();
                most = most.saturating_sub(items.runs().map(|run| run.end - run.start).sum());
                loans.extend(is_wanted.then_some(Loan::Items(items)));
                is_wanted
            });
        }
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
    talc: Talc::new(Manual),
    frontier: Frontier::new(0, 0),
    last_end: None,
    balloon: Balloon::EMPTY,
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
    heap.frontier = frontier;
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

/// Free memory that nothing can allocate, on its way to the host.
pub enum Loan {
    Piece(Piece),
    Items(Items),
}

impl Loan {
    pub fn runs(&self) -> Vec<Range<u64>> {
        match *self {
            Self::Piece(piece) => [piece.pages()].into(),
            Self::Items(items) => items.runs().collect(),
        }
    }
}

/// About `most` bytes, or less if they are scattered.
pub fn borrow(most: u64) -> Vec<Loan> {
    // Nothing can be allocated under the lock.
    let mut loans = Vec::with_capacity(256);
    HEAP.0.lock().borrow(most, &mut loans);
    loans
}

/// Records the loans as memory to validate when it is needed.
///
/// # Safety
/// All their runs must be rescinded and in no vCPU's translations, and no loan is settled twice.
pub unsafe fn settle(loans: &[Loan]) {
    let heap = &mut *HEAP.0.lock();
    for loan in loans {
        match *loan {
            Loan::Piece(piece) => {
                // SAFETY: `borrow` allocated it, and the caller vouches for its pages.
                unsafe { heap.balloon.add(piece) };
                heap.free += cost(piece.layout());
            }
            Loan::Items(items) => {
                let slabs = heap.slabs_for(items.item).expect("the items came from there");
                // SAFETY: likewise.
                unsafe { slabs.mark_absent(items) };
            }
        }
    }
}
