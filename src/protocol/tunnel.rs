//! A tunnel: TCP connections to a service, carried in the calls of a session.
//!
//! A call's input is the service's pass, which the monitor checks and takes off, a [`Greeting`] and
//! frames. Its output is a [`Report`] and frames. A frame is a [`Frame`] and then its data.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The file of a service's tree that holds its [`Settings`]. The program does not see it.
pub const SETTINGS_FILE: &str = ".hushfire-service";
/// The directory that is kept in a service's [volume](crate::volume).
pub const DATA_FOLDER: &str = "/data";
/// The most data of one connection in a call, each way.
pub const MAX_FRAME_DATA: usize = 256 << 10;

/// What makes an executable a service.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    /// The key of its volume.
    pub volume_key: [u8; 32],
    /// The port that tunnels connect to.
    pub port: u16,
}

/// What a call starts with.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    /// A random number, which tells the tunnel from others.
    pub tunnel: u64,
}

/// What a reply starts with.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Report {
    /// When to call again if there is nothing to send, in nanoseconds from now.
    pub rest: u64,
    /// [`STARTING`], [`LISTENING`], [`SAVING`] or [`ENDED`].
    pub state: u64,
}

/// The service does not listen on its port.
pub const STARTING: u64 = 0;
/// It does.
pub const LISTENING: u64 = 1;
/// It has a child process, or its volume is being saved. Its last tunnel should not leave yet.
pub const SAVING: u64 = 2;
/// It has exited with status 0. The next call starts it again.
pub const ENDED: u64 = 3;

/// What a frame says of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u32)]
pub enum Kind {
    /// A client has connected.
    Open,
    /// Here is more.
    Data,
    /// The sender will send no more.
    End,
    /// The sender has forgotten the connection.
    Close,
    /// The sender can take no data in the next message.
    Full,
}

/// What precedes a frame's data.
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frame {
    connection: u64,
    kind: Kind,
    len: u32,
}

/// Adds a frame to a message.
pub fn append(message: &mut impl for<'a> Extend<&'a u8>, connection: u64, kind: Kind, data: &[u8]) {
    message.extend(Frame { connection, kind, len: data.len() as u32 }.as_bytes());
    message.extend(data);
}

/// Each frame's connection, kind and data, up to the first that is malformed.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (u64, Kind, &[u8])> {
    core::iter::from_fn(move || {
        let (Frame { connection, kind, len }, rest) = Frame::try_read_from_prefix(bytes).ok()?;
        let (data, rest) = rest.split_at_checked(len as usize)?;
        bytes = rest;
        Some((connection, kind, data))
    })
}
