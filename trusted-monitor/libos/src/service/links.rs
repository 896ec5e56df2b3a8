//! The tunnels' connections. Each is a socket pair, one end of which the program has accepted.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;
use core::net::{Ipv4Addr, SocketAddrV4};

use hushfire_protocol::tunnel::{self, Greeting, Kind, MAX_FRAME_DATA, Report};
use linux_raw_sys::general::{POLLHUP, POLLOUT};
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::NANOS_PER_SECOND;
use crate::socket::{Address, Key, Listeners};
use crate::stream::Stream;

/// A tunnel calls at least this often, so one that has been silent for much longer is gone.
const MAX_REST: u64 = NANOS_PER_SECOND;
const PATIENCE: u64 = 60 * NANOS_PER_SECOND;
/// With several tunnels, one's call can leave answers for another.
const MAX_SHARED_REST: u64 = 5_000_000;

#[derive(Default)]
pub struct Links {
    tunnels: BTreeMap<u64, Tunnel>,
    /// The one whose call this is.
    caller: u64,
    buffer: Vec<u8>,
}

#[derive(Default)]
struct Tunnel {
    links: BTreeMap<u64, Link>,
    /// Connections that it has to be told are unknown here.
    unknown: Vec<u64>,
    last_call: u64,
}

struct Link {
    ours: Stream,
    /// The program's end, until the program listens.
    theirs: Option<Stream>,
    is_client_full: bool,
    has_sent_end: bool,
}

impl Links {
    /// Acts on a call's input.
    pub fn receive(&mut self, input: &[u8], now: u64) {
        let Ok((Greeting { tunnel: caller }, frames)) = Greeting::read_from_prefix(input) else {
            return;
        };
        self.caller = caller;
        self.tunnels.retain(|&it, tunnel| it == caller || now - tunnel.last_call < PATIENCE);
        let Tunnel { links, unknown, last_call } = self.tunnels.entry(caller).or_default();
        *last_call = now;
        for (number, kind, data) in tunnel::frames(frames) {
            match (kind, links.get_mut(&number)) {
                (Kind::Open, _) => {
                    let [ours, theirs] = Stream::socket_pair();
                    let (theirs, is_client_full, has_sent_end) = (Some(theirs), false, false);
                    links.insert(number, Link { ours, theirs, is_client_full, has_sent_end });
                }
                (Kind::Close, _) => drop(links.remove(&number)),
                (_, None) => unknown.push(number),
                // If the program has stopped reading, it may still have something to say.
                (Kind::Data, Some(link)) => drop(link.ours.write(data, true)),
                (Kind::End, Some(link)) => link.ours.shut_down(false, true),
                (Kind::Full, Some(link)) => link.is_client_full = true,
            }
        }
    }

    /// Offers new connections to the program's listener, and says whether there were any.
    pub fn connect(&mut self, listeners: &Listeners, port: &Key) -> bool {
        let links = self.tunnels.values_mut().flat_map(|tunnel| &mut tunnel.links);
        links.filter(|(_, link)| link.theirs.is_some()).fold(false, |any, (&number, link)| {
            let peer = SocketAddrV4::new(Ipv4Addr::LOCALHOST, number as u16 | 1 << 15);
            listeners.connect(port, &mut link.theirs, Address::Internet(peer)).is_ok() || any
        })
    }

    pub fn has_output(&self) -> bool {
        self.tunnels.values().flat_map(|it| it.links.values()).any(|link| link.ours.available() > 0)
    }

    /// The output for the tunnel whose call this is.
    pub fn reply(&mut self, mut report: Report) -> Vec<u8> {
        report.rest =
            report.rest.min(if self.tunnels.len() > 1 { MAX_SHARED_REST } else { MAX_REST });
        let (mut reply, tunnel) =
            (report.as_bytes().to_vec(), self.tunnels.entry(self.caller).or_default());
        self.buffer.resize(MAX_FRAME_DATA, 0);
        for number in tunnel.unknown.drain(..) {
            tunnel::append(&mut reply, number, Kind::Close, &[]);
        }
        tunnel.links.retain(|&number, Link { ours, is_client_full, has_sent_end, .. }| {
            let mut say = |kind, data: &[u8]| tunnel::append(&mut reply, number, kind, data);
            if !mem::take(is_client_full) && ours.available() > 0 {
                // The program may be waiting for the room.
                if ours.is_backed_up() {
                    report.rest = 0;
                }
                let len = ours.read(&mut self.buffer).unwrap_or(0);
                say(Kind::Data, &self.buffer[..len]);
            }
            let is_at_end = ours.peek(&mut [0]) == Ok(0);
            if is_at_end && ours.events() & POLLHUP != 0 {
                say(Kind::Close, &[]);
                return false;
            } else if is_at_end && !mem::replace(has_sent_end, true) {
                say(Kind::End, &[]);
            }
            if ours.events() & POLLOUT == 0 {
                say(Kind::Full, &[]);
            }
            true
        });
        reply[..size_of::<Report>()].copy_from_slice(report.as_bytes());
        reply
    }
}
