//! Pages of private memory.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::{Deref, DerefMut};

use hushfire_protocol::PAGE_SIZE;

use super::{OutOfMemory, with_capacity};

/// The bytes of a page.
#[derive(Clone)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

/// A page that is writable only while one address space holds it.
pub type SharedPage = Arc<Physical<Page>>;

impl Page {
    /// A page of zeros, whatever the host or an earlier owner left in that memory.
    pub fn zeroed() -> Result<Physical<Self>, OutOfMemory> {
        Physical::new(|| Self([0; PAGE_SIZE]))
    }

    /// Whether it has these bytes. `==` would call `memcmp`, and ours takes one byte at a time.
    pub fn has(&self, bytes: &[u8; PAGE_SIZE]) -> bool {
        self.0
            .as_chunks::<16>()
            .0
            .iter()
            .zip(bytes.as_chunks().0)
            .all(|(ours, theirs)| ours == theirs)
    }

    /// A copy of this page.
    pub fn copy(&self) -> Result<Physical<Self>, OutOfMemory> {
        Physical::new(|| self.clone())
    }
}

/// A box whose address the processor is told, and whose allocation may fail.
pub struct Physical<T>(Box<[T; 1]>);

impl<T> Physical<T> {
    /// Allocates first, so that the compiler can build the value in place.
    pub fn new(value: impl FnOnce() -> T) -> Result<Self, OutOfMemory> {
        let mut one = with_capacity(1)?;
        one.extend(core::iter::once_with(value));
        one.try_into().map(Self).map_err(|_| OutOfMemory)
    }

    /// The physical address, without the C-bit.
    pub fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }
}

impl<T> Deref for Physical<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T> DerefMut for Physical<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0[0]
    }
}
