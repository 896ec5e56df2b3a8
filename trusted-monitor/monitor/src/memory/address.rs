//! Addresses as a trustlet sees them.

use core::fmt;

/// A virtual address that a trustlet gave or touched.
///
/// It is only a claim: it may be unmapped, or not even canonical. The monitor reaches what lies
/// there through an [`AddressSpace`](super::AddressSpace) alone, which checks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserAddress(pub u64);

impl fmt::Display for UserAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
