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
    /// It took more than this many mebibytes.
    #[error("it ran out of memory: the deployment allows it {0} MiB")]
    Limit(u32),
    /// A stage's inputs do not fit in a step.
    #[error("its inputs together are larger than 256 MiB: hand large data over as objects")]
    Inputs,
    /// A chain's progress does not fit in a message.
    #[error("the chain has to cross to another node, with more than the limit of 256 MiB")]
    Crossing,
    /// The host gave wrong bytes for this block of the zygote image.
    #[error("block {0} of the zygote image is missing or does not match its hash")]
    Block(usize),
    /// The host runs no errands.
    #[error("it tried to reach outside, and the host has no gateway or did not answer")]
    Gateway,
    /// The host gave wrong bytes for a stored file.
    #[error("a stored file that it asked for is missing or was changed")]
    Fetching,
    /// The host gave wrong bytes for a block of a service's volume.
    #[error("a block of its volume is missing or was changed, or another start has taken it over")]
    Volume,
    /// The host did not take a file, and gave this error number.
    #[error("the host did not store a file (error number {0}): its store may be full")]
    Storing(u32),
    /// An access to a mapped page faulted. The host can cause that too, by moving the page.
    #[error(
        "it was stopped by a fault at address {0} that the monitor cannot confirm, such as a write \
         to read-only memory or a jump into data"
    )]
    Access(UserAddress),
    /// A trap that neither the page tables nor the instruction explain.
    #[error(
        "it was stopped at {0} by an exception or an interrupt that the monitor cannot confirm"
    )]
    Unconfirmed(UserAddress),
}

/// Why a trustlet cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    /// It used an address that it has not mapped, or had the monitor write where it cannot.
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
