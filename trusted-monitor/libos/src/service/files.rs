//! What the system calls on files do besides, if the file is in a service's volume.

use alloc::rc::Rc;
use core::ops::Range;

use linux_raw_sys::general::{MS_SYNC, O_DSYNC};

use super::saving::POLL;
use super::volume::Volume;
use crate::fs::{Inode, Node, WHOLE_FILE};
use crate::memory::pages;
use crate::threads::Storing;
use crate::{BLOCKED_RESTARTABLE, Errno, Machine, Result, System};

impl System {
    pub(crate) fn add_to_volume(&mut self, inode: &Rc<Inode>) {
        self.service.iter_mut().for_each(|service| service.volume.add(inode));
    }

    /// Brings these offsets of a file into memory, before they are read or written.
    pub(crate) fn recall(&mut self, inode: &Rc<Inode>, offsets: Range<u64>) -> Result<()> {
        self.volume_of(inode)
            .map_or(Ok(()), |(volume, machine)| volume.recall(machine, inode, offsets))
    }

    /// Lets these offsets of a file leave memory again, once they have been written.
    pub(crate) fn note_written(&mut self, inode: &Rc<Inode>, offsets: &Range<u64>) {
        self.volume_of(inode).into_iter().for_each(|it| it.0.note_written(inode, offsets));
    }

    /// Brings a whole file into memory for good, since a shared mapping can change it at any time.
    pub(crate) fn pin(&mut self, inode: &Rc<Inode>) -> Result<()> {
        if let Some((volume, _)) = self.volume_of(inode) {
            volume.pinned.insert(inode.number, Rc::downgrade(inode));
        }
        self.recall(inode, WHOLE_FILE)
    }

    /// Makes a `write` of any kind. First it waits for room, and afterwards for a save if it has to.
    pub(crate) fn write_through(
        &mut self,
        descriptor: u64,
        must_save: bool,
        write: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        if let Some(Storing::Save { result, .. }) = self.threads.current.storing {
            return self.await_save(result);
        }
        let file = self.descriptors.file(descriptor)?;
        let inode = file.node().and_then(|node| node.scratch().ok());
        let Some((volume, machine)) = inode.and_then(|it| self.volume_of(it)) else {
            return write(self);
        };
        match volume.make_room(machine) {
            Err(Errno::EAGAIN) => {
                let (thread, now) = (&mut self.threads.current, self.clock.monotonic());
                (thread.storing, thread.deadline) = (Some(Storing::Room), Some(now + POLL));
                return Err(BLOCKED_RESTARTABLE);
            }
            other => other?,
        }
        self.threads.current.stop_waiting();
        let len = write(self)?;
        if must_save || file.has(O_DSYNC) { self.await_save(len) } else { Ok(len) }
    }

    /// `fsync`.
    pub(crate) fn synchronise(&mut self, file: Option<&Node>) -> Result {
        let Some(Node::Scratch(inode)) = file.filter(|it| it.is_durable()) else { return Ok(0) };
        if self.threads.current.storing.is_none() {
            // The save may begin in another process's turn, which does not see this one's mappings.
            self.mirrors.save(&mut self.memory, inode, &WHOLE_FILE)?;
        }
        self.await_save(0)
    }

    /// `msync`. A file takes in its mapping's changes whenever it is read.
    pub(crate) fn synchronise_mapping(&mut self, address: u64, len: u64, flags: u32) -> Result {
        let range = pages(address, len.max(1))?;
        let Some(mirror) = self.mirrors.at(address) else { return Ok(0) };
        if self.threads.current.storing.is_none() {
            let offsets =
                range.start.wrapping_sub(mirror.bias)..range.end.wrapping_sub(mirror.bias);
            self.mirrors.save(&mut self.memory, &mirror.inode, &offsets)?;
        }
        self.synchronise(Some(&Node::Scratch(mirror.inode)).filter(|_| flags & MS_SYNC != 0))
    }

    /// Blocks until the volume has been saved as it is now, and then gives `result`.
    pub(crate) fn await_save(&mut self, result: u64) -> Result {
        let Some(service) = &mut self.service else { return Ok(result) };
        let number = match self.threads.current.storing {
            Some(Storing::Save { number, .. }) => number,
            _ => service.volume.want(),
        };
        self.threads.current.storing = Some(Storing::Save { number, result });
        service.volume.outcome(number).ok_or(BLOCKED_RESTARTABLE)?.map(|()| result)
    }

    fn volume_of(&mut self, inode: &Inode) -> Option<(&mut Volume, &mut dyn Machine)> {
        let service = self.service.as_mut().filter(|_| inode.is_durable.get())?;
        Some((&mut service.volume, &mut *self.memory.machine))
    }
}
