//! Trustlets' memory, in safe Rust.
//!
//! The monitor's heap is identity-mapped, so a page is a boxed array whose address is its physical
//! address, and sharing a page is sharing an `Arc`. Whatever a host or a function can make large is
//! allocated in a way that may fail.

mod address;
mod delta;
mod difference;
mod frontier;
mod object;
mod page;
mod regions;
mod space;
mod spans;
mod tables;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

pub use address::UserAddress;
pub use delta::Delta;
pub use difference::Difference;
pub use frontier::Frontier;
pub use object::Object;
pub use page::{Page, SharedPage};
pub use regions::{Change, Refused, Source};
pub use space::AddressSpace;
pub use tables::PageTables;

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the VM is out of memory, or a tenant has used up its quota")]
pub struct OutOfMemory;

/// An empty vector with room for `len` items.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| OutOfMemory)?;
    Ok(items)
}

/// Adds an item.
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<(), OutOfMemory> {
    items.try_reserve(1).map(|()| items.push(item)).or(Err(OutOfMemory))
}

/// `parts`, one after the other, cut off at `limit` items.
pub fn concat<T: Copy>(parts: &[&[T]], limit: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut whole = with_capacity(limit.min(parts.iter().map(|part| part.len()).sum()))?;
    for part in parts {
        whole.extend_from_slice(&part[..part.len().min(limit - whole.len())]);
    }
    Ok(whole)
}

/// `len` zero bytes.
pub fn zeros(len: usize) -> Result<Vec<u8>, OutOfMemory> {
    let mut bytes = with_capacity(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}
