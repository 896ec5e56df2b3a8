//! A trustlet's address space: regions, and the pages that have been touched in them.
//!
//! No decision here depends on a fault's error code, which the host could forge. A fault outside
//! every region is a segfault. One that finds nothing to improve is not: the #VC for a page that the
//! host has moved sets CR2 as well.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::LARGE_PAGE;

use super::object::Objects;
use super::regions::{Region, Regions};
use super::{
    Change, Difference, Object, OutOfMemory, Page, PageTables, Refused, Source, UserAddress,
};
use crate::Machine;
use crate::ending::{Abort, Ending};
use crate::image::Image;

const PAGE: u64 = PAGE_SIZE as u64;
/// How much is made private at one fault. A trap costs as much as copying many pages, and a
/// neighbour that is never written costs nothing at a reset.
const FAULT_AROUND: u64 = 16 * PAGE;
/// How much instead, once a process has written in many places that it shares with another.
const FAULT_WIDELY: u64 = 64 * PAGE;
const MANY_COPIES: usize = 256;
/// How much instead, once a trustlet is filling a large buffer from its start.
const STREAM_AHEAD: u64 = 256 * PAGE;
/// A space that has taken more pages than this is cheaper to drop than to keep for the next call.
const MAX_PAGES_TO_KEEP: usize = 4096;

/// An address space.
pub struct AddressSpace {
    pub(super) image: Arc<Image>,
    /// Shared with the space that this one was forked from, until the first change.
    pub(super) regions: Arc<Regions>,
    pub(super) tables: PageTables,
    objects: Objects,
    /// How many pages it has made private, whether or not it still has them.
    pages_taken: usize,
    /// How many pages earlier calls left it. They are not charged to this one.
    pages_kept: usize,
    /// Whether it will be reset. If not, nobody needs to know which pages were written.
    tracks_writes: bool,
    /// If a span has been copied: how many faults have copied pages since.
    pub(super) copies: Option<usize>,
}

impl AddressSpace {
    /// A space in which nothing is mapped.
    pub fn new(tables: PageTables, image: Arc<Image>) -> Self {
        let (regions, objects, pages_taken, pages_kept, copies) = Default::default();
        Self {
            image,
            regions,
            tables,
            objects,
            pages_taken,
            pages_kept,
            tracks_writes: false,
            copies,
        }
    }

    /// The page tables, to run on.
    pub fn tables(&mut self) -> &mut PageTables {
        &mut self.tables
    }

    /// A copy-on-write copy. This space must not run or change again.
    pub fn fork(&self, tracks_writes: bool) -> Result<Self, OutOfMemory> {
        let empty = Self::new(self.tables.fork()?, self.image.clone());
        Ok(Self { regions: self.regions.clone(), tracks_writes, ..empty })
    }

    /// The image that it maps.
    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// The bytes of memory that it has taken since it was forked or reset, and still has.
    pub fn size(&self) -> u64 {
        (self.tables.pages().saturating_sub(self.pages_kept) + self.objects.pages()) as u64 * PAGE
    }

    /// Maps `object`, read-only, after the others.
    pub fn hand_object(&mut self, object: Arc<Object>) -> Result<(), OutOfMemory> {
        self.objects.hand(&mut self.tables, object)
    }

    /// Maps a new, writable object after the others.
    pub fn create_object(&mut self, len: usize) -> Result<Result<(), Refused>, OutOfMemory> {
        self.objects.create(&mut self.tables, len)
    }

    /// Unmaps every object, and gives those that were created here.
    pub fn take_objects(&mut self) -> Vec<Arc<Object>> {
        self.objects.take(&mut self.tables)
    }

    /// Changes `len` bytes of mappings from `start`.
    pub fn change(
        &mut self,
        start: UserAddress,
        len: u64,
        change: Change,
    ) -> Result<Result<(), Refused>, OutOfMemory> {
        let regions = Arc::make_mut(&mut self.regions);
        let Ok(range) = regions.apply((start.0, len), change, self.image.size()) else {
            return Ok(Err(Refused));
        };
        self.change_pages(range, change).map(Ok)
    }

