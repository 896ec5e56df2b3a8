//! `mmap` and its family. Linux's `PROT_` bits are the monitor's permissions.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::tree::Kind;
use hushfire_protocol::trustlet::{EXECUTE, READ, WRITE};
use linux_raw_sys::general::*;

use crate::fs::{Mirror, Node};
use crate::memory::{COMMON, Origin, PAGE, PRIVATE, Region, pages};
use crate::{Errno, Result, System};

const PERMISSIONS: u64 = READ | WRITE | EXECUTE;
const _: () =
    assert!(READ == PROT_READ as u64 && WRITE == PROT_WRITE as u64 && EXECUTE == PROT_EXEC as u64);

impl System {
    pub(super) fn map(
        &mut self,
        address: u64,
        len: u64,
        protection: u64,
        flags: u32,
        descriptor: u64,
        offset: u64,
    ) -> Result {
        let (permissions, shared) = (protection & PERMISSIONS, flags & MAP_SHARED != 0);
        if flags & MAP_TYPE == 0 || !offset.is_multiple_of(PAGE) || (offset as i64) < 0 {
            return Err(Errno::EINVAL);
        }
        let node = if flags & MAP_ANONYMOUS == 0 {
            let file = self.descriptors.file(descriptor)?;
            if !file.is_readable() || shared && permissions & WRITE != 0 && !file.is_writable() {
                return Err(Errno::EACCES);
            }
            Some(file.node().filter(|node| !node.is(S_IFDIR)).ok_or(Errno::ENODEV)?.clone())
        } else {
            None
        };
        let is_fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        let writable = permissions & WRITE != 0;
        match &node {
            _ if !shared || is_fixed => {}
            Some(Node::Scratch(inode)) => {
                return Ok(self.share_file(inode.clone(), (offset, len), writable)?.start);
            }
            Some(Node::Image(file)) if file.kind == Kind::File => {}
            _ => return Ok(self.share_zeros(len)?.start),
        }
        let private = |range: Range<u64>| (range.end <= PRIVATE.end).then_some(range);
        let range = match pages(address, len).and_then(|it| private(it).ok_or(Errno::ENOMEM)) {
            wanted if flags & MAP_FIXED != 0 => wanted?,
            Ok(wanted) if self.memory.is_free(&wanted) => wanted,
            wanted if flags & MAP_FIXED_NOREPLACE != 0 => return wanted.and(Err(Errno::EEXIST)),
            _ => self.memory.find_room(len)?,
        };
        let start = range.start;
        self.mirrors.remove(&mut self.memory, &range)?;
        match node {
            Some(Node::Scratch(inode)) if shared => {
                self.pin(&inode)?;
                // It stays writable, so that it can be refreshed.
                let file = Node::Scratch(inode.clone());
                self.map_file(range.clone(), permissions | READ | WRITE, &file, offset)?;
                self.mirrors
                    .add(range, Mirror { inode, bias: start.wrapping_sub(offset), writable });
            }
            Some(file) if file.is(S_IFREG) => self.map_file(range, permissions, &file, offset)?,
            _ if permissions == 0 && self.memory.is_free(&range) => self.memory.reserve(range),
            _ => self.memory.map(range, Region { permissions, origin: Origin::Zeros })?,
        }
        Ok(start)
    }

    /// Maps a file privately. The monitor maps only the image, so any other is copied.
    pub(crate) fn map_file(
        &mut self,
        range: Range<u64>,
        permissions: u64,
        file: &Node,
        offset: u64,
    ) -> Result<()> {
        match file {
            Node::Image(file) => {
                let len = (self.files.tree.data(*file).len() as u64).saturating_sub(offset);
                self.memory.map_image(range, permissions, *file, offset, len)
            }
            Node::Scratch(inode) => {
                let len = inode.contents()?.len();
                self.recall(inode, offset..len.min(offset + (range.end - range.start)))?;
                let bias = range.start.wrapping_sub(offset);
                let copy = Mirror { inode: inode.clone(), bias, writable: false };
                self.memory.map(range.clone(), Region { origin: Origin::Copy, ..Region::DATA })?;
                self.mirrors.fill(&mut self.memory, &range, &copy)?;
                self.memory.protect(range, permissions)
            }
        }
    }

