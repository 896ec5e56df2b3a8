//! What a snapshot's or a migration's frames hold: records, each after its length as a `u32`.
//!
//! Bulk follows some of them as lists. A list is a `u64` count, then its items. All numbers are
//! little-endian, and all addresses are a trustlet's own, so nothing depends on where a monitor
//! keeps what. A **trustlet** is written as its difference from a base:
//!
//! | List | Items |
//! |---|---|
//! | XSAVE area | Bytes, for x87, SSE and AVX |
//! | Registers | RAX, RBX, RCX, RDX, RSI, RDI, RBP, FS base, GS base, RSP, RIP, RFLAGS, R8 to R15, and the pid or 0 |
//! | Regions | All of them: start, length, permissions and source, as for [`Call::Map`](crate::trustlet::Call) |
//! | Discarded | The address of each page that reads as its source again |
//! | Written | The address of each other page that differs. Their bytes follow, with no count |
//!
//! A trustlet holds its own library OS, so the format's version covers [`crate::trustlet`] too.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::keys::Secret;
use super::wire::{self, Format};
use super::{MAX_DEPLOYMENT_SIZE, Parcel, Result, SessionId, Target};
use crate::Digest;

/// One record. Zygotes and functions are numbered from 0, in the order of their records.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// There follow its image's index, and its template on no base.
    Zygote,
    /// There follows its template, on its zygote's; or, if it is not loaded yet, its code.
    Function {
        /// Which function it is.
        target: Target,
        /// Its zygote's number.
        zygote: usize,
        /// Whether it has a template.
        is_loaded: bool,
        /// The last snapshot that it was in.
        snapshot: Option<Digest>,
    },
    /// The snapshot is whole. All that follows is for migration alone.
    End,
    /// A deployment with its key.
    Deployment(Parcel),
    /// What a session's last call left.
    State {
        /// The session.
        session: SessionId,
        /// Its function's number.
        function: usize,
        /// What follows.
        form: Form,
    },
    /// The receiver is to say the same once it has taken in all before this.
    Barrier,
    /// There follow the sessions, sealed under the last key.
    Sessions,
    /// That key.
    LastKey(Secret),
}

/// How a session's state is written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    /// A trustlet's first two lists, then runs of words (address and count), then those words.
    Parked,
    /// A trustlet, on its function's template.
    Whole,
    /// A trustlet, on the one that was last sent for that session.
    Update,
}

impl Format for Record {
    const LABEL: &'static str = "record";
}

impl Record {
    /// The most bytes in one.
    pub const MAX_SIZE: usize = MAX_DEPLOYMENT_SIZE + 256;

    /// Reads one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes that [`Record::parse`] reads.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        wire::encode_secret(self)
    }
}
