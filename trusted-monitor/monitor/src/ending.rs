//! The ways in which a trustlet can end without finishing its step.

use crate::memory::{OutOfMemory, UserAddress};

/// An ending that the host may have caused.
///
/// The trustlet never sees one, so it cannot turn it into a result that the monitor would sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Abort {
    /// The host says that time is up.
    #[error("it ran past its deadline")]
    Deadline,
    /// Memory ran out.
    #[error("{}", OutOfMemory)]
    Memory,
    /// The host gave wrong bytes for this block of the zygote image.
    #[error("block {0} of the zygote image is missing or does not match its hash")]
    Block(usize),
    /// A trap that neither the page tables nor the instruction explain.
    #[error(
        "it was stopped at {0} by an exception or an interrupt that the monitor cannot confirm"
    )]
    Unconfirmed(UserAddress),
}

/// Why a trustlet cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    /// Its own page tables forbid what it did.
    #[error("segmentation fault at address {0}")]
    Segfault(UserAddress),
    /// It may not be to blame.
    #[error(transparent)]
    Abort(#[from] Abort),
}

impl From<OutOfMemory> for Abort {
    fn from(_: OutOfMemory) -> Self {
        Self::Memory
    }
}

impl From<OutOfMemory> for Ending {
    fn from(_: OutOfMemory) -> Self {
        Abort::Memory.into()
    }
}
