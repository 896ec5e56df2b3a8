//! Errands: what the monitor asks of the host's gateway, for a function that may reach outside.
//!
//! An errand is an [`Errand`] and then data. Its answer is a `u32` and then data. The VMM carries
//! each between the mailbox and the gateway's socket, where it follows its length as a `u32`. Each
//! request to the monitor has a stream of its own, and its connections end with that stream.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::PAGE_SIZE;
use crate::mailbox::CHUNK_SIZE;

/// The most bytes of data in an errand or an answer.
pub const MAX_ERRAND_DATA: usize = CHUNK_SIZE - PAGE_SIZE;
/// Connections are numbered below this.
pub const MAX_CONNECTIONS: u64 = 64;
/// The answer to [`Verb::Send`] if the peer takes no more.
pub const BROKEN: u32 = u32::MAX;

/// What an errand asks for. `subject` and `amount` are the fields of [`Errand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u32)]
pub enum Verb {
    /// Opens connection `subject` to the `host:port` in the data. Answers 0 or an error number.
    Connect = 1,
    /// Sends what fits of the data on connection `subject`, and answers how much that was.
    /// No data ends that direction.
    Send,
    /// Waits up to `amount` nanoseconds for a connection whose bit is set in `subject`. Answers its
    /// number plus 1 and up to `room` bytes, which are none at its end. Or answers 0.
    Receive,
    /// Closes connection `subject`.
    Close,
    /// Answers up to `room` bytes from offset `amount` of the file whose identifier is the data.
    Read,
    /// Appends the data to a new file. Answers 0 or an error number.
    Write,
    /// Stores that file under the identifier in the data. Answers 0 or an error number.
    Commit,
    /// Takes a volume over, and answers the catalogue's [`Block`](crate::volume::Block) if it has one.
    ///
    /// The data of this and all that follow starts with an [`Order`](crate::volume::Order). Each
    /// answers 0 or an error number.
    Mount,
    /// Answers the order's block.
    Get,
    /// Stores the rest of the data as the order's block. `EAGAIN` means that the disk is behind.
    Put,
    /// Begins to make the order's block the catalogue, durably. Then only it stays, and the blocks
    /// that the data lists, and those that are put meanwhile.
    Save,
    /// Says how that went: `EINPROGRESS` until it is over.
    Saved,
}

/// What precedes an errand's data.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Errand {
    /// What to do.
    pub verb: Verb,
    /// The most data that the answer may have.
    pub room: u32,
    /// Which connections.
    pub subject: u64,
    /// A time or an offset.
    pub amount: u64,
}
