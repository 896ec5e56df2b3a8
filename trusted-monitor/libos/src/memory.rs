//! The program's address space: a record of its mappings, and checked access to them.
//!
//! ```text
//! 4 MiB     the program, then its `brk` heap
//! 64 GiB    every other mapping, each in the lowest gap, so that it can often grow in place
//! ```

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::trustlet::{Call, OBJECTS, READ, WRITE, ZEROS};
use hushfire_protocol::{PAGE_SIZE, tree};
use rangemap::{RangeMap, RangeSet};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Errno, Machine, PROGRAM_SPACE, Result};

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
    /// Zeros to the monitor, but filled from a scratch file since.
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

pub struct Memory {
    pub machine: Box<dyn Machine>,
    regions: RangeMap<u64, Region>,
    /// From the heap's start to the program's break.
    heap: Range<u64>,
    /// What a fork finds zeroed. Generators of random numbers keep their state there.
    pub wiped_on_fork: RangeSet<u64>,
}

/// The whole pages from `address`, which must start one, that hold `len` bytes.
pub fn pages(address: u64, len: u64) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE) || len == 0 {
        return Err(Errno::EINVAL);
    }
    let end = len.checked_next_multiple_of(PAGE).and_then(|len| address.checked_add(len));
    match end {
        Some(end) if address >= PROGRAM_SPACE.start && end <= PROGRAM_SPACE.end => Ok(address..end),
        _ => Err(Errno::ENOMEM),
    }
}

impl Memory {
    pub fn new(machine: Box<dyn Machine>) -> Self {
        Self { machine, regions: RangeMap::new(), heap: 0..0, wiped_on_fork: RangeSet::new() }
    }

    /// The lowest free pages that hold `len` bytes.
    pub fn find_room(&self, len: u64) -> Result<Range<u64>> {
        let space = MAPPINGS_START..PROGRAM_SPACE.end;
        let gap = self.regions.gaps(&space).find(|gap| gap.end - gap.start >= len);
        pages(gap.ok_or(Errno::ENOMEM)?.start, len)
    }

    pub fn is_free(&self, range: &Range<u64>) -> bool {
        !self.regions.overlaps(range)
    }

    pub fn regions(&self) -> impl Iterator<Item = (&Range<u64>, &Region)> {
        self.regions.iter()
    }

    /// The region that holds all of `range`.
    pub fn region(&self, range: &Range<u64>) -> Option<Region> {
        let (whole, region) = self.regions.get_key_value(&range.start)?;
        (range.end <= whole.end).then_some(*region)
    }

