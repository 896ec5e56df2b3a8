//! Copy-on-write page tables.
//!
//! Beside each hardware entry lies a counted reference to what it maps, so nothing is freed while it
//! is mapped. One invariant gives isolation: **an entry that can be reached through writable entries
//! is itself writable only if nobody else holds what it maps.** A fork therefore copies just the
//! root, read-only, and each table or page below is copied when it is first changed.

mod spans;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::ops::Range;
use core::{array, ptr};

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{GIB, LARGE_PAGE, pte};
use hushfire_protocol::trustlet::{EXECUTE, WRITE};

use super::OutOfMemory;
use super::page::{Page, Physical, SharedPage};

const ENTRIES: usize = 512;
/// What one entry of the root maps.
const ROOT_SPAN: u64 = GIB * ENTRIES as u64;

#[repr(C, align(4096))]
struct Table<Child> {
    entries: [u64; ENTRIES],
    children: [Option<Arc<Physical<Child>>>; ENTRIES],
}

type Leaves = Table<Page>;
type Root = Table<Table<Table<Leaves>>>;

fn index(address: u64, span: u64) -> usize {
    (address / span) as usize % ENTRIES
}

impl<Child> Table<Child> {
    fn empty() -> Result<Physical<Self>, OutOfMemory> {
        Physical::new(|| Self { entries: [0; ENTRIES], children: [const { None }; ENTRIES] })
    }

    /// A copy that shares every child, and so may write to none.
    fn share(&self) -> Result<Physical<Self>, OutOfMemory> {
        Physical::new(|| Self {
            entries: array::from_fn(|index| self.entries[index] & !(pte::WRITABLE | pte::DIRTY)),
            children: self.children.clone(),
        })
    }

    fn child(&self, index: usize) -> Option<&Child> {
        self.children[index].as_deref().map(|child| &**child)
    }

    /// The child at `index`, if it is already ours to write.
    fn owned(&mut self, index: usize) -> Option<&mut Child> {
        let writable = self.entries[index] & pte::WRITABLE != 0;
        Some(Arc::get_mut(self.children[index].as_mut().filter(|_| writable)?)?)
    }

    fn clear(&mut self, index: usize) {
        self.entries[index] = 0;
        self.children[index] = None;
    }
}

impl<Grandchild> Table<Table<Grandchild>> {
    /// The table at `index`, created or copied if it is not ours yet.
    fn own(
        &mut self,
        index: usize,
        c_bit: u64,
        pages: &mut usize,
    ) -> Result<&mut Table<Grandchild>, OutOfMemory> {
        if self.entries[index] & pte::WRITABLE == 0 {
            let table = self.child(index).map_or_else(Table::empty, Table::share)?;
            self.entries[index] = table.address() | c_bit | pte::TABLE;
            let old = self.children[index].replace(Arc::new(table));
            if old.is_none_or(|old| Arc::strong_count(&old) > 1) {
                *pages += size_of::<Self>() / PAGE_SIZE;
            }
        }
        Ok(self.owned(index).expect("a writable table has one owner"))
    }
}

/// An address, and what two sets of tables have there.
type Pair<'a, T> = (u64, Option<&'a T>, Option<&'a T>);

/// What two sets of tables share is the same all the way down, since neither can change it.
fn differing<'a, Child>(
    (start, ours, theirs): Pair<'a, Table<Child>>,
    span: u64,
) -> impl Iterator<Item = Pair<'a, Child>> {
    (0..ENTRIES).filter_map(move |index| {
        let [ours, theirs] = [ours, theirs].map(|table| table?.child(index));
        let is_shared = ours.map(ptr::from_ref) == theirs.map(ptr::from_ref);
        (!is_shared).then_some((start + index as u64 * span, ours, theirs))
    })
}

/// The page tables of one address space. Addresses given to it lie in the lower half.
pub struct PageTables {
    root: Physical<Root>,
    c_bit: u64,
    /// The addresses of the last-level tables that are ours.
    owned_leaves: BTreeSet<u64>,
    /// How many pages they alone hold, those of tables included.
    pages: usize,
}

impl PageTables {
    /// Tables whose root has just one entry, which belongs to somebody else.
    pub fn new(c_bit: u64, index: usize, entry: u64) -> Result<Self, OutOfMemory> {
        let mut root = Root::empty()?;
        root.entries[index] = entry;
        Ok(Self { root, c_bit, owned_leaves: BTreeSet::new(), pages: 0 })
    }

    /// Replaces that entry, which differs from one vCPU to the next.
    pub fn lend(&mut self, index: usize, entry: u64) {
        // Shadow paging traps every store to a table, even one that changes nothing.
        if self.root.entries[index] != entry {
            self.root.entries[index] = entry;
        }
    }

    pub(super) fn pages(&self) -> usize {
        self.pages
    }

    /// The value for CR3.
    pub fn root(&self) -> u64 {
        self.root.address() | self.c_bit
    }

