//! An address space as what tells it from another, in terms that any monitor can take in.

use alloc::vec::Vec;
use core::mem;

use hushfire_protocol::PAGE_SIZE;

use super::page::Physical;
use super::regions::Regions;
use super::{AddressSpace, Change, OutOfMemory, Page, Refused, Source};

const PAGE: u64 = PAGE_SIZE as u64;

/// What to do to a base, in the order of its fields.
#[derive(Default)]
pub struct Delta<'a> {
    /// All regions: each one's start, length, permissions and source.
    pub regions: Vec<[u64; 4]>,
    /// The pages that read as their source.
    pub discarded: Vec<u64>,
    /// The other pages that differ.
    pub written: Vec<u64>,
    /// Their contents.
    pub pages: Vec<&'a Page>,
}

impl AddressSpace {
    /// What makes a copy of `base` read as this space. Both map one image, and neither runs again.
    pub fn delta<'a>(&'a self, base: &'a Self) -> Result<Delta<'a>, OutOfMemory> {
        let mut delta = Delta::default();
        self.regions.list().try_for_each(|region| super::push(&mut delta.regions, region))?;
        for (address, ours, theirs) in self.tables.differences(&base.tables) {
            match ours.filter(|page| !self.is_source(address, page)) {
                None if theirs.is_some() => super::push(&mut delta.discarded, address)?,
                None => {}
                // Most pages were copied only as the neighbours of one that was written.
                Some(page)
                    if theirs.is_some_and(|it| it.has(&page.0) && !base.is_source(address, it)) => {
                }
                Some(page) => {
                    super::push(&mut delta.written, address)?;
                    super::push(&mut delta.pages, page)?;
                }
            }
        }
        Ok(delta)
    }

    /// A fork of `base` that reads as this space, without the pages that it copied in vain. `None`
    /// if that would mean copying more than `most` others, or if there is no room.
    pub fn thinned(&self, base: &Self, most: usize) -> Option<Self> {
        let delta = self.delta(base).ok().filter(|it| it.pages.len() <= most)?;
        let mut thin = base.fork(false).ok()?;
        thin.reshape(&delta.regions, &delta.discarded).ok()?.ok()?;
        for (&address, page) in delta.written.iter().zip(delta.pages) {
            thin.place(address, page.copy().ok()?).ok()?.ok()?;
        }
        Some(thin)
    }

    /// Whether `page` is known to be what a first touch of `address` would find.
    fn is_source(&self, address: u64, page: &Page) -> bool {
        match self.regions.at(address).map(|region| region.source(address)) {
            Some(Source::Image(offset)) => {
                self.image.cached(offset).is_some_and(|it| it.has(&page.0))
            }
            _ => page.has(&[0; PAGE_SIZE]),
        }
    }

    /// The first half of taking in a [`Delta`], none of which is believed.
    pub fn reshape(
        &mut self,
        regions: &[[u64; 4]],
        discarded: &[u64],
    ) -> Result<Result<(), Refused>, OutOfMemory> {
        self.detach();
        let Ok(new) = Regions::from_list(regions, self.image.size()) else {
            return Ok(Err(Refused));
        };
        let old = self.regions.clone();
        old.changes_to(&new).try_for_each(|(range, change)| self.change_pages(range, change))?;
        self.regions = new.into();
        // Pages outside the regions have gone with them.
        for page in discarded.iter().map(|address| address & !(PAGE - 1)) {
            if self.regions.at(page).is_some() {
                self.change_pages(page..page + PAGE, Change::Discard)?;
            }
        }
        Ok(Ok(()))
    }

    /// The second half, for one page.
    pub fn place(
        &mut self,
        address: u64,
        page: Physical<Page>,
    ) -> Result<Result<(), Refused>, OutOfMemory> {
        let region = self.regions.at(address).filter(|_| address.is_multiple_of(PAGE));
        let (Some(region), mut page) = (region, Some(page)) else { return Ok(Err(Refused)) };
        let placed = self.tables.fill(address..address + PAGE, |mut slot| {
            slot.map(page.take().expect("the range is one page").into(), region.permissions);
            slot.write();
            Ok(())
        });
        placed.map(Ok)
    }

    /// The space as it is now, for good. This one goes on as a fork of that, with no size yet.
    pub fn checkpoint(&mut self) -> Result<Self, OutOfMemory> {
        let mut fork = self.fork(false)?;
        fork.detach();
        Ok(mem::replace(self, fork))
    }
}
