//! Taking and testing locks.

use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::fs::WHOLE_FILE;
use crate::locks::{Lock, Owner};
use crate::{BLOCKED_RESTARTABLE, Errno, Result, System};

/// `struct flock`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    kind: u16,
    whence: u16,
    padding: u32,
    start: i64,
    len: i64,
    pid: u64,
}

impl System {
    /// `fcntl`, with one of its six commands for locks.
    pub(super) fn lock_range(&mut self, descriptor: u64, command: u32, address: u64) -> Result {
        let (file, request) = (self.descriptors.file(descriptor)?, self.memory.read(address)?);
        let Request { kind, whence, start, len, .. } = request;
        let start = self.position_of(&file, start, whence.into())?;
        let other_end = start.checked_add_signed(len).ok_or(Errno::EINVAL)?;
        let range = start.min(other_end)..if len == 0 { u64::MAX } else { start.max(other_end) };
        let is_own = matches!(command, F_GETLK | F_SETLK | F_SETLKW);
        let owner = if is_own { Owner::Process(self.identity.pid) } else { Owner::File };
        let lock = Lock::new(owner, &file, range, u32::from(kind) == F_WRLCK);
        match (command, u32::from(kind)) {
            (F_GETLK | F_OFD_GETLK, _) => {
                let free = Request { kind: F_UNLCK as u16, ..request };
                self.memory.write(address, &self.locks.obstacle(&lock).map_or(free, describe))
            }
            (_, F_UNLCK) => self.unlock(&lock),
            (_, F_RDLCK | F_WRLCK) => self.lock(lock, matches!(command, F_SETLKW | F_OFD_SETLKW)),
            _ => Err(Errno::EINVAL),
        }
    }

    /// `flock`.
    pub(super) fn lock_file(&mut self, descriptor: u64, operation: u32) -> Result {
        let (file, kind) = (self.descriptors.file(descriptor)?, operation & !LOCK_NB);
        let lock = Lock::new(Owner::Flock, &file, WHOLE_FILE, kind == LOCK_EX);
        match kind {
            LOCK_UN => self.unlock(&lock),
            // Two that both want more than they share would wait for each other.
            LOCK_SH | LOCK_EX => self.unlock(&lock).and(self.lock(lock, operation & LOCK_NB == 0)),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Closing any descriptor of a file ends the process's locks on it.
    pub(super) fn close(&mut self, descriptor: u64) -> Result {
        self.locks.release(self.identity.pid, Some(self.descriptors.file(descriptor)?.number()));
        self.descriptors.close(descriptor)
    }

    fn lock(&mut self, lock: Lock, waits: bool) -> Result {
        if self.locks.obstacle(&lock).is_some() {
            return Err(if waits { BLOCKED_RESTARTABLE } else { Errno::EAGAIN });
        }
        self.locks.take(lock);
        Ok(0)
    }

    fn unlock(&mut self, lock: &Lock) -> Result {
        self.locks.unlock(lock);
        Ok(0)
    }
}

fn describe(Lock { owner, range, is_exclusive, .. }: &Lock) -> Request {
    Request {
        kind: if *is_exclusive { F_WRLCK } else { F_RDLCK } as u16,
        whence: SEEK_SET as u16,
        padding: 0,
        start: range.start as i64,
        len: if range.end == u64::MAX { 0 } else { (range.end - range.start) as i64 },
        pid: if let Owner::Process(pid) = owner { *pid } else { u32::MAX }.into(),
    }
}
