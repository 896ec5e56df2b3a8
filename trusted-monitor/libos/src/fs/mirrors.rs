//! Shared mappings of scratch files.
//!
//! The monitor cannot show one page at two addresses, so such a mapping is a copy. It is saved to
//! the file before the file is read and before it is unmapped, and it is refreshed after the file
//! is written.

use alloc::rc::Rc;
use core::ops::Range;

use rangemap::RangeMap;

use super::Inode;
use crate::Result;
use crate::memory::{Memory, PAGE, overlap};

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

    fn save(&self, memory: &Memory, offsets: Range<u64>) -> Result<()> {
        if self.writable && !offsets.is_empty() {
            let bytes =
                memory.bytes(offsets.start.wrapping_add(self.bias), offsets.end - offsets.start)?;
            self.inode.contents()?.write(offsets.start, bytes)?;
        }
        Ok(())
    }

    /// Copies the file to a mapping of zeros at `addresses`. Its holes stay untouched.
    pub fn fill(&self, memory: &mut Memory, addresses: &Range<u64>) -> Result<()> {
        let offsets = self.offsets(addresses)?;
        let pages = self.inode.contents()?.filled_pages(&offsets);
        pages.into_iter().try_for_each(|page| self.refresh(memory, addresses, &(page..page + PAGE)))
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

#[derive(Default)]
pub struct Mirrors(RangeMap<u64, Mirror>);

impl Mirrors {
    pub fn add(&mut self, addresses: Range<u64>, mirror: Mirror) {
        self.0.insert(addresses, mirror);
    }

    pub fn at(&self, address: u64) -> Option<Mirror> {
        self.0.get(&address).cloned()
    }

    /// Saves and forgets the mirrors at addresses that are about to be unmapped.
    pub fn remove(&mut self, memory: &Memory, addresses: &Range<u64>) -> Result<()> {
        for (whole, mirror) in self.0.overlapping(addresses) {
            mirror.save(memory, mirror.offsets(&overlap(whole, addresses))?)?;
        }
        self.0.remove(addresses.clone());
        Ok(())
    }

    /// Brings these offsets of a file up to date with its mirrors.
    pub fn save(&self, memory: &Memory, inode: &Inode, offsets: &Range<u64>) -> Result<()> {
        self.of(inode).try_for_each(|(at, it)| it.save(memory, overlap(&it.offsets(at)?, offsets)))
    }

    /// Brings a file's mirrors up to date with these offsets of it.
    pub fn refresh(&self, memory: &mut Memory, inode: &Inode, offsets: &Range<u64>) -> Result<()> {
        self.of(inode).try_for_each(|(at, mirror)| mirror.refresh(memory, at, offsets))
    }

    fn of(&self, inode: &Inode) -> impl Iterator<Item = (&Range<u64>, &Mirror)> {
        self.0.iter().filter(move |(_, mirror)| mirror.inode.number == inode.number)
    }
}
