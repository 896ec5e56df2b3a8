//! The header of every packet (section 5.10.6).

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const HOST_CID: u64 = 2;
pub const STREAM: u16 = 1;
pub const HEADER_SIZE: usize = size_of::<Header>();

/// What a packet does.
pub mod op {
    pub const REQUEST: u16 = 1;
    pub const RESPONSE: u16 = 2;
    pub const RESET: u16 = 3;
    pub const SHUTDOWN: u16 = 4;
    pub const DATA: u16 = 5;
    pub const CREDIT_UPDATE: u16 = 6;
    pub const CREDIT_REQUEST: u16 = 7;
}

/// The flags of a shutdown: what its sender will do no more.
pub mod done {
    pub const RECEIVING: u32 = 1;
    pub const SENDING: u32 = 2;
    pub const BOTH: u32 = RECEIVING | SENDING;
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub source_cid: U64,
    pub destination_cid: U64,
    pub source_port: U32,
    pub destination_port: U32,
    pub len: U32,
    pub socket_type: U16,
    pub op: U16,
    pub flags: U32,
    /// How many bytes the sender can hold for this connection.
    pub buffer_size: U32,
    /// How many it has passed on so far.
    pub forwarded: U32,
}

impl Header {
    pub fn new(op: u16) -> Self {
        Self { op: op.into(), socket_type: STREAM.into(), ..Self::default() }
    }
}

/// What names a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ports {
    pub host: u32,
    pub guest: u32,
}
