//! Reading, writing and seeking.

use core::cell::Cell;

use hushfire_protocol::tree::Kind;
use linux_raw_sys::general::{
    O_APPEND, O_NONBLOCK, SEEK_CUR, SEEK_END, SEEK_SET, SIGPIPE, UIO_MAXIOV,
};
use rand_core::Rng;

use crate::abi::Buffer;
use crate::descriptors::{MAX_EVENT_COUNT, Object, OpenFile};
use crate::fs::Node;
use crate::{BLOCKED_RESTARTABLE, Errno, Result, System};

/// Turns "not now" into waiting, for a caller that is `blocking`.
pub fn or_block(result: Result<usize>, blocking: bool) -> Result {
    match result {
        Err(Errno::EAGAIN) if blocking => Err(BLOCKED_RESTARTABLE),
        other => other.map(|len| len as u64),
    }
}

/// Transfers at `offset`, or else at the file's `position`, which then moves.
fn positioned(
    position: &Cell<u64>,
    offset: Option<u64>,
    transfer: impl FnOnce(u64) -> Result<usize>,
) -> Result<usize> {
    let start = offset.unwrap_or(position.get());
    i64::try_from(start).map_err(|_| Errno::EINVAL)?;
    let len = transfer(start)?;
    if offset.is_none() {
        position.set(start + len as u64);
    }
    Ok(len)
}

impl System {
    pub(super) fn read(&mut self, descriptor: u64, buffer: Buffer, offset: Option<u64>) -> Result {
        let file = self.descriptors.file(descriptor)?;
        let result = match &file.object {
            _ if !file.is_readable() => Err(Errno::EBADF),
            Object::Node { node, position, .. } => {
                positioned(position, offset, |start| self.read_node(node, start, buffer))
            }
            _ if offset.is_some() => Err(Errno::ESPIPE),
            Object::Input => return self.read_input(buffer.address, buffer.len),
            Object::Stream(stream) => {
                stream.read(self.memory.bytes_mut(buffer.address, buffer.len)?)
            }
            Object::Event { count, .. } if count.get() == 0 => Err(Errno::EAGAIN),
            Object::Event { count, semaphore } if buffer.len >= 8 => {
                let taken = if *semaphore { 1 } else { count.get() };
                self.memory.write(buffer.address, &taken)?;
                count.set(count.get() - taken);
                Ok(8)
            }
            _ => Err(Errno::EINVAL),
        };
        or_block(result, !file.has(O_NONBLOCK))
    }

    pub(super) fn write(&mut self, descriptor: u64, buffer: Buffer, offset: Option<u64>) -> Result {
        let file = self.descriptors.file(descriptor)?;
        let blocking = !file.has(O_NONBLOCK);
        let bytes = self.memory.bytes(buffer.address, buffer.len)?;
        let result = match &file.object {
            _ if !file.is_writable() => Err(Errno::EBADF),
            Object::Node { node, position, .. } => {
                if file.has(O_APPEND) && offset.is_none() {
                    position.set(self.files.stat(node).size);
                }
                positioned(position, offset, |start| self.write_node(node, start, buffer))
            }
            _ if offset.is_some() => Err(Errno::ESPIPE),
            Object::Output => return self.write_output(buffer),
            Object::Log => {
                self.log.append(&*self.memory.machine, bytes);
                Ok(bytes.len())
            }
            Object::Stream(stream) => stream.write(bytes, blocking),
            Object::Event { count, .. } if buffer.len >= 8 => {
                let sum = count.get().saturating_add(self.memory.read(buffer.address)?);
                (sum <= MAX_EVENT_COUNT).then(|| count.set(sum)).map(|()| 8).ok_or(Errno::EAGAIN)
            }
            _ => Err(Errno::EINVAL),
        };
        if result == Err(Errno::EPIPE) {
            self.raise(SIGPIPE);
        }
        or_block(result, blocking)
    }

    /// Runs `transfer` on each of an array of buffers, with how many bytes came before it.
    pub(super) fn vectored(
        &mut self,
        buffers: u64,
        count: u64,
        transfer: impl Fn(&mut Self, Buffer, u64) -> Result,
    ) -> Result {
        if count > UIO_MAXIOV.into() {
            return Err(Errno::EINVAL);
        }
        let mut total = 0;
        for index in 0..count {
            let buffer: Buffer = self.memory.read_element(buffers, index)?;
            match transfer(self, buffer, total) {
                Ok(len) if len == buffer.len => total += len,
                Ok(len) => return Ok(total + len),
                Err(_) if total > 0 => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(total)
    }

    pub(super) fn seek(&mut self, descriptor: u64, offset: i64, whence: u32) -> Result {
        let file = self.descriptors.file(descriptor)?;
        let Object::Node { position, .. } = &file.object else { return Err(Errno::ESPIPE) };
        position.set(self.position_of(&file, offset, whence)?);
        Ok(position.get())
    }

    pub(super) fn position_of(&self, file: &OpenFile, offset: i64, whence: u32) -> Result {
        let base = match (whence, &file.object) {
            (SEEK_SET, _) => 0,
            (SEEK_CUR, Object::Node { position, .. }) => position.get(),
            (SEEK_END, Object::Node { node, .. }) => self.files.stat(node).size,
            _ => return Err(Errno::EINVAL),
        };
        let target = (base as i64).checked_add(offset).and_then(|it| u64::try_from(it).ok());
        target.ok_or(Errno::EINVAL)
    }

    fn read_node(&mut self, node: &Node, start: u64, buffer: Buffer) -> Result<usize> {
        if let Node::Scratch(inode) = node {
            let offsets = start..start.saturating_add(buffer.len).min(inode.contents()?.len());
            self.recall(inode, offsets.clone())?;
            self.mirrors.save(&mut self.memory, inode, &offsets)?;
        }
        let bytes = self.memory.bytes_mut(buffer.address, buffer.len)?;
        match node {
            Node::Scratch(inode) => return Ok(inode.contents()?.read(start, bytes)),
            Node::Image(node) => match node.kind {
                Kind::Zero => bytes.fill(0),
                Kind::Random => self.random.fill_bytes(bytes),
                Kind::Directory | Kind::Scratch => return Err(Errno::EISDIR),
                _ => {
                    let rest =
                        self.files.tree.data(*node).get(start as usize..).unwrap_or_default();
                    let len = rest.len().min(bytes.len());
                    bytes[..len].copy_from_slice(&rest[..len]);
                    return Ok(len);
                }
            },
        }
        Ok(bytes.len())
    }

    fn write_node(&mut self, node: &Node, start: u64, buffer: Buffer) -> Result<usize> {
        // Of the image's nodes, only devices can be opened for writing.
        let Node::Scratch(inode) = node else { return Ok(buffer.len as usize) };
        self.recall(inode, start..start.saturating_add(buffer.len))?;
        // A mapping must show zeros in a gap that this leaves, whatever it had past the end.
        let first = inode.contents()?.len().min(start);
        let len = inode.contents()?.write(start, self.memory.bytes(buffer.address, buffer.len)?)?;
        inode.touch(self.clock.unix());
        self.note_written(inode, &(start..start + len as u64));
        self.mirrors.refresh(&mut self.memory, inode, &(first..start + len as u64))?;
        Ok(len)
    }
}