    /// Maps pages that start as zeros.
    pub fn map(&mut self, range: Range<u64>, region: Region) -> Result<()> {
        self.replace(range, region, ZEROS)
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
            self.call(Call::Unmap, &range, [0, 0])?;
            self.wiped_on_fork.remove(range.clone());
            self.regions.remove(range);
        }
        Ok(())
    }

    pub fn protect(&mut self, range: Range<u64>, permissions: u64) -> Result<()> {
        let parts = self.parts(&range)?;
        if parts.iter().any(|(_, region)| region.permissions != permissions) {
            self.call(Call::Protect, &range, [permissions, 0])?;
            for (part, region) in parts {
                self.regions.insert(part, Region { permissions, ..region });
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
        for range in self.wiped_on_fork.clone() {
            // Writing keeps the mappings as they are, so the trustlet can still be reset in place.
            match self.bytes_mut(range.start, range.end - range.start) {
                Ok(bytes) => bytes.fill(0),
                Err(_) => drop(self.discard(range)),
            }
        }
    }

    /// Maps all that the heap may ever be, so that raising the break needs no monitor call.
    pub fn start_heap(&mut self, start: u64) -> Result<()> {
        self.heap = start..start;
        self.map(start..MAPPINGS_START - GUARD_SIZE, Region::DATA)
    }

    /// Moves the break if it can, and returns where it is.
    pub fn set_break(&mut self, end: u64) -> Result {
        if (self.heap.start..=MAPPINGS_START - GUARD_SIZE).contains(&end) {
            // `calloc` counts on a heap that grows again being zeros.
            let freed = end.next_multiple_of(PAGE)..self.heap.end.next_multiple_of(PAGE);
            if !freed.is_empty() {
                self.discard(freed)?;
            }
            self.heap.end = end;
        }
        Ok(self.heap.end)
    }

    pub fn bytes(&self, address: u64, len: u64) -> Result<&[u8]> {
        if len == 0 {
            return Ok(&[]);
        }
        self.check(address, len, |permissions| permissions != 0)?;
        Ok(self.machine.bytes(address, len as usize))
    }

    pub fn bytes_mut(&mut self, address: u64, len: u64) -> Result<&mut [u8]> {
        if len == 0 {
            return Ok(&mut []);
        }
        self.check(address, len, |permissions| permissions & WRITE != 0)?;
        Ok(self.machine.bytes_mut(address, len as usize))
    }

    pub fn read<T: FromBytes>(&self, address: u64) -> Result<T> {
        T::read_from_bytes(self.bytes(address, size_of::<T>() as u64)?).map_err(|_| Errno::EFAULT)
    }

    /// Reads the element at `index` of an array.
    pub fn read_element<T: FromBytes>(&self, array: u64, index: u64) -> Result<T> {
        self.read(array.saturating_add(index.saturating_mul(size_of::<T>() as u64)))
    }

    /// Reads through a pointer that may be null.
    pub fn read_optional<T: FromBytes>(&self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// Returns zero, as most calls do that end by writing their result.
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&mut self, address: u64, value: &T) -> Result {
        let bytes = value.as_bytes();
        self.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(bytes);
        Ok(0)
    }

    /// Writes through a pointer that may be null.
    pub fn write_optional<T: IntoBytes + Immutable>(&mut self, address: u64, value: &T) -> Result {
        if address == 0 { Ok(0) } else { self.write(address, value) }
    }

    /// Reads a path, without its closing zero.
    pub fn path(&self, address: u64) -> Result<Vec<u8>> {
        let limit = linux_raw_sys::general::PATH_MAX.into();
        let in_first_page = PAGE - address % PAGE;
        for len in [in_first_page, limit] {
            let bytes = self.bytes(address, len)?;
            if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
                return Ok(bytes[..end].into());
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    fn check(&self, mut address: u64, len: u64, allows: impl Fn(u64) -> bool) -> Result<()> {
        let end = address.checked_add(len).ok_or(Errno::EFAULT)?;
        // Only the monitor knows what is there. A wrong address ends the trustlet.
        if OBJECTS.contains(&address) && end <= OBJECTS.end {
            return Ok(());
        }
        while address < end {
            match self.regions.get_key_value(&address) {
                Some((range, region)) if allows(region.permissions) => address = range.end,
                _ => return Err(Errno::EFAULT),
            }
        }
        Ok(())
    }

    /// The regions in `range`, all of which must be mapped.
    fn parts(&self, range: &Range<u64>) -> Result<Vec<(Range<u64>, Region)>> {
        self.check(range.start, range.end - range.start, |_| true).map_err(|_| Errno::ENOMEM)?;
        Ok(self
            .regions
            .overlapping(range)
            .map(|(it, region)| (overlap(it, range), *region))
            .collect())
    }

    fn replace(&mut self, range: Range<u64>, region: Region, source: u64) -> Result<()> {
        if !range.is_empty() {
            self.call(Call::Map, &range, [region.permissions, source])?;
            self.wiped_on_fork.remove(range.clone());
            self.regions.insert(range, region);
        }
        Ok(())
    }

    fn call(&mut self, call: Call, range: &Range<u64>, [third, fourth]: [u64; 2]) -> Result<()> {
        let arguments = [range.start, range.end - range.start, third, fourth];
        if self.machine.call(call, arguments) { Ok(()) } else { Err(Errno::ENOMEM) }
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
