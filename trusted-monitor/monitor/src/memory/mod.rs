//! Trustlets' memory, in safe Rust.
//!
//! The monitor's heap is identity-mapped, so a page is a boxed array whose address is its physical
//! address, and sharing a page is sharing an `Rc`. Whatever a host or a function can make large is
//! allocated in a way that may fail.

mod address;
mod frontier;
mod page;
mod regions;
mod space;
mod tables;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

pub use address::UserAddress;
pub use frontier::Frontier;
pub use page::{Page, SharedPage};
pub use regions::{Change, Refused, Source};
pub use space::AddressSpace;
pub use tables::PageTables;

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the VM is out of memory")]
pub struct OutOfMemory;

/// An empty vector with room for `len` items.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| OutOfMemory)?;
    Ok(items)
}

/// `len` zero bytes.
pub fn zeros(len: usize) -> Result<Vec<u8>, OutOfMemory> {
    let mut bytes = with_capacity(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}
