//! Sockets that have names: TCP on the loopback, and Unix streams.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};

use linux_raw_sys::net::{AF_INET, AF_UNIX};

use crate::descriptors::OpenFile;
use crate::stream::Stream;
use crate::{Errno, Result};

/// The most connections that wait to be accepted.
const MAX_BACKLOG: usize = 4096;

#[derive(Clone, PartialEq)]
pub enum Address {
    Internet(SocketAddrV4),
    /// A path, or an abstract name after a zero byte, or nothing.
    Unix(Vec<u8>),
}

impl Address {
    /// That of a socket that has not been bound.
    pub fn none(family: u32) -> Self {
        match family {
            AF_INET => Self::Internet(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)),
            _ => Self::Unix(Vec::new()),
        }
    }

    pub fn family(&self) -> u32 {
        if matches!(self, Self::Internet(_)) { AF_INET } else { AF_UNIX }
    }

    /// Reads a `struct sockaddr`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::EINVAL)?;
        match (u16::from_le_bytes(*family).into(), rest) {
            (AF_INET, &[high, low, a, b, c, d, ..]) => {
                let port = u16::from_be_bytes([high, low]);
                Ok(Self::Internet(SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), port)))
            }
            (AF_UNIX, [0, ..]) => Ok(Self::Unix(rest.into())),
            (AF_UNIX, _) => {
                Ok(Self::Unix(rest.iter().copied().take_while(|&it| it != 0).collect()))
            }
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    /// The other end of [`Address::parse`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let family = (self.family() as u16).to_le_bytes();
        match self {
            Self::Internet(it) => {
                [&family, &it.port().to_be_bytes(), &it.ip().octets()[..], &[0; 8]].concat()
            }
            Self::Unix(name) => [&family, &name[..]].concat(),
        }
    }
}

pub struct Socket {
    pub name: Address,
    pub peer: Option<Address>,
    /// The other end of its pipes, until it connects.
    pub far: Option<Stream>,
    /// If it listens: the connections to accept.
    pub backlog: Option<VecDeque<Stream>>,
    /// How many there have been.
    pub arrivals: u64,
}

impl Socket {
    /// One that is neither bound nor connected.
    pub fn open(family: u32) -> Stream {
        let [near, far] = Stream::socket_pair();
        Self::around(near, Address::none(family), None, Some(far))
    }

    fn around(
        mut end: Stream,
        name: Address,
        peer: Option<Address>,
        far: Option<Stream>,
    ) -> Stream {
        end.socket = Some(Box::new(Self { name, peer, far, backlog: None, arrivals: 0 }.into()));
        end
    }
}

/// What a name is known by. The one host has all its addresses in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Port(u16),
    Inode(u64),
    Abstract(Vec<u8>),
}

/// The sockets that are bound. Closing one frees its name.
#[derive(Default)]
pub struct Listeners(BTreeMap<Key, Weak<OpenFile>>);

impl Listeners {
    pub fn is_taken(&self, key: &Key) -> bool {
        self.0.get(key).is_some_and(|file| file.strong_count() > 0)
    }

    pub fn bind(&mut self, key: Key, file: &Rc<OpenFile>) {
        self.0.retain(|_, file| file.strong_count() > 0);
        self.0.insert(key, Rc::downgrade(file));
    }

    pub fn is_listening(&self, key: &Key) -> bool {
        self.with_socket(key, |socket| socket.backlog.as_ref().map(drop)).is_some()
    }

    /// Has the listener accept the stream in `far`, from `peer`. Only success takes it.
    pub fn connect(&self, key: &Key, far: &mut Option<Stream>, peer: Address) -> Result<()> {
        let queued = self.with_socket(key, |Socket { name, backlog, arrivals, .. }| {
            let backlog = backlog.as_mut().filter(|it| it.len() < MAX_BACKLOG)?;
            backlog.push_back(Socket::around(far.take()?, name.clone(), Some(peer), None));
            *arrivals += 1;
            Some(())
        });
        queued.ok_or(Errno::ECONNREFUSED)
    }

    fn with_socket(&self, key: &Key, act: impl FnOnce(&mut Socket) -> Option<()>) -> Option<()> {
        let file = self.0.get(key)?.upgrade()?;
        // One that connects to itself is in use already.
        let mut socket = file.stream()?.socket.as_ref()?.try_borrow_mut().ok()?;
        act(&mut socket)
    }
}