    pub(super) fn change_pages(
        &mut self,
        range: Range<u64>,
        change: Change,
    ) -> Result<(), OutOfMemory> {
        self.tables.change(range, |mut slot| match change {
            Change::Protect(permissions) => slot.protect(permissions),
            Change::Map(..) | Change::Unmap | Change::Discard => slot.unmap(),
        })
    }

    /// Resolves a page fault, or says why it cannot be resolved.
    pub fn fault(&mut self, machine: &mut impl Machine, at: UserAddress) -> Result<(), Ending> {
        if self.objects.contains(at.0) {
            return Err(Abort::Access(at).into());
        }
        let (range, region) = self.regions.accessible(at.0).ok_or(Ending::Segfault(at))?;
        let around = |size: u64| {
            let start = at.0 & !(size - 1);
            start.max(range.start)..(start + size).min(range.end)
        };
        let missing = self.tables.page(at.0).is_none();
        match region.source(at.0) {
            _ if region.is_writable() && !self.tables.is_writable(at.0) => {
                self.copies = self.copies.map(|count| count + usize::from(!missing));
                let is_wide = !missing && self.copies > Some(MANY_COPIES);
                let near = around(if is_wide { FAULT_WIDELY } else { FAULT_AROUND });
                let is_large = self.pages_taken > MAX_PAGES_TO_KEEP / 4;
                let in_order = (missing || is_large) && self.tables.is_dirty(near.start - PAGE);
                let end = if in_order && is_large { around(STREAM_AHEAD).end } else { near.end };
                self.make_private(machine, near.start..end, region, in_order)?;
            }
            Source::Zeros if missing => self.make_private(machine, around(PAGE), region, false)?,
            Source::Image(offset) if missing => {
                self.image.page(machine, offset)?;
                self.map_cached(around(LARGE_PAGE), region)?;
            }
            _ => return Err(Abort::Access(at).into()),
        }
        Ok(())
    }

    /// Pages that `will_be_written` start dirty, which spares the processor a fault to mark each.
    fn make_private(
        &mut self,
        machine: &mut impl Machine,
        range: Range<u64>,
        region: Region,
        will_be_written: bool,
    ) -> Result<(), Abort> {
        self.tables.fill(range, |mut slot| {
            let page = match (slot.page(), region.source(slot.address)) {
                _ if slot.is_writable() => return Ok(()),
                // The process that shared it has ended, or has a copy.
                _ if slot.is_ours() => {
                    slot.protect(region.permissions);
                    return Ok(());
                }
                (Some(shared), _) => shared.copy(),
                (None, Source::Zeros) => Page::zeroed(),
                (None, Source::Image(offset)) => self.image.page(machine, offset)?.copy(),
            };
            slot.map(page?.into(), region.permissions);
            if will_be_written || !self.tracks_writes {
                slot.write();
            }
            self.pages_taken += 1;
            Ok(())
        })
    }

    /// Maps each page of `range` that the image already holds.
    fn map_cached(&mut self, range: Range<u64>, region: Region) -> Result<(), OutOfMemory> {
        self.tables.fill(range, |mut slot| {
            if let (None, Source::Image(offset)) = (slot.page(), region.source(slot.address))
                && let Some(page) = self.image.cached(offset)
            {
                slot.map(page.clone(), region.permissions);
            }
            Ok(())
        })
    }

    /// Reads what the trustlet could read.
    pub fn read(
        &mut self,
        machine: &mut impl Machine,
        from: UserAddress,
        bytes: &mut [u8],
    ) -> Result<(), Ending> {
        for (at, part) in pieces(from, bytes.len()) {
            self.regions.accessible(at.0).ok_or(Ending::Segfault(at))?;
            if self.tables.page(at.0).is_none() {
                self.fault(machine, at)?;
            }
            let page = self.tables.page(at.0).ok_or(Ending::Segfault(at))?;
            bytes[part.clone()].copy_from_slice(&page.0[at.0 as usize % PAGE_SIZE..][..part.len()]);
        }
        Ok(())
    }

