//! A process's address space: a record of its mappings, which the monitor is kept in step with.
//!
//! ```text
//! 4 MiB     the program, then its `brk` heap
//! 64 GiB    every other mapping, each in the lowest gap, so that it can often grow in place
//! 1 TiB     shared mappings, which all processes have in common
//! 2 TiB     a span for each process that is not running, where its first TiB waits
//! ```

mod access;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::trustlet::{Call, READ, SPAN, WRITE, ZEROS};
use hushfire_protocol::{PAGE_SIZE, tree};
use rangemap::{RangeMap, RangeSet};

use crate::{Errno, Machine, PROGRAM_SPACE, Result};

/// The addresses that are a process's own.
pub const PRIVATE: Range<u64> = PROGRAM_SPACE.start..SPAN;
pub const COMMON: Range<u64> = SPAN..2 * SPAN;
pub const PAGE: u64 = PAGE_SIZE as u64;
pub const MAPPINGS_START: u64 = 64 << 30;
/// Left unmapped below the other mappings, so that the stack, which is the first, overflows into it.
const GUARD_SIZE: u64 = 1 << 30;

/// What a mapping's pages start as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Zeros,
    /// The image's node with this number. The bias is an address less the offset that it shows.
    Image {
        file: u32,
        bias: u64,
    },
    /// Zeros to the monitor, but shared or filled from a scratch file, so never discarded.
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub permissions: u64,
    pub origin: Origin,
}

impl Region {
    pub const DATA: Self = Self { permissions: READ | WRITE, origin: Origin::Zeros };
}

/// What one process has mapped.
#[derive(Clone, Default)]
pub struct Layout {
    /// Where its private addresses lie. It can run only if that is zero.
    pub span: u64,
    regions: RangeMap<u64, Region>,
    /// Regions that allow no access, and that the monitor has not been told of.
    reserved: RangeSet<u64>,
    /// From the heap's start to the program's break.
    heap: Range<u64>,
    /// What a fork finds zeroed. Generators of random numbers keep their state there.
    pub wiped_on_fork: RangeSet<u64>,
    /// Its mappings among the common addresses. They may overlap.
    pub shares: Vec<Range<u64>>,
}

impl Layout {
    pub fn empty(span: u64) -> Self {
        Self { span, ..Self::default() }
    }
}

pub struct Memory {
    pub machine: Box<dyn Machine>,
    /// That of the process that is being served.
    pub layout: Layout,
    common: RangeMap<u64, Region>,
}

/// The whole pages from `address`, which must start one, that hold `len` bytes.
pub fn pages(address: u64, len: u64) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE) || len == 0 {
        return Err(Errno::EINVAL);
    }
    let end = len.checked_next_multiple_of(PAGE).and_then(|len| address.checked_add(len));
    let fits =
        |end: &u64| [PRIVATE, COMMON].iter().any(|it| it.contains(&address) && *end <= it.end);
    Ok(address..end.filter(fits).ok_or(Errno::ENOMEM)?)
}

impl Memory {
    pub fn new(machine: Box<dyn Machine>) -> Self {
        Self { machine, layout: Layout::default(), common: RangeMap::new() }
    }

    /// Where an address of the process is now.
    pub fn locate(&self, address: u64) -> u64 {
        if address < PRIVATE.end { self.layout.span + address } else { address }
    }

    /// The lowest private pages that are free and hold `len` bytes.
    pub fn find_room(&self, len: u64) -> Result<Range<u64>> {
        self.find_room_in(MAPPINGS_START..PRIVATE.end, len)
    }

    pub fn find_room_in(&self, space: Range<u64>, len: u64) -> Result<Range<u64>> {
        let gap = self.regions_at(space.start).gaps(&space).find(|gap| gap.end - gap.start >= len);
        pages(gap.ok_or(Errno::ENOMEM)?.start, len)
    }

    pub fn is_free(&self, range: &Range<u64>) -> bool {
        !self.regions_at(range.start).overlaps(range)
    }

    pub fn regions(&self) -> impl Iterator<Item = (&Range<u64>, &Region)> {
        self.layout.regions.iter().chain(self.common.iter())
    }

    /// The region that holds all of `range`.
    pub fn region(&self, range: &Range<u64>) -> Option<Region> {
        let (whole, region) = self.regions_at(range.start).get_key_value(&range.start)?;
        (range.end <= whole.end).then_some(*region)
    }

    /// Maps pages that start as zeros.
    pub fn map(&mut self, range: Range<u64>, region: Region) -> Result<()> {
        self.replace(range, region, ZEROS)
    }

    /// Keeps free addresses for later. Runtimes try many, and give most of them straight back.
    pub fn reserve(&mut self, range: Range<u64>) {
        self.layout.reserved.insert(range.clone());
        self.layout.regions.insert(range, Region { permissions: 0, origin: Origin::Zeros });
    }

