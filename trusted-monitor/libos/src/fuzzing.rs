//! What a fuzz target needs, since it plays the program and makes many systems in one process.

use alloc::vec::Vec;
use core::mem;

use crate::fs::FileSystem;
use crate::{Machine, System};

impl System {
    /// The machine that it was started with.
    pub fn machine(&mut self) -> &mut dyn Machine {
        &mut *self.memory.machine
    }
}

/// A directory and its children hold each other.
impl Drop for FileSystem {
    fn drop(&mut self) {
        let mut left = Vec::from_iter(self.mounts.take().into_values());
        while let Some(inode) = left.pop() {
            if let Ok(mut directory) = inode.directory() {
                left.extend(mem::take(&mut directory.entries).into_values());
            }
        }
    }
}