    /// Writes what the trustlet could write.
    pub fn write(
        &mut self,
        machine: &mut impl Machine,
        to: UserAddress,
        bytes: &[u8],
    ) -> Result<(), Ending> {
        for (at, part) in pieces(to, bytes.len()) {
            if !self.tables.is_writable(at.0) {
                let region = self.regions.accessible(at.0).filter(|it| it.1.is_writable());
                region.ok_or(Ending::Segfault(at))?;
                self.fault(machine, at)?;
            }
            self.tables.fill(at.0..at.0 + 1, |slot| {
                let page = slot.write().ok_or(Ending::Segfault(at))?;
                page.0[at.0 as usize % PAGE_SIZE..][..part.len()]
                    .copy_from_slice(&bytes[part.clone()]);
                Ok::<_, Ending>(())
            })?;
        }
        Ok(())
    }

    /// Copies the pages at `addresses` now, to save their faults later.
    pub fn prepare_to_write(
        &mut self,
        machine: &mut impl Machine,
        addresses: &[UserAddress],
    ) -> Result<(), Abort> {
        for &UserAddress(page) in addresses {
            if let Some((_, region)) = self.regions.accessible(page).filter(|it| it.1.is_writable())
            {
                self.make_private(machine, page..page + PAGE, region, true)?;
            }
        }
        Ok(())
    }

    /// The pages written since the fork, unless they are too many to be worth knowing.
    pub fn written_pages(&mut self) -> Vec<UserAddress> {
        let mut written = Vec::new();
        if self.pages_taken <= MAX_PAGES_TO_KEEP {
            self.tables.for_each_dirty(|address, _| written.push(UserAddress(address)));
        }
        written
    }

    /// Whether its dirty pages are few, and all that tells it from `template`.
    pub fn is_near(&self, template: &Self) -> bool {
        // With the same regions, no page has been unmapped or lost its dirty bit.
        Arc::ptr_eq(&self.regions, &template.regions) && self.pages_taken <= MAX_PAGES_TO_KEEP
    }

    /// Makes it far from any template, once its dirty pages no longer tell all.
    pub(super) fn detach(&mut self) {
        self.pages_taken = self.pages_taken.max(MAX_PAGES_TO_KEEP + 1);
    }

    /// Whether it has hardly any pages of its own. Most of those were taken only as neighbours.
    pub fn is_small(&self) -> bool {
        self.pages_taken <= MAX_PAGES_TO_KEEP / 8
    }

    /// What to write to a fork of `template` to make it read as this space, if it is near.
    pub fn difference(&mut self, template: &Self) -> Option<Difference> {
        let (mut difference, mut whole) = (Difference::default(), self.is_near(template));
        self.tables.for_each_dirty(|address, page| {
            whole = whole && difference.add(address, page, template.untouched(address)).is_ok();
        });
        whole.then(|| difference.compact().ok())?
    }

    /// Makes this space read exactly as `template`, which it was forked from, and keeps its pages.
    ///
    /// Returns false, having done nothing, if it must be forked anew instead.
    #[must_use]
    pub fn reset(&mut self, template: &Self) -> bool {
        if !self.is_near(template) {
            return false;
        }
        self.pages_kept = self.tables.pages();
        self.tables.for_each_dirty(|address, page| match template.untouched(address) {
            Some(original) => page.0.copy_from_slice(&original.0),
            None => page.0.fill(0),
        });
        true
    }

    /// What a fork first found at `address`, or `None` for zeros.
    fn untouched(&self, address: u64) -> Option<&Page> {
        self.tables.page(address).or_else(|| {
            match self.regions.accessible(address)?.1.source(address) {
                Source::Zeros => None,
                Source::Image(offset) => self.image.cached(offset).map(|page| &***page),
            }
        })
    }

    /// Frees what it can but the gibibyte around `address`. The space must not run again.
    pub fn keep_only(&mut self, address: UserAddress) {
        self.tables.keep_only(address.0);
    }
}

/// Splits `len` bytes from `start` at page boundaries: each piece's address, and its place in them.
fn pieces(start: UserAddress, len: usize) -> impl Iterator<Item = (UserAddress, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let address = start.0.wrapping_add(done as u64);
        let part = done..len.min(done + PAGE_SIZE - address as usize % PAGE_SIZE);
        done = part.end;
        (!part.is_empty()).then_some((UserAddress(address), part))
    })
}
