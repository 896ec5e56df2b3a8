//! The boot manifest: all that the verifier knows about a payload.
//!
//! Its hash is in the measured registers, so it is as trusted as the verifier. The verifier
//! validates every [`Span`], copies every [`Part`] to private memory, hashes the copy, and jumps to
//! the entry point at ring 0, on an identity map, with the Linux boot protocol's segments.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Digest;

/// The most spans that a manifest lists.
pub const MAX_SPANS: usize = 8;
/// The most parts that a manifest lists.
pub const MAX_PARTS: usize = 16;

/// Whole pages of guest-physical memory, from `start` up to but without `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    /// The first byte.
    pub start: u64,
    /// The byte after the last.
    pub end: u64,
}

/// Bytes that the payload is handed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Part {
    /// Where the host stages them, in the shared window.
    pub staged_at: u64,
    /// Where they go, inside a span.
    pub address: u64,
    /// How many there are.
    pub len: u64,
    /// Their hash.
    pub sha256: Digest,
}

/// The manifest. Unused spans and parts are zero, and follow the used ones.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Manifest {
    /// The payload's first instruction.
    pub entry: u64,
    /// The payload's RSI: the address of the zero page.
    pub zero_page: u64,
    /// Memory to validate. Spans overlap neither each other, nor anything from the boot table to
    /// the end of the verifier's scratch.
    pub spans: [Span; MAX_SPANS],
    /// Bytes to copy and check. None is empty.
    pub parts: [Part; MAX_PARTS],
}

impl Manifest {
    /// The spans in use.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().take_while(|span| span.end != 0)
    }

    /// The parts in use.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().take_while(|part| part.len != 0)
    }
}

const _: () = assert!(size_of::<Manifest>() <= crate::PAGE_SIZE);
