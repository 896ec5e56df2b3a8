//! The TCP connections of one call.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use hushfire_protocol::errand::{BROKEN, MAX_CONNECTIONS};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The IPv4 networks that are not public, each with its prefix's length.
const SPECIAL: [(Ipv4Addr, u32); 11] = [
    (Ipv4Addr::new(0, 0, 0, 0), 8),
    (Ipv4Addr::new(10, 0, 0, 0), 8),
    (Ipv4Addr::new(100, 64, 0, 0), 10),
    (Ipv4Addr::new(127, 0, 0, 0), 8),
    // Azure's own services to its hosts.
    (Ipv4Addr::new(168, 63, 129, 16), 32),
    (Ipv4Addr::new(169, 254, 0, 0), 16),
    (Ipv4Addr::new(172, 16, 0, 0), 12),
    (Ipv4Addr::new(192, 0, 0, 0), 24),
    (Ipv4Addr::new(192, 168, 0, 0), 16),
    (Ipv4Addr::new(198, 18, 0, 0), 15),
    (Ipv4Addr::new(224, 0, 0, 0), 3),
];

pub struct Connections {
    open: BTreeMap<u64, TcpStream>,
    private_networks: bool,
    /// The one that was read last. The others come first next time.
    last_read: u64,
}

impl Connections {
    pub fn new(private_networks: bool) -> Self {
        Self { open: BTreeMap::new(), private_networks, last_read: 0 }
    }

    pub fn open(&mut self, number: u64, endpoint: &[u8]) -> io::Result<()> {
        let endpoint = str::from_utf8(endpoint).ok().filter(|_| number < MAX_CONNECTIONS);
        let addresses = endpoint.ok_or(Errno::INVAL)?.to_socket_addrs();
        let mut failure = Errno::ACCESS;
        // The address is checked, and not the name, which its owner can point anywhere.
        for address in addresses.or(Err(Errno::HOSTUNREACH))? {
            if self.private_networks || is_public(address.ip()) {
                match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
                    Ok(stream) => {
                        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
                        self.open.insert(number, stream);
                        return Ok(());
                    }
                    Err(error) => failure = Errno::from_io_error(&error).unwrap_or(Errno::TIMEDOUT),
                }
            }
        }
        Err(failure.into())
    }

    pub fn close(&mut self, number: u64) -> io::Result<()> {
        Ok(self.open.remove(&number).map(drop).ok_or(Errno::BADF)?)
    }

    pub fn send(&mut self, number: u64, data: &[u8]) -> u32 {
        let Some(stream) = self.open.get_mut(&number) else { return BROKEN };
        let sent = match data {
            [] => stream.shutdown(Shutdown::Write).map(|()| 0),
            _ => stream.write(data),
        };
        match sent {
            Ok(len) => len as u32,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(_) => BROKEN,
        }
    }

    /// The wait also ends if the VMM closes its `stream`, as it does at the call's deadline.
    pub fn receive(
        &mut self,
        wanted: u64,
        nanos: u64,
        room: usize,
        stream: &UnixStream,
    ) -> io::Result<(u32, Vec<u8>)> {
        let in_turn =
            self.open.range(self.last_read + 1..).chain(self.open.range(..=self.last_read));
        let wanted: Vec<_> = in_turn.filter(|(number, _)| wanted >> **number & 1 != 0).collect();
        let watched = wanted.iter().map(|(_, it)| PollFd::new(*it, PollFlags::IN));
        let mut watched: Vec<_> = watched.chain([PollFd::new(stream, PollFlags::IN)]).collect();
        match poll(&mut watched, Timespec::try_from(Duration::from_nanos(nanos)).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = wanted.into_iter().zip(watched).find(|(_, it)| !it.revents().is_empty());
        let Some(((&number, mut connection), _)) = ready else { return Ok((0, Vec::new())) };
        let mut data = vec![0; room];
        match connection.read(&mut data) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok((0, Vec::new())),
            // A reset is passed on as the end.
            read => data.truncate(read.unwrap_or(0)),
        }
        self.last_read = number;
        Ok((number as u32 + 1, data))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => SPECIAL.iter().all(|(network, prefix)| {
            (address.to_bits() ^ network.to_bits()).leading_zeros() < *prefix
        }),
        // Global unicast, less Teredo and 6to4, which wrap an IPv4 address.
        IpAddr::V6(address) => match address.segments() {
            [0x2001, 0, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    /// Nothing is connected to.
    #[test]
    fn only_public_addresses_are_public() {
        let is_public = |text: &str| super::is_public(text.parse().unwrap());
        let public = "203.0.113.9 172.32.0.0 100.128.0.0 223.255.255.255 2001:db8::1";
        assert!(public.split(' ').all(is_public));
        let others = "0.0.0.0 127.1.2.3 10.0.0.1 172.31.255.255 169.254.0.7 255.255.255.255 \
                      :: ::1 ::ffff:10.0.0.1 fe80::1 fd00::1 64:ff9b::a00:1 2002:a00:1::";
        assert_eq!(others.split(' ').find(|it| is_public(it)), None);
    }
}
