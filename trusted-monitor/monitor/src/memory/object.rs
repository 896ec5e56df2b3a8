//! Data objects: memory that one stage of a chain fills, and later stages read where it lies.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::trustlet::{MAX_OBJECTS, OBJECT_GRAIN, OBJECTS};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{OutOfMemory, PageTables, Refused};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(0x20_0000))]
struct LargePage([u8; OBJECT_GRAIN]);

/// Bytes in whole large pages. Only the step that creates them can write them.
pub struct Object {
    pages: Box<[LargePage]>,
    len: usize,
}

impl Object {
    fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        let pages = LargePage::new_vec_zeroed(len.div_ceil(OBJECT_GRAIN)).or(Err(OutOfMemory))?;
        Ok(Self { pages: pages.into_boxed_slice(), len })
    }

    /// One that another monitor has sent.
    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut object = Self::zeroed(bytes.len())?;
        object.pages.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        Ok(object)
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        &self.pages.as_bytes()[..self.len]
    }
}

/// The objects in one address space, during one step. It keeps alive what it has mapped.
#[derive(Default)]
pub(super) struct Objects {
    handed: Vec<Arc<Object>>,
    created: Vec<Object>,
    /// How much of the window they fill.
    span: u64,
}

impl Objects {
    pub fn hand(
        &mut self,
        tables: &mut PageTables,
        object: Arc<Object>,
    ) -> Result<(), OutOfMemory> {
        self.handed.push(object);
        let object = &self.handed[self.handed.len() - 1];
        map(tables, &mut self.span, object, false)
    }

    pub fn create(
        &mut self,
        tables: &mut PageTables,
        len: usize,
    ) -> Result<Result<(), Refused>, OutOfMemory> {
        if len == 0 || self.created.len() == MAX_OBJECTS {
            return Ok(Err(Refused));
        }
        self.created.push(Object::zeroed(len)?);
        map(tables, &mut self.span, &self.created[self.created.len() - 1], true).map(Ok)
    }

    /// Unmaps all, and only then lets go of those that the step created.
    pub fn take(&mut self, tables: &mut PageTables) -> Vec<Arc<Object>> {
        let Self { created, span, handed } = core::mem::take(self);
        (0..span).step_by(OBJECT_GRAIN).for_each(|at| tables.unmap_large(OBJECTS.start + at));
        drop(handed);
        created.into_iter().map(Arc::new).collect()
    }

    pub fn contains(&self, address: u64) -> bool {
        (OBJECTS.start..OBJECTS.start + self.span).contains(&address)
    }

    /// How many small pages the step has created.
    pub fn pages(&self) -> usize {
        self.created.iter().map(|object| size_of_val(&*object.pages) / PAGE_SIZE).sum()
    }
}

fn map(
    tables: &mut PageTables,
    span: &mut u64,
    object: &Object,
    writable: bool,
) -> Result<(), OutOfMemory> {
    for page in &object.pages {
        let address = OBJECTS.start + *span;
        if !OBJECTS.contains(&address) {
            return Err(OutOfMemory);
        }
        tables.map_large(
            address,
            core::ptr::from_ref(page).expose_provenance() as u64,
            writable,
        )?;
        *span += OBJECT_GRAIN as u64;
    }
    Ok(())
}
