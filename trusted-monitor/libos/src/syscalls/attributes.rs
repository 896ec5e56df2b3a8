//! Reading and changing what is known about a file.

use linux_raw_sys::general::*;

use super::open::Path;
use super::system::{NOMINAL_MEMORY, keep_identity};
use crate::abi::{Buffer, Stat, Timespec};
use crate::fs::{CHUNK, Node};
use crate::memory::PAGE;
use crate::{Errno, Result, System};

const STREAM_DEVICE: u64 = 3;
/// `ST_RDONLY`, in `struct statfs`.
const READ_ONLY: u64 = 1;

/// Checks `R_OK`, `W_OK` and `X_OK` against the owner's permissions: the function owns every file.
pub fn permit(node: &Node, wanted: u32) -> Result<()> {
    if wanted & W_OK != 0 && !node.is(S_IFCHR) {
        node.scratch()?;
    }
    if (node.mode() >> 6) & wanted == wanted { Ok(()) } else { Err(Errno::EACCES) }
}

impl System {
    pub(super) fn stat(&mut self, path: Path, address: u64) -> Result {
        let open =
            self.descriptors.file(path.directory).ok().filter(|_| self.names_descriptor(path));
        let stat = match open.filter(|file| file.node().is_none()) {
            None => self.files.stat(&self.node(path)?),
            Some(file) => {
                let is_socket = file.stream().is_some_and(|it| it.is_socket());
                let file_type = if is_socket { S_IFSOCK } else { S_IFIFO };
                Stat::new(STREAM_DEVICE, file.number(), file_type | 0o600, 0)
            }
        };
        self.memory.write(address, &stat)
    }

    pub(super) fn stat_file_system(&mut self, path: Path, address: u64) -> Result {
        let blocks = NOMINAL_MEMORY / PAGE;
        let (free, flags) = match self.node(path)? {
            Node::Image(_) => (0, READ_ONLY),
            Node::Scratch(_) => (blocks, 0),
        };
        let (kind, name_limit) = (TMPFS_MAGIC.into(), NAME_MAX.into());
        let statfs =
            [kind, PAGE, blocks, free, free, blocks, free, 0, name_limit, PAGE, flags, 0, 0, 0, 0];
        self.memory.write(address, &statfs)
    }

    pub(super) fn access(&mut self, path: Path, wanted: u32) -> Result {
        permit(&self.node(path)?, wanted).map(|()| 0)
    }

    pub(super) fn read_link(&mut self, path: Path, buffer: Buffer) -> Result {
        let node = self.node(Path { flags: AT_SYMLINK_NOFOLLOW, ..path })?;
        let mut target = self.files.target(&node).ok_or(Errno::EINVAL)?;
        target.truncate(buffer.len as usize);
        self.memory.write(buffer.address, &target[..])?;
        Ok(target.len() as u64)
    }

    pub(super) fn change_mode(&mut self, path: Path, mode: u32) -> Result {
        self.node(path)?.scratch()?.permissions.set(mode & 0o7777);
        Ok(0)
    }

    pub(super) fn change_owner(&mut self, path: Path, user_and_group: [u64; 2]) -> Result {
        self.node(path)?.scratch()?;
        keep_identity(&user_and_group)
    }

    pub(super) fn change_times(&mut self, path: Path, times: u64) -> Result {
        let node = self.node(path)?;
        let inode = node.scratch()?;
        let now = Timespec::from_nanos(self.clock.unix());
        let times: [Timespec; 2] = self.memory.read_optional(times)?.unwrap_or([now; 2]);
        for (field, time) in [&inode.accessed, &inode.modified].into_iter().zip(times) {
            match time.0[1] as u32 {
                UTIME_OMIT => {}
                UTIME_NOW => field.set(now),
                _ => field.set(time),
            }
        }
        Ok(0)
    }

    pub(super) fn truncate(&mut self, path: Path, len: u64) -> Result {
        let node = self.node(path)?;
        permit(&node, W_OK)?;
        self.resize(&node, len)
    }

    pub(super) fn truncate_open(&mut self, descriptor: u64, len: u64) -> Result {
        let file = self.descriptors.file(descriptor)?;
        let node = file.node().filter(|node| file.is_writable() && node.is(S_IFREG));
        self.resize(node.ok_or(Errno::EINVAL)?, len)
    }

    pub(super) fn resize(&mut self, node: &Node, len: u64) -> Result {
        i64::try_from(len).map_err(|_| Errno::EINVAL)?;
        let inode = node.scratch()?;
        let old_len = inode.contents()?.len();
        // The chunk that is cut in two changes.
        self.recall(inode, len..len.next_multiple_of(CHUNK))?;
        inode.contents()?.resize(len)?;
        inode.touch(self.clock.unix());
        self.mirrors.refresh(&mut self.memory, inode, &(old_len..len))?;
        Ok(0)
    }
}
