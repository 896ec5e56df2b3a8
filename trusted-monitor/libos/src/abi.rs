//! The structures of Linux's x86-64 interface that more than one call uses.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Errno, Result};

/// The function's user and group, as the image's `/etc/passwd` has them.
pub const USER_ID: u32 = 1000;
pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// `struct iovec`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Buffer {
    pub address: u64,
    pub len: u64,
}

/// Seconds, and a fraction in units of `UNIT` nanoseconds.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Time<const UNIT: u64>(pub [i64; 2]);

pub type Timespec = Time<1>;
pub type Timeval = Time<1000>;

impl<const UNIT: u64> Time<UNIT> {
    pub fn from_nanos(nanos: u64) -> Self {
        Self([(nanos / NANOS_PER_SECOND) as i64, (nanos % NANOS_PER_SECOND / UNIT) as i64])
    }

    pub fn nanos(self) -> Result<u64> {
        match self.0.map(u64::try_from) {
            [Ok(seconds), Ok(fraction)] if fraction < NANOS_PER_SECOND / UNIT => {
                Ok(seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(fraction * UNIT))
            }
            _ => Err(Errno::EINVAL),
        }
    }
}

/// `struct stat`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub padding: u32,
    pub special_device: u64,
    pub size: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
    pub reserved: [u64; 3],
}

const _: () = assert!(size_of::<Stat>() == size_of::<linux_raw_sys::general::stat>());

impl Stat {
    /// A file of the function's user, with one name.
    pub fn new(device: u64, inode: u64, mode: u32, size: u64) -> Self {
        Self {
            device,
            inode,
            links: 1,
            mode,
            user: USER_ID,
            group: USER_ID,
            size,
            block_size: hushfire_protocol::PAGE_SIZE as u64,
            blocks: size.div_ceil(512),
            ..Self::default()
        }
    }
}

/// `struct epoll_event`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct EpollEvent {
    pub events: u32,
    pub data: u64,
}