    /// Tables that map the same. Only they may be run or changed while both exist.
    pub(super) fn fork(&self) -> Result<Self, OutOfMemory> {
        let mut root = self.root.share()?;
        root.entries[ENTRIES / 2..].copy_from_slice(&self.root.entries[ENTRIES / 2..]);
        Ok(Self { root, c_bit: self.c_bit, owned_leaves: BTreeSet::new(), pages: 0 })
    }

    /// The page at `address`.
    pub(super) fn page(&self, address: u64) -> Option<&Page> {
        self.leaves(address).ok()?.child(index(address, PAGE_SIZE as u64))
    }

    /// Whether the processor would let the trustlet write at `address`.
    pub(super) fn is_writable(&self, address: u64) -> bool {
        self.owned_entry(address) & pte::WRITABLE != 0
    }

    /// Whether the page at `address` is ours, and has been written.
    pub(super) fn is_dirty(&self, address: u64) -> bool {
        self.owned_entry(address) & pte::DIRTY != 0
    }

    /// The entry for `address`, or zero if its table is not ours.
    fn owned_entry(&self, address: u64) -> u64 {
        let owned = self.owned_leaves.contains(&(address & !(LARGE_PAGE - 1)));
        let leaves = self.leaves(address).ok().filter(|_| owned);
        leaves.map_or(0, |leaves| leaves.entries[index(address, PAGE_SIZE as u64)])
    }

    /// The last-level table for `address`, or the size of the empty span around it.
    fn leaves(&self, address: u64) -> Result<&Leaves, u64> {
        let table = self.root.child(index(address, ROOT_SPAN)).ok_or(ROOT_SPAN)?;
        let table = table.child(index(address, GIB)).ok_or(GIB)?;
        table.child(index(address, LARGE_PAGE)).ok_or(LARGE_PAGE)
    }

    /// The directory for `address`, and the count of pages.
    fn own_directory(
        &mut self,
        address: u64,
    ) -> Result<(&mut Table<Leaves>, &mut usize), OutOfMemory> {
        let table = self.root.own(index(address, ROOT_SPAN), self.c_bit, &mut self.pages)?;
        Ok((table.own(index(address, GIB), self.c_bit, &mut self.pages)?, &mut self.pages))
    }

    /// Maps a large page that the caller keeps alive, at an address where no region can be.
    pub(super) fn map_large(
        &mut self,
        address: u64,
        page: u64,
        writable: bool,
    ) -> Result<(), OutOfMemory> {
        let access = if writable { pte::TABLE } else { pte::TABLE & !pte::WRITABLE };
        let entry = page | self.c_bit | access | pte::LARGE | pte::DIRTY | pte::NO_EXECUTE;
        self.own_directory(address)?.0.entries[index(address, LARGE_PAGE)] = entry;
        Ok(())
    }

    pub(super) fn unmap_large(&mut self, address: u64) {
        let table = self.root.owned(index(address, ROOT_SPAN));
        let table = table.and_then(|table| table.owned(index(address, GIB)));
        table.expect("mapping the page made its tables ours").clear(index(address, LARGE_PAGE));
    }

    /// Visits the slot of each page in `range`, creating the tables that are missing.
    pub(super) fn fill<E: From<OutOfMemory>>(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(Slot) -> Result<(), E>,
    ) -> Result<(), E> {
        let (c_bit, mut start) = (self.c_bit, range.start);
        while start < range.end {
            let end = (start + 1).next_multiple_of(LARGE_PAGE).min(range.end);
            let (directory, pages) = self.own_directory(start)?;
            let leaves = directory.own(index(start, LARGE_PAGE), c_bit, pages)?;
            let mut addresses = (start..end).step_by(PAGE_SIZE);
            let visited =
                addresses.try_for_each(|address| visit(Slot { leaves, address, c_bit, pages }));
            self.owned_leaves.insert(start & !(LARGE_PAGE - 1));
            visited?;
            start = end;
        }
        Ok(())
    }

    /// As [`PageTables::fill`], but skips what has no table, however large the range is.
    pub(super) fn change(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(Slot),
    ) -> Result<(), OutOfMemory> {
        let mut start = range.start;
        while start < range.end {
            let gap = self.leaves(start).err();
            let end = (start + 1).next_multiple_of(gap.unwrap_or(LARGE_PAGE)).min(range.end);
            if gap.is_none() {
                self.fill(start..end, |slot| {
                    visit(slot);
                    Ok::<_, OutOfMemory>(())
                })?;
            }
            start = end;
        }
        Ok(())
    }

    /// Visits each writable page that has been written since it was mapped.
    pub(super) fn for_each_dirty(&mut self, mut visit: impl FnMut(u64, &mut Page)) {
        const DIRTY: u64 = pte::WRITABLE | pte::DIRTY;
        for &start in &self.owned_leaves {
            let leaves = (self.root.owned(index(start, ROOT_SPAN)))
                .and_then(|table| table.owned(index(start, GIB)))
                .and_then(|table| table.owned(index(start, LARGE_PAGE)))
                .expect("the table was recorded as ours");
            for index in 0..ENTRIES {
                if leaves.entries[index] & DIRTY == DIRTY {
                    let page = leaves.owned(index).expect("a writable page has one owner");
                    visit(start + (index * PAGE_SIZE) as u64, page);
                }
            }
        }
    }

