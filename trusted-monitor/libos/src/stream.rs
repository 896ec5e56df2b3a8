//! Pipes, and the two of them that make a connected socket.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general::{POLLERR, POLLHUP, POLLIN, POLLOUT};

use crate::descriptors::OpenFile;
use crate::socket::Socket;
use crate::{Errno, Result};

const CAPACITY: usize = 64 << 10;

#[derive(Default)]
struct Pipe {
    bytes: RefCell<VecDeque<u8>>,
    /// How many bytes have left it.
    taken: Cell<u64>,
    /// Files on their way, each batch with the position of the byte that it was sent with.
    files: RefCell<VecDeque<(u64, Vec<Rc<OpenFile>>)>>,
    /// One of its ends is closed.
    broken: Cell<bool>,
}

impl Pipe {
    fn written(&self) -> u64 {
        self.taken.get() + self.bytes.borrow().len() as u64
    }
}

/// One end of a pipe, or of a socket pair, which has a pipe each way.
pub struct Stream {
    incoming: Option<Rc<Pipe>>,
    outgoing: Option<Rc<Pipe>>,
    /// What a socket has beside its pipes, unless it is one of a plain pair.
    pub socket: Option<Box<RefCell<Socket>>>,
}

impl Stream {
    fn new(incoming: Option<Rc<Pipe>>, outgoing: Option<Rc<Pipe>>) -> Self {
        Self { incoming, outgoing, socket: None }
    }

    /// The reading end, and the writing end.
    pub fn pipe() -> [Self; 2] {
        let pipe = Some(Rc::default());
        [Self::new(pipe.clone(), None), Self::new(None, pipe)]
    }

    pub fn socket_pair() -> [Self; 2] {
        let (there, back) = (Some(Rc::default()), Some(Rc::default()));
        [Self::new(back.clone(), there.clone()), Self::new(there, back)]
    }

    pub fn is_socket(&self) -> bool {
        self.incoming.is_some() && self.outgoing.is_some()
    }

    pub fn available(&self) -> usize {
        self.incoming.as_ref().map_or(0, |pipe| pipe.bytes.borrow().len())
    }

    /// Whether the other end has no room to write.
    pub fn is_backed_up(&self) -> bool {
        self.available() >= CAPACITY
    }

    /// As [`Stream::read`], but leaves the bytes in the pipe.
    pub fn peek(&self, buffer: &mut [u8]) -> Result<usize> {
        let pipe = self.incoming.as_ref().ok_or(Errno::EBADF)?;
        let bytes = pipe.bytes.borrow();
        if bytes.is_empty() && !buffer.is_empty() && !pipe.broken.get() {
            return Err(Errno::EAGAIN);
        }
        let mut len = 0;
        for part in <[&[u8]; 2]>::from(bytes.as_slices()) {
            let part = &part[..part.len().min(buffer.len() - len)];
            buffer[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        }
        Ok(len)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        self.peek(buffer).inspect(|&len| self.discard(len))
    }

    /// Drops this many of the bytes that are available.
    pub fn discard(&self, len: usize) {
        if let Some(pipe) = &self.incoming {
            pipe.bytes.borrow_mut().drain(..len);
            pipe.taken.update(|taken| taken + len as u64);
        }
    }

    /// Sends `files` with the last `len` bytes that were written.
    pub fn enclose(&self, files: Vec<Rc<OpenFile>>, len: u64) {
        if let Some(pipe) = self.outgoing.as_ref().filter(|_| !files.is_empty() && len > 0) {
            pipe.files.borrow_mut().push_back((pipe.written() - len, files));
        }
    }

    /// The files that came with bytes that have been read.
    pub fn take_enclosed(&self) -> Vec<Rc<OpenFile>> {
        let Some(pipe) = &self.incoming else { return Vec::new() };
        let mut files = pipe.files.borrow_mut();
        let arrived = files.iter().take_while(|(at, _)| *at < pipe.taken.get()).count();
        files.drain(..arrived).flat_map(|(_, batch)| batch).collect()
    }

    /// A count that rises whenever there may be something new to read, or new room to write.
    pub fn activity(&self) -> u64 {
        let broken = |pipe: &Pipe| u64::from(pipe.broken.get());
        self.incoming.as_ref().map_or(0, |pipe| pipe.written() + broken(pipe))
            + self.outgoing.as_ref().map_or(0, |pipe| pipe.taken.get() + broken(pipe))
            + self.socket.as_ref().map_or(0, |socket| socket.borrow().arrivals)
    }

    /// A pipe that has any room takes all of a `blocking` write, which must not come back short.
    pub fn write(&self, buffer: &[u8], blocking: bool) -> Result<usize> {
        let pipe = self.outgoing.as_ref().ok_or(Errno::EBADF)?;
        let mut bytes = pipe.bytes.borrow_mut();
        if pipe.broken.get() {
            return Err(Errno::EPIPE);
        } else if bytes.len() >= CAPACITY {
            return Err(Errno::EAGAIN);
        }
        let len = if blocking { buffer.len() } else { buffer.len().min(CAPACITY) };
        bytes.extend(&buffer[..len]);
        Ok(len)
    }

    pub fn shut_down(&self, reading: bool, writing: bool) {
        let ends = [
            self.incoming.as_ref().filter(|_| reading),
            self.outgoing.as_ref().filter(|_| writing),
        ];
        ends.into_iter().flatten().for_each(|pipe| pipe.broken.set(true));
    }

    /// The `poll` events that hold now.
    pub fn events(&self) -> u32 {
        if let Some(socket) = &self.socket
            && let Some(backlog) = &socket.borrow().backlog
        {
            return if backlog.is_empty() { 0 } else { POLLIN };
        }
        let broken = |end: &Option<Rc<Pipe>>| end.as_ref().map(|pipe| pipe.broken.get());
        let ending = match (broken(&self.incoming), broken(&self.outgoing)) {
            (Some(true), None) => POLLHUP,
            (None, Some(true)) => POLLERR,
            (Some(true), Some(true)) => POLLIN | POLLOUT | POLLHUP,
            (Some(true), Some(false)) => POLLIN,
            _ => 0,
        };
        let has_room =
            self.outgoing.as_ref().is_some_and(|pipe| pipe.bytes.borrow().len() < CAPACITY);
        ending | if self.available() > 0 { POLLIN } else { 0 } | if has_room { POLLOUT } else { 0 }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shut_down(true, true);
    }
}
