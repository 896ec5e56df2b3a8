//! The heap: all of the VM's free RAM, validated as it is needed.
//!
//! Rust has no way to survive the failure of a small allocation, so a reserve is kept for those.
//! Pages and large buffers, which their users are ready to be refused, may not touch it. Nor may
//! they pass a quota, for which each allocation is kept with the name of its account.

mod loans;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use hushfire_monitor::ledger::{Account, Ledger};
use hushfire_monitor::memory::{Frontier, OutOfMemory};
use spin::Mutex;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

pub use self::loans::{Loan, borrow, settle};
use super::balloon::Balloon;
use super::slabs::{self, Slabs};
use super::{nucleus, stack};

const RESERVE: usize = 8 << 20;
/// How much the reserve grows by for each further vCPU, since all may draw on it at once.
const RESERVE_PER_VCPU: usize = 4 << 20;
/// Allocations from this size up are refused before they reach the reserve.
const LARGE: usize = 1 << 20;
/// From this size up they are refused before they pass a quota. A tenant can bring that about at
/// will, so it is well above any allocation that cannot fail. Smaller ones overdraw the account.
const HUGE: usize = 4 * LARGE;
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
    /// All of its bytes.
    size: usize,
    ledger: Ledger,
}

impl Heap {
    fn slabs_for(&mut self, layout: Layout) -> Option<&mut Slabs> {
        self.slabs.iter_mut().find(|slabs| slabs.item() == layout)
    }

    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let is_item = self.slabs_for(layout).is_some();
        let reserve = if layout.size() < LARGE { 0 } else { self.reserve };
        let account =
            self.ledger.charge(stack::payer(), cost(layout), is_item || layout.size() >= HUGE)?;
        let memory = match is_item {
            true => self.take_item(layout),
            false => with_owner(layout).and_then(|it| self.take(it, reserve)),
        };
        match memory {
            // SAFETY: the place is in the slab's header, or is what `with_owner` has added.
            Some(new) => unsafe {
                owner_of(new.as_ptr(), layout, is_item).write_unaligned(account)
            },
            None => self.ledger.refund(account, cost(layout)),
        }
        memory
    }

    /// # Safety
    /// `memory` must have come from [`Heap::allocate`] with this layout, and be unused from now on.
    unsafe fn free(&mut self, memory: *mut u8, layout: Layout) {
        let is_item = self.slabs_for(layout).is_some();
        // SAFETY: `allocate` has written the owner there, and took the memory from the same place.
        unsafe {
            self.ledger.refund(owner_of(memory, layout, is_item).read_unaligned(), cost(layout));
            if let Some(slabs) = self.slabs_for(layout) {
                slabs.free(memory);
            } else if let Some(whole) = with_owner(layout) {
                self.talc.deallocate(memory, whole);
                self.free += cost(whole);
            }
        }
    }

    fn take_item(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        if let Some(item) = self.slabs_for(layout)?.allocate() {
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

fn with_owner(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size() + size_of::<Account>(), layout.align()).ok()
}

fn owner_of(memory: *mut u8, layout: Layout, is_item: bool) -> *mut Account {
    if is_item { slabs::owner_of(memory) } else { memory.wrapping_add(layout.size()).cast() }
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
    size: 0,
    ledger: Ledger::EMPTY,
}));

// SAFETY: the layout alone chooses between the slabs and `talc`, so memory returns whence it came.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller got `memory` from `alloc`, with this layout.
        unsafe { self.0.lock().free(memory, layout) }
    }
}

/// Gives the heap its memory.
///
/// # Safety
/// The frontier's RAM must be mapped at its own addresses, unused and never validated.
pub unsafe fn start(frontier: Frontier) {
    let heap = &mut *HEAP.0.lock();
    heap.size = frontier.remaining() as usize;
    heap.free = heap.size;
    heap.frontier = frontier;
}

/// Whether the reserve is nearly whole, so that small allocations cannot fail for a while, and
/// whether those have left the payer within its quota.
pub fn has_room() -> bool {
    let heap = &mut *HEAP.0.lock();
    let enough = heap.reserve - RESERVE / 4;
    if heap.free < enough {
        heap.trim();
    }
    heap.free >= enough && heap.ledger.room(stack::payer().account).is_some()
}

/// `work` is also told how many bytes may be promised. A part is kept for the gaps between them.
pub fn with_ledger<T>(work: impl FnOnce(&mut Ledger, usize) -> T) -> T {
    let heap = &mut *HEAP.0.lock();
    work(&mut heap.ledger, heap.size.saturating_sub(heap.reserve) / 16 * 15)
}

pub fn reserve_for_another_vcpu() -> Result<(), OutOfMemory> {
    let heap = &mut *HEAP.0.lock();
    let reserve = heap.reserve + RESERVE_PER_VCPU;
    (heap.free >= reserve + RESERVE).then(|| heap.reserve = reserve).ok_or(OutOfMemory)
}
