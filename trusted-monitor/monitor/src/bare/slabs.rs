//! Packs page-aligned items into slabs, since a general allocator's tag would cost each a page.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::{iter, mem};

use hushfire_monitor::ledger::Account;
use hushfire_protocol::PAGE_SIZE;

use super::nucleus;

const SLAB_PAGES: usize = 64;
const SLAB_ALIGN: usize = SLAB_PAGES * PAGE_SIZE;
/// The header is in the last page, whose remainder is left to the general allocator.
const HEADER_OFFSET: usize = SLAB_ALIGN - PAGE_SIZE;

/// The memory of one slab. Its alignment leads from an item to its header.
pub const SLAB: Layout = layout(HEADER_OFFSET + size_of::<Header>(), SLAB_ALIGN);

struct Header {
    /// A bit for each item that is free.
    free: u64,
    /// A bit for each of those that the host has been given, and that is not valid.
    absent: u64,
    /// The next slab with a free item, if this one has one.
    next: *mut Header,
    /// Whose the item at each page is.
    owners: [Account; SLAB_PAGES],
}

impl Header {
    fn take_back(&mut self, item: Layout) {
        let bits = mem::take(&mut self.absent);
        for pages in (Items { header: self, item, bits }).runs() {
            // SAFETY: they were rescinded, and are no longer marked as that.
            unsafe { nucleus::validate_zeroed(pages) };
        }
    }
}

/// Some of one slab's items.
#[derive(Clone, Copy)]
pub struct Items {
    header: *mut Header,
    pub item: Layout,
    bits: u64,
}

impl Items {
    pub fn runs(self) -> impl Iterator<Item = Range<u64>> {
        let (slab, mut bits) = (slab_of(self.header.cast()).addr() as u64, self.bits);
        let address = move |index: u32| slab + u64::from(index) * self.item.size() as u64;
        iter::from_fn(move || {
            let first = bits.trailing_zeros();
            // The last bit stands for the header, and is never set.
            let end = first + bits.checked_shr(first)?.trailing_ones();
            bits &= u64::MAX << end;
            Some(address(first)..address(end))
        })
    }
}

/// The slabs for items of one size.
pub struct Slabs {
    item: Layout,
    /// Every slab that has a free item, and only those.
    open: *mut Header,
}

impl Slabs {
    /// No slabs yet, for items of this many pages.
    pub const fn new(pages: usize) -> Self {
        Self { item: layout(pages * PAGE_SIZE, PAGE_SIZE), open: ptr::null_mut() }
    }

    pub fn item(&self) -> Layout {
        self.item
    }

    fn all_free(&self) -> u64 {
        (1 << (HEADER_OFFSET / self.item.size())) - 1
    }

    /// Adds an empty slab.
    ///
    /// # Safety
    /// `slab` must have the layout [`SLAB`], and be ours until [`Slabs::trim`] gives it back.
    pub unsafe fn add(&mut self, slab: NonNull<u8>) {
        let header = header_of(slab.as_ptr());
        let (free, owners) = (self.all_free(), [Account::COMMON; _]);
        // SAFETY: the header lies within the slab, and is aligned to a page.
        unsafe { header.write(Header { free, absent: 0, next: self.open, owners }) };
        self.open = header;
    }

    pub fn allocate(&mut self) -> Option<NonNull<u8>> {
        let slab = slab_of(self.open.cast());
        // SAFETY: the list holds only headers that `add` wrote, which nothing else refers to.
        let header = unsafe { self.open.as_mut() }?;
        if header.free == header.absent {
            header.take_back(self.item);
        }
        let index = (header.free & !header.absent).trailing_zeros() as usize;
        header.free &= !(1 << index);
        if header.free == 0 {
            self.open = header.next;
        }
        NonNull::new(slab.wrapping_add(index * self.item.size()))
    }

    /// # Safety
    /// `item` must have come from [`Slabs::allocate`] on this value, and be unused from now on.
    pub unsafe fn free(&mut self, item: *mut u8) {
        // SAFETY: the caller gives the item up.
        unsafe {
            self.mark_free(header_of(item), 1 << (item.addr() % SLAB_ALIGN / self.item.size()))
        }
    }

    /// # Safety
    /// The `items` of that slab must be in use until now.
    unsafe fn mark_free(&mut self, at: *mut Header, items: u64) {
        // SAFETY: a slab with an item in use is never given back, so its header is still there.
        let header = unsafe { &mut *at };
        if header.free == 0 {
            header.next = mem::replace(&mut self.open, at);
        }
        header.free |= items;
    }

    /// Offers each slab's free and valid items to `take`, as allocated, until that declines.
    pub fn lend(&mut self, mut take: impl FnMut(Items) -> bool) {
        let mut link = &mut self.open;
        // SAFETY: as in `allocate`.
        while let Some(header) = unsafe { link.as_mut() } {
            let bits = header.free & !header.absent;
            if bits != 0 && !take(Items { header: *link, item: self.item, bits }) {
                break;
            }
            header.free = header.absent;
            if header.free == 0 {
                *link = header.next;
            } else {
                link = &mut header.next;
            }
        }
    }

    /// # Safety
    /// They must have come from [`Slabs::lend`] on this value, and be rescinded and in no vCPU's
    /// translations.
    pub unsafe fn mark_absent(&mut self, items: Items) {
        // SAFETY: they count as in use since they were lent, which has kept their slab.
        unsafe {
            (*items.header).absent |= items.bits;
            self.mark_free(items.header, items.bits);
        }
    }

    /// Gives up every slab that has no item in use.
    pub fn trim(&mut self, mut give_back: impl FnMut(NonNull<u8>)) {
        let all_free = self.all_free();
        let mut link = &mut self.open;
        while let Some(slab) = NonNull::new(slab_of(link.cast())) {
            // SAFETY: as in `allocate`.
            let header = unsafe { &mut **link };
            if header.free == all_free {
                *link = header.next;
                header.take_back(self.item);
                give_back(slab);
            } else {
                link = &mut header.next;
            }
        }
    }
}

/// Where the owner of an item is kept.
pub fn owner_of(item: *mut u8) -> *mut Account {
    let owners = header_of(item).wrapping_byte_add(mem::offset_of!(Header, owners));
    owners.cast::<Account>().wrapping_add(item.addr() % SLAB_ALIGN / PAGE_SIZE)
}

fn slab_of(inside: *mut u8) -> *mut u8 {
    inside.map_addr(|address| address & !(SLAB_ALIGN - 1))
}

fn header_of(inside: *mut u8) -> *mut Header {
    slab_of(inside).wrapping_add(HEADER_OFFSET).cast()
}

const fn layout(size: usize, align: usize) -> Layout {
    match Layout::from_size_align(size, align) {
        Ok(layout) => layout,
        Err(_) => panic!("the alignment is a power of two"),
    }
}
