//! A volume: a service's files, as sealed blocks that the host stores.
//!
//! No block is ever changed. One of them is the catalogue, which names the others, so the host
//! replaces all files at once by replacing one name.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::errand::MAX_ERRAND_DATA;

/// The most bytes in a block, before it is sealed.
pub const MAX_BLOCK_SIZE: usize = MAX_ERRAND_DATA - 256;

/// Set in the number of a catalogue's block, so that the host cannot pass off a file's as one.
pub const CATALOGUE: u64 = 1 << 63;
/// Set in that of a block which a save needs before it can free others. It may go past the quota.
pub const RESERVE: u64 = 1 << 62;

/// The name of a block. No two have the same.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Debug,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Block {
    /// That of the start that wrote it.
    pub tenure: u64,
    /// That start's own count.
    pub number: u64,
}

/// What an errand to a volume is about.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Order {
    /// The volume's key. In its place, the monitor gives the host the volume's public name.
    pub volume: [u8; 32],
    /// A random number for this start of the service. The host serves only the last that mounted.
    pub tenure: u64,
    /// The block, if the errand has one.
    pub block: Block,
}
