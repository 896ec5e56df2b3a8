//! The mailbox: how the host calls the monitor. A call is a vCPU entry.
//!
//! The monitor leaves an [`Outgoing`] and writes to the [`DOORBELL`] port. The host leaves an
//! [`Incoming`] and runs the vCPU again. Bytes travel in the mailbox's data, a chunk at a time.
//!
//! ```text
//! monitor                              host
//! Reply (empty, once it has booted) →
//!                                   ←  a request: operation, length, first chunk
//! NeedChunk, NeedBlocks, Errand, Wait, Turn →
//!                                   ←  that chunk, those blocks, its answer, or nothing
//! Reply, one for each chunk         →
//!                                   ←  after the last chunk, the next request
//! ```
//!
//! Each vCPU has a mailbox of its own, and serves any request. The host may answer an `Errand` or a
//! `Wait` with `Suspend`, which frees the vCPU, and give the real answer with `Resume` on any other.
//!
//! Neither side believes the other: each reads the mailbox once, into its own memory.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::{Digest, layout};

/// The I/O port that the monitor writes a byte to, through its GHCB, to hand over the mailbox.
pub const DOORBELL: u16 = 0x4846;
/// The interrupt that the host injects to stop a function, whose time or whose turn is up.
///
/// Only functions run with interrupts enabled, and the host has to wait until they are.
pub const DEADLINE_VECTOR: u8 = 0x20;
/// The size of the mailbox's data. Every chunk of a message but its last is this long.
pub const CHUNK_SIZE: usize = 1 << 20;
/// The most bytes in a request or a reply: the largest input or output, the log and an envelope.
pub const MAX_MESSAGE_SIZE: usize =
    crate::trustlet::MAX_DATA_SIZE + crate::trustlet::MAX_LOG_SIZE + CHUNK_SIZE;

/// The [`Incoming::tenant`] of the host's own requests.
pub const NO_TENANT: Digest = [0; 32];

/// What the host asks of the monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u32)]
pub enum Operation {
    /// Nothing → the monitor's keys and the report that binds them.
    Attest = 1,
    /// A deployment with its sealed key → nothing, or if it is persistent, its key for the host to keep.
    Deploy,
    /// A zygote image's index → nothing, once the runtime in it has started.
    LoadZygote,
    /// A sealed function → nothing.
    LoadFunction,
    /// A caller's half of a session handshake → the monitor's half.
    OpenSession,
    /// A session's identifier → nothing.
    CloseSession,
    /// A sealed request → a sealed reply.
    Call,
    /// Nothing → nothing. Lets the monitor reset used trustlets while no caller waits for it.
    Tidy,
    /// A deployment's hash → nothing, once its key, functions and sessions are gone.
    Withdraw,
    /// The number of vCPUs, in one byte → nothing. Each may then be run, and boots as the first did.
    PrepareVcpus,
    /// What a `Deploy` gave, in this boot or an earlier one → nothing.
    Restore,
    /// Nothing → nothing. Ends the sessions that have been idle since the last such request.
    ExpireSessions,
    /// A [maintenance procedure](crate::maintenance) and its argument → its result.
    Maintain,
    /// A provider's key and a quota in MiB, a `u32` → nothing, once that memory is the tenant's.
    Attach,
    /// A tenant's key → nothing, once its deployments are gone.
    Detach,
    /// No request, but an answer to an `Errand` or a `Wait`. The monitor says `Suspended`.
    Suspend,
    /// The answer that the request with [`Incoming::ticket`] waits for → that request's reply.
    Resume,
}

/// What the host leaves in the mailbox, at [`layout::INCOMING`](crate::layout::INCOMING).
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Incoming {
    /// With a request, its [`Operation`].
    pub operation: u32,
    /// Nonzero once the request is past its deadline. It chooses the words of an abort, and
    /// cancels a maintenance procedure.
    pub expired: u32,
    /// With a request, its whole length. After `NeedBlocks`, `Errand` or `Turn`, the answer's.
    pub len: u64,
    /// With a request, the rate of the time-stamp counter in kHz.
    pub tsc_khz: u64,
    /// With a request, the key of the provider that it is from. It can reach no other's objects.
    pub tenant: Digest,
    /// With [`Operation::Resume`], which request.
    pub ticket: u32,
    /// Nonzero if the host wants the vCPU back. The monitor then says `Wait` at the next trap.
    pub is_wanted: u32,
}

const _: () = assert!(size_of::<Incoming>() as u64 <= layout::OUTGOING - layout::INCOMING);

/// Why the monitor hands over the mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Reason {
    /// The data is the chunk at `offset` of a reply of `len` bytes.
    Reply = 1,
    /// The request is refused. The data is `len` bytes of UTF-8 that say why, in one chunk.
    Refusal,
    /// The monitor wants the request's chunk at `offset`.
    NeedChunk,
    /// The monitor wants `len` bytes, at most a chunk, from `offset` in the file of `zygote`.
    NeedBlocks,
    /// The function sleeps for `len` nanoseconds. The host may return sooner.
    Wait,
    /// The data is an [errand](crate::errand) of `len` bytes.
    Errand,
    /// A procedure takes the [turn](crate::maintenance::Turn) in `offset`, with `len` bytes of data.
    Turn,
    /// The request has been put aside, under the ticket in `offset`. The vCPU is free for the next.
    Suspended,
}

/// What the monitor leaves in the mailbox, at [`layout::OUTGOING`](crate::layout::OUTGOING).
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Outgoing {
    /// What the other fields mean.
    pub reason: Reason,
    /// A position in bytes.
    pub offset: u64,
    /// A length.
    pub len: u64,
    /// A zygote image's digest.
    pub zygote: Digest,
    /// With a reply, nonzero if an [`Operation::Tidy`] would find something to do.
    pub untidy: u64,
}

impl Outgoing {
    /// A header that names no zygote and asks for no tidying.
    pub const fn new(reason: Reason, offset: u64, len: u64) -> Self {
        Self { reason, offset, len, zygote: [0; 32], untidy: 0 }
    }
}
