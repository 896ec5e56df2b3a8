//! Outbound TCP, to the endpoints that the deployment lists.
//!
//! A connection is a socket pair whose far end is kept here. So reading, writing and polling need
//! nothing new: between system calls, bytes are moved between that end and the host's gateway.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};

use hushfire_protocol::errand::{BROKEN, MAX_CONNECTIONS};
use hushfire_protocol::trustlet::{Call, MAX_ENDPOINT_SIZE};
use linux_raw_sys::general::{POLLHUP, POLLOUT};

use crate::stream::Stream;
use crate::{Errno, Machine, Result};

/// Named hosts have addresses from here on, in a range that is not routed (RFC 2544).
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const BUFFER_SIZE: usize = 256 << 10;
/// How often a busy process looks for data, and a full connection is tried again, in nanoseconds.
const LOOK_INTERVAL: u64 = 1_000_000;

#[derive(Default)]
pub struct Network {
    links: BTreeMap<u64, Link>,
    buffer: Vec<u8>,
    next_look: u64,
}

struct Link {
    far: Stream,
    has_sent_all: bool,
    has_received_all: bool,
}

/// The hosts that the function may reach, each with its address here and its port.
pub fn endpoints(machine: &mut dyn Machine) -> Vec<(String, SocketAddrV4)> {
    let (mut found, mut text) = (Vec::<(String, SocketAddrV4)>::new(), [0; MAX_ENDPOINT_SIZE]);
    while let Some(len) = machine.call_on(Call::Endpoint, [found.len() as u64, 0], &mut text) {
        let text = String::from_utf8_lossy(&text[..len as usize]);
        let (host, port) = text.split_once(':').unwrap_or_default();
        let index = found.iter().position(|(other, _)| other == host).unwrap_or(found.len());
        let address = host.parse().unwrap_or(Ipv4Addr::from(FIRST_ADDRESS + index as u32));
        found.push((host.into(), SocketAddrV4::new(address, port.parse().unwrap_or(0))));
    }
    found
}

/// The text of `/etc/hosts`. The first line with a name counts.
pub fn hosts_file(machine: &mut dyn Machine) -> Vec<u8> {
    let lines = endpoints(machine).into_iter().map(|(host, at)| format!("{} {host}\n", at.ip()));
    (lines.collect::<String>() + "127.0.0.1 localhost trustlet\n::1 localhost\n").into()
}

impl Network {
    /// Connects to the endpoint with this index, and serves `far` from then on.
    pub fn connect(&mut self, machine: &mut dyn Machine, index: usize, far: Stream) -> Result {
        let number = (0..MAX_CONNECTIONS).find(|it| !self.links.contains_key(it));
        let number = number.ok_or(Errno::EADDRNOTAVAIL)?;
        check(ask(machine, Call::Connect, [number, index as u64], &mut [])?.0)?;
        self.buffer.resize(BUFFER_SIZE, 0);
        self.links.insert(number, Link { far, has_sent_all: false, has_received_all: false });
        Ok(0)
    }

    /// Sends what the program has written, and looks for data if it has not for a while.
    /// Says whether a thread may have something new to do.
    pub fn tend(&mut self, machine: &mut dyn Machine, now: u64) -> bool {
        if self.links.is_empty() {
            return false;
        }
        let has_sent = self.send(machine);
        if now < self.next_look {
            return has_sent;
        }
        self.next_look = now + LOOK_INTERVAL;
        self.receive(machine, 0) | has_sent
    }

    /// Waits for data for up to `nanos`, unless the network has nothing that could wake a thread.
    pub fn wait(&mut self, machine: &mut dyn Machine, nanos: u64) -> bool {
        let is_behind = self.is_behind();
        let can_wake = is_behind || self.listeners() != 0;
        if can_wake {
            self.receive(machine, if is_behind { nanos.min(LOOK_INTERVAL) } else { nanos });
        }
        can_wake
    }

    /// Sends all that is still unsent, and ends every connection: none outlives its call.
    pub fn finish(&mut self, machine: &mut dyn Machine) {
        while self.is_behind() {
            if !self.send(machine) {
                self.receive(machine, LOOK_INTERVAL);
            }
        }
        if !self.buffer.is_empty() {
            *self = Self::default();
        }
    }

    fn is_behind(&self) -> bool {
        self.links.values().any(|link| link.far.available() > 0)
    }

    /// A bit for each connection that has room for more.
    fn listeners(&self) -> u64 {
        let listens = |link: &Link| !link.has_received_all && link.far.events() & POLLOUT != 0;
        self.links.iter().filter(|(_, link)| listens(link)).map(|(number, _)| 1 << number).sum()
    }

    fn send(&mut self, machine: &mut dyn Machine) -> bool {
        let (buffer, mut has_sent) = (&mut self.buffer, false);
        self.links.retain(|&number, Link { far, has_sent_all, .. }| {
            while let (false, Ok(len)) = (*has_sent_all, far.peek(buffer)) {
                let taken = match ask(machine, Call::Send, [number, 0], &mut buffer[..len]) {
                    Ok((BROKEN, _)) | Err(_) => {
                        far.shut_down(true, false);
                        far.available()
                    }
                    Ok((taken, _)) => len.min(taken as usize),
                };
                far.discard(taken);
                (*has_sent_all, has_sent) = (len == 0, has_sent || taken > 0);
                if taken < len {
                    break;
                }
            }
            let is_over = *has_sent_all && far.events() & POLLHUP != 0;
            !is_over || ask(machine, Call::Close, [number, 0], &mut []).is_err()
        });
        has_sent
    }

    fn receive(&mut self, machine: &mut dyn Machine, nanos: u64) -> bool {
        let listeners = self.listeners();
        let answer = ask(machine, Call::Receive, [listeners, nanos], &mut self.buffer);
        let Ok((number @ 1.., len)) = answer else { return false };
        let Some(link) = self.links.get_mut(&u64::from(number - 1)) else { return false };
        if len == 0 || link.far.write(&self.buffer[..len], true).is_err() {
            link.has_received_all = true;
            link.far.shut_down(false, true);
        }
        true
    }
}

/// Fails with the error that the gateway names, if it names one.
pub fn check(number: u32) -> Result<()> {
    match number {
        0 => Ok(()),
        // Only the numbers of real errors: the others mean something to the library OS.
        1..134 => Err(Errno::new(number as i32)),
        _ => Err(Errno::EIO),
    }
}

/// The gateway's number, and how much of `bytes` it filled.
pub fn ask(
    machine: &mut dyn Machine,
    call: Call,
    arguments: [u64; 2],
    bytes: &mut [u8],
) -> Result<(u32, usize)> {
    let result = machine.call_on(call, arguments, bytes).ok_or(Errno::ENETUNREACH)?;
    Ok(((result >> 32) as u32, result as u32 as usize))
}