    /// The text of `/proc/self/maps`. Only the image's files are named there.
    pub(super) fn list_mappings(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for (Range { start, end }, region) in self.memory.regions() {
            let [read, write, execute] = [(PERMISSIONS, 'r'), (WRITE, 'w'), (EXECUTE, 'x')]
                .map(|(bits, letter)| if region.permissions & bits != 0 { letter } else { '-' });
            let (offset, file) = match region.origin {
                Origin::Image { file, bias } => {
                    (start.wrapping_sub(bias), self.files.tree.node(file.into()).map(Node::Image))
                }
                Origin::Zeros | Origin::Copy => (0, None),
            };
            let inode = file.as_ref().map_or(0, Node::number);
            let line = format!(
                "{start:08x}-{end:08x} {read}{write}{execute}p {offset:08x} 00:00 {inode} "
            );
            let path = file.map(|file| self.files.path_of(&file)).transpose()?;
            text.extend([line.as_bytes(), &path.unwrap_or_default(), b"\n"].concat());
        }
        Ok(text)
    }

    pub(super) fn unmap(&mut self, address: u64, len: u64) -> Result {
        let range = pages(address, len).map_err(|_| Errno::EINVAL)?;
        if COMMON.contains(&address) {
            return self.unshare(range).map(|()| 0);
        }
        self.mirrors.remove(&mut self.memory, &range)?;
        self.memory.unmap(range).map(|()| 0)
    }

    pub(super) fn protect(&mut self, address: u64, len: u64, protection: u64) -> Result {
        if len != 0 && protection & WRITE != 0 {
            self.mirrors.make_writable(&pages(address, len)?);
        }
        if len != 0 && !COMMON.contains(&address) {
            self.memory.protect(pages(address, len)?, protection & PERMISSIONS)?;
        }
        Ok(0)
    }

    pub(super) fn advise(&mut self, address: u64, len: u64, advice: u32) -> Result {
        match advice {
            // Libraries try a wrong one, to learn whether the system really takes advice.
            _ if advice > MADV_COLLAPSE => return Err(Errno::EINVAL),
            _ if len == 0 => {}
            MADV_DONTNEED | MADV_FREE => self.memory.discard(pages(address, len)?)?,
            MADV_WIPEONFORK => {
                let range = pages(address, len)?;
                let region = self.memory.region(&range).filter(|it| it.origin == Origin::Zeros);
                region.ok_or(Errno::EINVAL)?;
                self.memory.layout.wiped_on_fork.insert(range);
            }
            MADV_KEEPONFORK => self.memory.layout.wiped_on_fork.remove(pages(address, len)?),
            _ => {}
        }
        Ok(0)
    }

    pub(super) fn remap(&mut self, address: u64, old_len: u64, len: u64, flags: u32) -> Result {
        let old = pages(address, old_len)?;
        let region = self.memory.region(&old).ok_or(Errno::EFAULT)?;
        if flags & !MREMAP_MAYMOVE != 0 || len == 0 {
            return Err(Errno::EINVAL);
        }
        let in_place = pages(address, len)?;
        if in_place.end <= old.end {
            if in_place.end < old.end {
                self.unmap(in_place.end, old.end - in_place.end)?;
            }
            return Ok(address);
        }
        let added = old.end..in_place.end;
        if region.origin == Origin::Zeros && self.memory.is_free(&added) {
            return self.memory.map(added, region).map(|()| address);
        } else if flags != MREMAP_MAYMOVE {
            return Err(Errno::ENOMEM);
        }
        let new = match self.mirrors.at(address) {
            Some(Mirror { inode, bias, writable }) => {
                self.share_file(inode, (address.wrapping_sub(bias), len), writable)?
            }
            None if COMMON.contains(&address) => {
                let new = self.share_zeros(len)?;
                self.move_data(old, new.start).map(|()| new)?
            }
            None if region == Region::DATA => {
                let new = self.memory.find_room(len)?;
                self.memory.map(new.clone(), region)?;
                self.move_data(old, new.start).map(|()| new)?
            }
            None => return Err(Errno::ENOMEM),
        };
        self.unmap(address, old_len)?;
        Ok(new.start)
    }

    /// Frees pages as it goes, so that a large block is never in memory twice.
    fn move_data(&mut self, from: Range<u64>, to: u64) -> Result<()> {
        const STRIDE: u64 = 4 << 20;
        for offset in (0..from.end - from.start).step_by(PAGE as usize) {
            let page: [u8; PAGE as usize] = self.memory.read(from.start + offset)?;
            self.memory.write(to + offset, &page)?;
            let done = offset + PAGE;
            if done.is_multiple_of(STRIDE) {
                self.memory.discard(from.start + done - STRIDE..from.start + done)?;
            }
        }
        Ok(())
    }
}
