//! Pipes, event counters and socket pairs: what threads and event loops wake each other with.

use core::cell::Cell;

use linux_raw_sys::general::{
    EFD_SEMAPHORE, O_CLOEXEC, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, SIGPIPE,
};
use linux_raw_sys::net::*;

use super::io::or_block;
use crate::abi::Buffer;
use crate::descriptors::Object;
use crate::socket::Address;
use crate::stream::Stream;
use crate::{Errno, Result, System};

/// The `SOCK_` and `EFD_` flags of these names have the same values.
pub const CREATION_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;

impl System {
    pub(super) fn pipe(&mut self, address: u64, flags: u32) -> Result {
        self.open_pair(
            address,
            Stream::pipe(),
            [O_RDONLY, O_WRONLY].map(|it| it | flags & CREATION_FLAGS),
        )
    }

    pub(super) fn socket_pair(&mut self, family: u32, kind: u32, address: u64) -> Result {
        if family != AF_UNIX || kind & !CREATION_FLAGS != SOCK_STREAM {
            return Err(Errno::EOPNOTSUPP);
        }
        self.open_pair(address, Stream::socket_pair(), [O_RDWR | kind & CREATION_FLAGS; 2])
    }

    fn open_pair(&mut self, address: u64, [one, other]: [Stream; 2], flags: [u32; 2]) -> Result {
        self.memory.write(address, &[0u32; 2])?;
        let first = self.descriptors.open(Object::Stream(one), flags[0])?;
        match self.descriptors.open(Object::Stream(other), flags[1]) {
            Ok(second) => self.memory.write(address, &[first as u32, second as u32]),
            Err(errno) => self.descriptors.close(first).and(Err(errno)),
        }
    }

    pub(super) fn event(&mut self, count: u32, flags: u32) -> Result {
        let (count, semaphore) = (Cell::new(count.into()), flags & EFD_SEMAPHORE != 0);
        self.descriptors.open(Object::Event { count, semaphore }, O_RDWR | flags & CREATION_FLAGS)
    }

    pub(super) fn socket(
        &mut self,
        descriptor: u64,
        act: impl FnOnce(&mut Self, &Stream) -> Result,
    ) -> Result {
        match &self.descriptors.file(descriptor)?.object {
            Object::Stream(stream) if stream.is_socket() => act(self, stream),
            _ => Err(Errno::ENOTSOCK),
        }
    }

    fn is_blocking(&self, descriptor: u64, flags: u32) -> Result<bool> {
        Ok(!self.descriptors.file(descriptor)?.has(O_NONBLOCK) && flags & MSG_DONTWAIT == 0)
    }

    pub(super) fn send(&mut self, descriptor: u64, buffer: Buffer, flags: u32) -> Result {
        let blocking = self.is_blocking(descriptor, flags)?;
        self.socket(descriptor, |system, stream| {
            let result = stream.write(system.memory.bytes(buffer.address, buffer.len)?, blocking);
            if result == Err(Errno::EPIPE) && flags & MSG_NOSIGNAL == 0 {
                system.raise(SIGPIPE);
            }
            or_block(result, blocking)
        })
    }

    pub(super) fn receive(
        &mut self,
        descriptor: u64,
        buffer: Buffer,
        flags: u32,
        sender_len: u64,
    ) -> Result {
        let blocking = self.is_blocking(descriptor, flags)?;
        self.socket(descriptor, |system, stream| {
            system.memory.write_optional(sender_len, &0u32)?;
            let bytes = system.memory.bytes_mut(buffer.address, buffer.len)?;
            or_block(
                if flags & MSG_PEEK != 0 { stream.peek(bytes) } else { stream.read(bytes) },
                blocking,
            )
        })
    }

    pub(super) fn shut_down(&mut self, descriptor: u64, how: u32) -> Result {
        self.socket(descriptor, |_, stream| {
            stream.shut_down(how != SHUT_WR, how != SHUT_RD);
            Ok(0)
        })
    }

    pub(super) fn socket_name(
        &mut self,
        descriptor: u64,
        of_peer: bool,
        address: u64,
        len: u64,
    ) -> Result {
        self.socket(descriptor, |system, stream| {
            let name = match stream.socket.as_ref().map(|it| it.borrow()) {
                Some(socket) if of_peer => socket.peer.clone().ok_or(Errno::ENOTCONN)?,
                Some(socket) => socket.name.clone(),
                None => Address::none(AF_UNIX),
            };
            system.answer(&name.to_bytes(), address, len)
        })
    }

    pub(super) fn socket_option(
        &mut self,
        descriptor: u64,
        level: u32,
        name: u32,
        address: u64,
        len: u64,
    ) -> Result {
        self.socket(descriptor, |system, stream| {
            let socket = stream.socket.as_ref().map(|it| it.borrow());
            let value = match (level, name) {
                (SOL_SOCKET, SO_TYPE) => SOCK_STREAM,
                (SOL_SOCKET, SO_DOMAIN) => socket.map_or(AF_UNIX, |it| it.name.family()),
                (SOL_SOCKET, SO_ACCEPTCONN) => socket.is_some_and(|it| it.backlog.is_some()).into(),
                (SOL_SOCKET, SO_ERROR | SO_PROTOCOL) => 0,
                _ => return Err(Errno::ENOPROTOOPT),
            };
            system.answer(&value.to_le_bytes(), address, len)
        })
    }

    /// Writes as much of `value` as the length at `len` allows, and puts its whole length there.
    fn answer(&mut self, value: &[u8], address: u64, len: u64) -> Result {
        let room: u32 = self.memory.read(len)?;
        self.memory.write(address, &value[..value.len().min(room as usize)])?;
        self.memory.write(len, &(value.len() as u32))
    }
}