    /// Maps `range` to the `len` bytes at `offset` in `file`, and to zeros past their last page.
    pub fn map_image(
        &mut self,
        range: Range<u64>,
        permissions: u64,
        file: tree::Node<'_>,
        offset: u64,
        len: u64,
    ) -> Result<()> {
        let split = range.end.min(range.start + len.next_multiple_of(PAGE));
        let origin = Origin::Image { file: file.id, bias: range.start.wrapping_sub(offset) };
        self.replace(range.start..split, Region { permissions, origin }, file.offset() + offset)?;
        self.map(split..range.end, Region { permissions, origin: Origin::Zeros })
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<()> {
        if !range.is_empty() && !self.is_free(&range) {
            if self.layout.reserved.gaps(&range).next().is_some() {
                self.call(Call::Unmap, &range, [0, 0])?;
            }
            self.forget(range);
        }
        Ok(())
    }

    pub fn protect(&mut self, range: Range<u64>, permissions: u64) -> Result<()> {
        self.parts(&range)?;
        let reserved = self.layout.reserved.overlapping(&range).map(|it| overlap(it, &range));
        for part in reserved.collect::<Vec<_>>() {
            self.map(part, Region { permissions, origin: Origin::Zeros })?;
        }
        let parts = self.parts(&range)?;
        if parts.iter().any(|(_, region)| region.permissions != permissions) {
            self.call(Call::Protect, &range, [permissions, 0])?;
            for (part, region) in parts {
                self.regions_mut(range.start).insert(part, Region { permissions, ..region });
            }
        }
        Ok(())
    }

    /// Returns pages to how they started.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        let parts = self.parts(&range)?.into_iter();
        parts
            .filter(|(_, region)| region.origin != Origin::Copy)
            .try_for_each(|(part, _)| self.call(Call::Discard, &part, [0, 0]))
    }

    pub fn wipe_after_fork(&mut self) {
        for range in self.layout.wiped_on_fork.clone() {
            // Writing keeps the mappings as they are, so the trustlet can still be reset in place.
            match self.bytes_mut(range.start, range.end - range.start) {
                Ok(bytes) => bytes.fill(0),
                Err(_) => drop(self.discard(range)),
            }
        }
    }

    /// Maps all that the heap may ever be, so that raising the break needs no monitor call.
    pub fn start_heap(&mut self, start: u64) -> Result<()> {
        self.layout.heap = start..start;
        self.map(start..MAPPINGS_START - GUARD_SIZE, Region::DATA)
    }

    /// Moves the break if it can, and returns where it is.
    pub fn set_break(&mut self, end: u64) -> Result {
        if (self.layout.heap.start..=MAPPINGS_START - GUARD_SIZE).contains(&end) {
            // `calloc` counts on a heap that grows again being zeros.
            let freed = end.next_multiple_of(PAGE)..self.layout.heap.end.next_multiple_of(PAGE);
            if !freed.is_empty() {
                self.discard(freed)?;
            }
            self.layout.heap.end = end;
        }
        Ok(self.layout.heap.end)
    }

    /// The regions in `range`, all of which must be mapped.
    fn parts(&self, range: &Range<u64>) -> Result<Vec<(Range<u64>, Region)>> {
        self.check(range.start, range.end - range.start, |_| true).map_err(|_| Errno::ENOMEM)?;
        Ok(self
            .regions_at(range.start)
            .overlapping(range)
            .map(|(it, region)| (overlap(it, range), *region))
            .collect())
    }

    fn replace(&mut self, range: Range<u64>, region: Region, source: u64) -> Result<()> {
        if !range.is_empty() {
            self.call(Call::Map, &range, [region.permissions, source])?;
            self.forget(range.clone());
            self.regions_mut(range.start).insert(range, region);
        }
        Ok(())
    }

    fn forget(&mut self, range: Range<u64>) {
        self.layout.wiped_on_fork.remove(range.clone());
        self.layout.reserved.remove(range.clone());
        self.regions_mut(range.start).remove(range);
    }

    fn regions_at(&self, address: u64) -> &RangeMap<u64, Region> {
        if address < PRIVATE.end { &self.layout.regions } else { &self.common }
    }

    fn regions_mut(&mut self, address: u64) -> &mut RangeMap<u64, Region> {
        if address < PRIVATE.end { &mut self.layout.regions } else { &mut self.common }
    }

    fn call(&mut self, call: Call, range: &Range<u64>, [third, fourth]: [u64; 2]) -> Result<()> {
        let arguments = [self.locate(range.start), range.end - range.start, third, fourth];
        if self.machine.call(call, arguments) { Ok(()) } else { Err(Errno::ENOMEM) }
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
