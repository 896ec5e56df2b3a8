//! Advisory locks on files: those of `fcntl`, on ranges, and those of `flock`.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use crate::descriptors::OpenFile;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Process(u32),
    /// The open file, as with `F_OFD_SETLK`.
    File,
    /// The same, for `flock`, whose locks do not conflict with the others.
    Flock,
}

#[derive(Clone)]
pub struct Lock {
    pub owner: Owner,
    /// What it was taken through. It ends with that.
    file: Weak<OpenFile>,
    inode: u64,
    pub range: Range<u64>,
    pub is_exclusive: bool,
}

impl Lock {
    pub fn new(owner: Owner, file: &Rc<OpenFile>, range: Range<u64>, is_exclusive: bool) -> Self {
        Self { owner, file: Rc::downgrade(file), inode: file.number(), range, is_exclusive }
    }

    fn has_owner_of(&self, other: &Self) -> bool {
        let is_same = matches!(self.owner, Owner::Process(_)) || self.file.ptr_eq(&other.file);
        self.inode == other.inode && self.owner == other.owner && is_same
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.inode == other.inode
            && (self.owner == Owner::Flock) == (other.owner == Owner::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && (self.range.start < other.range.end && other.range.start < self.range.end)
            && !self.has_owner_of(other)
    }
}

#[derive(Default)]
pub struct Locks(Vec<Lock>);

impl Locks {
    /// A lock that is in the way of `wanted`.
    pub fn obstacle(&mut self, wanted: &Lock) -> Option<&Lock> {
        self.0.retain(|lock| lock.file.strong_count() > 0);
        self.0.iter().find(|lock| lock.conflicts_with(wanted))
    }

    /// Takes a lock that has no obstacle, in place of what its owner had there.
    pub fn take(&mut self, lock: Lock) {
        self.unlock(&lock);
        self.0.push(lock);
    }

    /// Gives up what the owner of `freed` has in its range.
    pub fn unlock(&mut self, freed: &Lock) {
        for lock in mem::take(&mut self.0) {
            if !lock.has_owner_of(freed) {
                self.0.push(lock);
                continue;
            }
            let Range { start, end } = lock.range;
            let around = [start..end.min(freed.range.start), start.max(freed.range.end)..end];
            let kept = around.into_iter().filter(|range| !range.is_empty());
            self.0.extend(kept.map(|range| Lock { range, ..lock.clone() }));
        }
    }

    /// Gives up a process's locks on one file, or on all.
    pub fn release(&mut self, pid: u32, inode: Option<u64>) {
        let is_meant = |lock: &Lock| inode.is_none_or(|it| it == lock.inode);
        self.0.retain(|lock| lock.owner != Owner::Process(pid) || !is_meant(lock));
    }

    /// Follows the first process to its new pid.
    pub fn inherit(&mut self, old: u32, new: u32) {
        let held = self.0.iter_mut().filter(|lock| lock.owner == Owner::Process(old));
        held.for_each(|lock| lock.owner = Owner::Process(new));
    }
}