    /// Each address at which they do not map the very page that `base` maps, and those two pages.
    pub(super) fn differences<'a>(
        &'a self,
        base: &'a Self,
    ) -> impl Iterator<Item = Pair<'a, Page>> {
        differing((0, Some(&*self.root), Some(&*base.root)), ROOT_SPAN)
            .flat_map(|tables| differing(tables, GIB))
            .flat_map(|tables| differing(tables, LARGE_PAGE))
            .flat_map(|tables| differing(tables, PAGE_SIZE as u64))
    }

    /// Frees all that it can outside the gibibyte around `address`, and allocates nothing.
    pub(super) fn keep_only(&mut self, address: u64) {
        let (outer, inner) = (index(address, ROOT_SPAN), index(address, GIB));
        (0..ENTRIES / 2).filter(|&index| index != outer).for_each(|index| self.root.clear(index));
        if let Some(table) = self.root.owned(outer) {
            (0..ENTRIES).filter(|&index| index != inner).for_each(|index| table.clear(index));
        }
        self.owned_leaves.retain(|start| start / GIB == address / GIB);
    }
}

/// The place of one page in a table that is ours.
pub(super) struct Slot<'a> {
    leaves: &'a mut Leaves,
    pub address: u64,
    c_bit: u64,
    pages: &'a mut usize,
}

impl<'a> Slot<'a> {
    fn index(&self) -> usize {
        index(self.address, PAGE_SIZE as u64)
    }

    pub fn page(&self) -> Option<&Page> {
        self.leaves.child(self.index())
    }

    pub fn is_writable(&self) -> bool {
        self.leaves.entries[self.index()] & pte::WRITABLE != 0
    }

    /// The page, marked as written, if the trustlet could write it too.
    pub fn write(self) -> Option<&'a mut Page> {
        let index = self.index();
        // Shadow paging traps every store to a table, even one that changes nothing.
        if self.leaves.entries[index] & (pte::WRITABLE | pte::DIRTY) == pte::WRITABLE {
            self.leaves.entries[index] |= pte::DIRTY;
        }
        self.leaves.owned(index)
    }

    pub fn map(&mut self, page: SharedPage, permissions: u64) {
        *self.pages += usize::from(Arc::strong_count(&page) == 1);
        self.uncount();
        self.leaves.children[self.index()] = Some(page);
        self.protect(permissions);
    }

    pub fn unmap(&mut self) {
        if self.page().is_some() {
            self.uncount();
            self.leaves.clear(self.index());
        }
    }

    /// Whether it has a page that nobody else holds.
    pub fn is_ours(&self) -> bool {
        self.leaves.children[self.index()].as_ref().is_some_and(|it| Arc::strong_count(it) == 1)
    }

    fn uncount(&mut self) {
        *self.pages = self.pages.saturating_sub(self.is_ours().into());
    }

    /// Rewrites the entry. This is the only place where a page becomes writable.
    pub fn protect(&mut self, permissions: u64) {
        let index = self.index();
        let Some(page) = &self.leaves.children[index] else { return };
        let bit = |condition: bool, bit: u64| if condition { bit } else { 0 };
        self.leaves.entries[index] = bit(
            permissions != 0,
            (page.address() | self.c_bit | pte::PRESENT | pte::USER | pte::ACCESSED)
                | bit(permissions & WRITE != 0 && Arc::strong_count(page) == 1, pte::WRITABLE)
                | bit(permissions & EXECUTE == 0, pte::NO_EXECUTE),
        );
    }
}

#[cfg(test)]
impl PageTables {
    /// Checks the invariant, and that every entry maps what lies beside it, privately.
    pub(crate) fn assert_isolated(&self) {
        fn writable<Child>(table: &Table<Child>, c_bit: u64) -> impl Iterator<Item = &Child> {
            let slots = table.entries.iter().zip(&table.children);
            slots.filter(|(entry, _)| **entry != 0).filter_map(move |(entry, child)| {
                let child = child.as_ref().expect("an entry keeps what it maps alive");
                assert_eq!(entry & !pte::NO_EXECUTE & !0xfff, child.address() | c_bit);
                let is_writable = entry & pte::WRITABLE != 0;
                assert!(!is_writable || Arc::strong_count(child) == 1);
                is_writable.then_some(&***child)
            })
        }
        let tables = writable(&self.root, self.c_bit).flat_map(|it| writable(it, self.c_bit));
        let leaves = tables.flat_map(|it| writable(it, self.c_bit));
        leaves.flat_map(|it| writable(it, self.c_bit)).for_each(drop);
    }
}
