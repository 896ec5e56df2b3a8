//! Naming sockets, and connecting them: to each other, or to the deployment's endpoints.

use core::net::{Ipv4Addr, SocketAddrV4};

use linux_raw_sys::general::{O_NONBLOCK, O_RDWR};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX, SOCK_STREAM};

use super::sockets::CREATION_FLAGS;
use crate::abi::Buffer;
use crate::descriptors::Object;
use crate::fs::Body;
use crate::socket::{Address, Key, Socket};
use crate::{BLOCKED_RESTARTABLE, Errno, Result, System, network};

/// Where the ports start that are given to those who ask for any.
const FIRST_FREE_PORT: u16 = 32_768;

impl System {
    pub(super) fn open_socket(&mut self, family: u32, kind: u32) -> Result {
        let has_network = |it: &mut Self| {
            it.service.is_some() || !network::endpoints(&mut *it.memory.machine).is_empty()
        };
        match (family, kind & !CREATION_FLAGS) {
            (AF_UNIX, SOCK_STREAM) => {}
            (AF_INET, SOCK_STREAM) if has_network(self) => {}
            (AF_INET6, _) if self.service.is_some() => return Err(Errno::EAFNOSUPPORT),
            _ => return Err(Errno::ENETUNREACH),
        }
        self.descriptors.open(Object::Stream(Socket::open(family)), O_RDWR | kind & CREATION_FLAGS)
    }

    pub(super) fn bind(&mut self, descriptor: u64, address: Buffer) -> Result {
        let file = self.descriptors.file(descriptor)?;
        self.named_socket(descriptor, |system, socket| {
            let mut name = system.address_for(socket, address)?;
            if socket.name != Address::none(name.family()) {
                return Err(Errno::EINVAL);
            }
            match &mut name {
                Address::Internet(it) if !is_local(it) => return Err(Errno::EADDRNOTAVAIL),
                Address::Internet(it) if it.port() == 0 => {
                    let mut ports = FIRST_FREE_PORT..=u16::MAX;
                    let free = ports.find(|&port| !system.listeners.is_taken(&Key::Port(port)));
                    it.set_port(free.ok_or(Errno::EADDRINUSE)?);
                }
                Address::Unix(path) if !path.starts_with(&[0]) => {
                    let start = &system.files.bearings.working_directory;
                    let place = system.files.locate(start, path, false)?;
                    place.node.as_ref().map_or(Ok(()), |_| Err(Errno::EADDRINUSE))?;
                    system.create(&place, Body::Socket, 0o777 & !system.files.bearings.umask)?;
                }
                _ => {}
            }
            let key = Some(system.key_of(&name)?).filter(|key| !system.listeners.is_taken(key));
            system.listeners.bind(key.ok_or(Errno::EADDRINUSE)?, &file);
            socket.name = name;
            Ok(0)
        })
    }

    pub(super) fn listen(&mut self, descriptor: u64) -> Result {
        self.named_socket(descriptor, |_, socket| {
            if socket.peer.is_some() || socket.name == Address::none(socket.name.family()) {
                return Err(Errno::EINVAL);
            }
            socket.backlog.get_or_insert_default();
            Ok(0)
        })
    }

    pub(super) fn accept_connection(
        &mut self,
        descriptor: u64,
        [address, len]: [u64; 2],
        flags: u32,
    ) -> Result {
        let is_blocking = !self.descriptors.file(descriptor)?.has(O_NONBLOCK);
        self.named_socket(descriptor, |system, socket| {
            let stream = socket.backlog.as_mut().ok_or(Errno::EINVAL)?.pop_front();
            let stream =
                stream.ok_or(if is_blocking { BLOCKED_RESTARTABLE } else { Errno::EAGAIN })?;
            let accepted =
                system.descriptors.open(Object::Stream(stream), O_RDWR | flags & CREATION_FLAGS)?;
            if address != 0 {
                system.socket_name(accepted, true, address, len)?;
            }
            Ok(accepted)
        })
    }

    /// It returns once the host has connected, even for a socket that does not block.
    pub(super) fn connect(&mut self, descriptor: u64, address: Buffer) -> Result {
        self.named_socket(descriptor, |system, socket| {
            let peer = system.address_for(socket, address)?;
            if socket.peer.is_some() || socket.backlog.is_some() {
                return Err(Errno::EISCONN);
            }
            let endpoints = network::endpoints(&mut *system.memory.machine);
            match (&peer, endpoints.iter().position(|(_, at)| Address::Internet(*at) == peer)) {
                (_, Some(index)) => {
                    let far = socket.far.take().ok_or(Errno::EINVAL)?;
                    system.network.connect(&mut *system.memory.machine, index, far)?;
                }
                (Address::Internet(it), _) if !is_local(it) => return Err(Errno::EACCES),
                _ => {
                    let key = system.key_of(&peer)?;
                    // The program may have meant the host's loopback, which is not listed.
                    let is_unlisted = matches!(key, Key::Port(_)) && !endpoints.is_empty();
                    if is_unlisted && !system.listeners.is_taken(&key) {
                        return Err(Errno::EACCES);
                    }
                    system.listeners.connect(&key, &mut socket.far, socket.name.clone())?;
                }
            }
            socket.peer = Some(peer);
            Ok(0)
        })
    }

    fn named_socket(
        &mut self,
        descriptor: u64,
        act: impl FnOnce(&mut Self, &mut Socket) -> Result,
    ) -> Result {
        self.socket(descriptor, |system, stream| {
            act(system, &mut stream.socket.as_ref().ok_or(Errno::EISCONN)?.borrow_mut())
        })
    }

    fn address_for(&self, socket: &Socket, Buffer { address, len }: Buffer) -> Result<Address> {
        let address = Address::parse(self.memory.bytes(address, (len as u32).into())?)?;
        (address.family() == socket.name.family()).then_some(address).ok_or(Errno::EAFNOSUPPORT)
    }

    fn key_of(&self, address: &Address) -> Result<Key> {
        Ok(match address {
            Address::Internet(it) => Key::Port(it.port()),
            Address::Unix(name) if name.starts_with(&[0]) => Key::Abstract(name.clone()),
            Address::Unix(path) => {
                let start = &self.files.bearings.working_directory;
                Key::Inode(self.files.resolve(start, path, true)?.number())
            }
        })
    }
}

fn is_local(address: &SocketAddrV4) -> bool {
    address.ip().is_loopback() || *address.ip() == Ipv4Addr::UNSPECIFIED
}
