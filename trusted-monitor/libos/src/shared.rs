//! Shared mappings. They lie at [`COMMON`] addresses, so every process sees the very same pages.
//!
//! A part of a file that is mapped already is given its old address again. Pages are freed once no
//! process has them mapped.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::trustlet::{EXECUTE, READ, WRITE};
use rangemap::RangeSet;

use crate::fs::{Inode, Mirror};
use crate::memory::{COMMON, Origin, Region, pages};
use crate::{Result, System};

/// One process's `mprotect` must not bind the others, so everything is allowed.
const SHARED: Region = Region { permissions: READ | WRITE | EXECUTE, origin: Origin::Copy };

impl System {
    /// Maps `len` bytes of zeros.
    pub(crate) fn share_zeros(&mut self, len: u64) -> Result<Range<u64>> {
        let range = self.memory.find_room_in(COMMON, len)?;
        self.memory.map(range.clone(), SHARED)?;
        self.memory.layout.shares.push(range.clone());
        Ok(range)
    }

    /// Maps `len` bytes of a file.
    pub(crate) fn share_file(
        &mut self,
        inode: Rc<Inode>,
        (offset, len): (u64, u64),
        writable: bool,
    ) -> Result<Range<u64>> {
        self.pin(&inode)?;
        if let Some(start) = self.mirrors.showing(&inode, offset, len, writable) {
            let range = pages(start, len)?;
            self.memory.layout.shares.push(range.clone());
            return Ok(range);
        }
        let range = self.share_zeros(len)?;
        let mirror = Mirror { inode, bias: range.start.wrapping_sub(offset), writable };
        self.mirrors.fill(&mut self.memory, &range, &mirror)?;
        self.mirrors.add(range.clone(), mirror);
        Ok(range)
    }

    /// Unmaps `range` once.
    pub(crate) fn unshare(&mut self, range: Range<u64>) -> Result<()> {
        let shares = &mut self.memory.layout.shares;
        match shares.iter().position(|it| *it == range) {
            Some(index) => drop(shares.swap_remove(index)),
            None => {
                let around = |it: &Range<u64>| {
                    [it.start..it.end.min(range.start), it.start.max(range.end)..it.end]
                };
                *shares = shares.iter().flat_map(around).filter(|it| !it.is_empty()).collect();
            }
        }
        self.free_unshared(&range)
    }

    /// Frees the parts of `range` that no process has mapped.
    pub(crate) fn free_unshared(&mut self, range: &Range<u64>) -> Result<()> {
        let shared: RangeSet<_> = self.layouts().flat_map(|it| &it.shares).cloned().collect();
        shared.gaps(range).collect::<Vec<_>>().into_iter().try_for_each(|unshared| {
            self.mirrors.remove(&mut self.memory, &unshared)?;
            self.memory.unmap(unshared)
        })
    }
}
