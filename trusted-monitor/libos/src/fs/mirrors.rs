//! Shared mappings of scratch files.
//!
//! The monitor cannot show one page at two addresses, so such a mapping is a copy. What it has
//! changed is saved to the file before the file is read and before it is unmapped, and it is
//! refreshed after the file is written.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::{Inode, WHOLE_FILE};
use crate::Result;
use crate::memory::{COMMON, Memory, PAGE, overlap};

#[derive(Clone)]
pub struct Mirror {
    pub inode: Rc<Inode>,
    /// An address, less the offset in the file that it shows. It wraps.
    pub bias: u64,
    pub writable: bool,
}

impl PartialEq for Mirror {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.inode.number, it.bias, it.writable);
        key(self) == key(other)
    }
}

impl Mirror {
    /// The offsets in the file that `addresses` show, as far as the file goes.
    fn offsets(&self, addresses: &Range<u64>) -> Result<Range<u64>> {
        let shown = addresses.start.wrapping_sub(self.bias)..addresses.end.wrapping_sub(self.bias);
        Ok(overlap(&shown, &(0..self.inode.contents()?.len())))
    }

    /// Puts in `new` the bytes in which the mapping at `addresses` differs from `old`, which is what
    /// the file has from `start` on.
    fn merge(
        &self,
        (memory, addresses): (&Memory, &Range<u64>),
        start: u64,
        old: &[u8],
        new: &mut Option<Vec<u8>>,
    ) -> Result<()> {
        if self.writable && self.offsets(addresses)?.contains(&start) {
            let shown = memory.bytes(start.wrapping_add(self.bias), old.len() as u64)?;
            if shown.iter().zip(old).fold(0, |any, (shown, old)| any | (shown ^ old)) != 0 {
                let bytes = new.get_or_insert_with(|| old.into()).iter_mut().zip(old).zip(shown);
                bytes
                    .filter(|((_, old), shown)| old != shown)
                    .for_each(|((new, _), it)| *new = *it);
            }
        }
        Ok(())
    }

    /// Copies the file to the mapping at `addresses`, within `wanted` offsets.
    fn refresh(
        &self,
        memory: &mut Memory,
        addresses: &Range<u64>,
        wanted: &Range<u64>,
    ) -> Result<()> {
        let offsets = overlap(&self.offsets(addresses)?, wanted);
        let len = offsets.end.saturating_sub(offsets.start);
        let bytes = memory.bytes_mut(offsets.start.wrapping_add(self.bias), len)?;
        self.inode.contents()?.read(offsets.start, bytes);
        Ok(())
    }
}

/// Mirrors by their addresses.
pub type MirrorMap = RangeMap<u64, Mirror>;

#[derive(Default)]
pub struct Mirrors {
    common: MirrorMap,
    /// Those that the process has put at fixed addresses. Its children get private copies.
    pub private: MirrorMap,
}

impl Mirrors {
    pub fn add(&mut self, addresses: Range<u64>, mirror: Mirror) {
        self.map_at(addresses.start).insert(addresses, mirror);
    }

    pub fn at(&mut self, address: u64) -> Option<Mirror> {
        self.map_at(address).get(&address).cloned()
    }

    /// The common address that shows these `len` bytes of a file, if one does.
    pub fn showing(&mut self, inode: &Inode, offset: u64, len: u64, writable: bool) -> Option<u64> {
        let (addresses, mirror) = self.of(inode).find(|(addresses, mirror)| {
            let start = offset.wrapping_add(mirror.bias);
            COMMON.contains(&start) && addresses.contains(&start) && len <= addresses.end - start
        })?;
        let mirror = Mirror { writable: writable || mirror.writable, ..mirror.clone() };
        let start = offset.wrapping_add(mirror.bias);
        self.add(addresses.clone(), mirror);
        Some(start)
    }

    /// Copies a file to a mapping of zeros at `addresses`. Its holes stay untouched.
    pub fn fill(&self, memory: &mut Memory, addresses: &Range<u64>, new: &Mirror) -> Result<()> {
        self.save(memory, &new.inode, &WHOLE_FILE)?;
        let offsets = new.offsets(addresses)?;
        let pages = new.inode.contents()?.filled_pages(&offsets);
        pages.into_iter().try_for_each(|page| new.refresh(memory, addresses, &(page..page + PAGE)))
    }

    /// Lets the mirrors at `addresses` change their files.
    pub fn make_writable(&mut self, addresses: &Range<u64>) {
        for (whole, mirror) in self.within(addresses) {
            self.add(whole, Mirror { writable: true, ..mirror });
        }
    }

    /// Saves and forgets the mirrors at addresses that are about to be unmapped.
    pub fn remove(&mut self, memory: &mut Memory, addresses: &Range<u64>) -> Result<()> {
        for (whole, mirror) in self.within(addresses) {
            self.save(memory, &mirror.inode, &mirror.offsets(&overlap(&whole, addresses))?)?;
        }
        self.map_at(addresses.start).remove(addresses.clone());
        Ok(())
    }

    /// Takes into these offsets of a file what any mirror has changed, and shows that to the others.
    pub fn save(&self, memory: &mut Memory, inode: &Inode, offsets: &Range<u64>) -> Result<()> {
        let mut shown = RangeSet::new();
        for (addresses, mirror) in self.of(inode).filter(|(_, it)| it.writable) {
            let part = overlap(&mirror.offsets(addresses)?, offsets);
            shown.extend((!part.is_empty()).then_some(part.start / PAGE..part.end.div_ceil(PAGE)));
        }
        for start in shown.into_iter().flatten().map(|page| page * PAGE) {
            let (mut old, mut new) = ([0; PAGE as usize], None);
            let len = inode.contents()?.read(start, &mut old);
            self.of(inode)
                .try_for_each(|(at, it)| it.merge((memory, at), start, &old[..len], &mut new))?;
            if let Some(new) = new {
                inode.contents()?.write(start, &new)?;
                self.refresh(memory, inode, &(start..start + PAGE))?;
            }
        }
        Ok(())
    }

    /// Brings a file's mirrors up to date with these offsets of it.
    pub fn refresh(&self, memory: &mut Memory, inode: &Inode, offsets: &Range<u64>) -> Result<()> {
        self.of(inode).try_for_each(|(at, mirror)| mirror.refresh(memory, at, offsets))
    }

    fn of(&self, inode: &Inode) -> impl Iterator<Item = (&Range<u64>, &Mirror)> + use<'_> {
        let (all, number) = (self.common.iter().chain(self.private.iter()), inode.number);
        all.filter(move |(_, mirror)| mirror.inode.number == number)
    }

    fn within(&mut self, addresses: &Range<u64>) -> Vec<(Range<u64>, Mirror)> {
        let found = self.map_at(addresses.start).overlapping(addresses);
        found.map(|(whole, mirror)| (whole.clone(), mirror.clone())).collect()
    }

    fn map_at(&mut self, address: u64) -> &mut MirrorMap {
        if COMMON.contains(&address) { &mut self.common } else { &mut self.private }
    }
}
