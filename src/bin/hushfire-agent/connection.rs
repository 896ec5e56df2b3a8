//! HTTP to the broker, over TCP or vsock. Whatever answers is taken to be the host.

use std::io;
use std::net::SocketAddr;
use std::str::FromStr;

use hushfire_host::post::{self, TIMEOUT};
use socket2::{SockAddr, Socket, Type};

/// Where a broker is. It has no name, since an initrd has no resolver.
#[derive(Debug)]
pub enum Address {
    Tcp(SocketAddr),
    /// A port of the host.
    Vsock(u32),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.strip_prefix("vsock:") {
            Some(port) => port.parse().ok().map(Self::Vsock),
            None => text.parse().ok().map(Self::Tcp),
        };
        address.ok_or("write it as 192.0.2.1:4150 or as vsock:4150")
    }
}

impl Address {
    /// The body of a successful answer.
    pub fn post(&self, path: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let (address, host) = match *self {
            Self::Tcp(address) => (address.into(), address.to_string()),
            Self::Vsock(port) => (SockAddr::vsock(libc::VMADDR_CID_HOST, port), "broker".into()),
        };
        post::post(connect(&address).map_err(post::unreachable)?, (&host, path), body)
    }
}

fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.connect(address).map(|()| socket)
}
