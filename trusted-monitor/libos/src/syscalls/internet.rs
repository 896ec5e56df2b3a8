//! TCP sockets, which can only connect.

use core::net::{Ipv4Addr, SocketAddrV4};

use linux_raw_sys::general::O_RDWR;
use linux_raw_sys::net::{AF_INET, SOCK_STREAM};
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sockets::CREATION_FLAGS;
use crate::descriptors::Object;
use crate::stream::Stream;
use crate::{Errno, Process, Result, network};

/// `struct sockaddr_in`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    family: u16,
    port: U16,
    host: [u8; 4],
    padding: [u8; 8],
}

impl Address {
    pub fn any() -> Self {
        Self { family: AF_INET as u16, ..Self::default() }
    }
}

impl Process {
    pub(super) fn open_socket(&mut self, family: u32, kind: u32) -> Result {
        let is_tcp = family == AF_INET && kind & !CREATION_FLAGS == SOCK_STREAM;
        if !is_tcp || network::endpoints(&mut *self.memory.machine).is_empty() {
            return Err(Errno::ENETUNREACH);
        }
        self.descriptors.open(Object::Stream(Stream::tcp()), O_RDWR | kind & CREATION_FLAGS)
    }

    /// It returns once the host has connected, even for a socket that does not block.
    pub(super) fn connect(&mut self, descriptor: u64, address: u64) -> Result {
        self.socket(descriptor, |process, stream| {
            let tcp = stream.tcp.as_ref().filter(|it| it.peer.get().is_none());
            let (tcp, peer) =
                (tcp.ok_or(Errno::EISCONN)?, process.memory.read::<Address>(address)?);
            let wanted = SocketAddrV4::new(Ipv4Addr::from(peer.host), peer.port.get());
            let machine = &mut *process.memory.machine;
            let index = network::endpoints(machine).iter().position(|(_, at)| *at == wanted);
            let index = index.ok_or(Errno::EACCES)?;
            process.network.connect(machine, index, tcp.far.take().ok_or(Errno::EINVAL)?)?;
            tcp.peer.set(Some(peer));
            Ok(0)
        })
    }
}
