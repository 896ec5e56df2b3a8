//! Whole spans of page tables, which are moved by their entries in the root.

use alloc::sync::Arc;
use core::mem;
use core::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::pte;
use hushfire_protocol::trustlet::SPAN;

use super::{Page, PageTables, Physical, ROOT_SPAN, Table, index};

/// The root's entries for the span at `start`.
fn entries(start: u64) -> Range<usize> {
    index(start, ROOT_SPAN)..index(start + SPAN, ROOT_SPAN)
}

/// How many pages are freed with a value.
trait Freed {
    fn freed(&self) -> usize;
}

impl Freed for Page {
    fn freed(&self) -> usize {
        1
    }
}

impl<Child: Freed> Freed for Table<Child> {
    fn freed(&self) -> usize {
        size_of::<Self>() / PAGE_SIZE + self.children.iter().map(Freed::freed).sum::<usize>()
    }
}

impl<T: Freed> Freed for Option<Arc<Physical<T>>> {
    fn freed(&self) -> usize {
        self.as_ref().filter(|it| Arc::strong_count(it) == 1).map_or(0, |it| T::freed(it))
    }
}

impl PageTables {
    /// Both spans then share their tables, and so may write to none.
    pub(in crate::memory) fn copy_span(&mut self, from: u64, to: u64) {
        self.owned_leaves.retain(|start| ![from, to].contains(&(start & !(SPAN - 1))));
        for (from, to) in entries(from).zip(entries(to)) {
            self.pages = self.pages.saturating_sub(self.root.children[to].freed());
            self.root.entries[from] &= !pte::WRITABLE;
            self.root.entries[to] = self.root.entries[from];
            self.root.children[to] = self.root.children[from].clone();
        }
    }

    pub(in crate::memory) fn swap_spans(&mut self, one: u64, other: u64) {
        for (one, other) in entries(one).zip(entries(other)) {
            // Shadow paging traps every store to a table, even one that changes nothing.
            if self.root.entries[one] != self.root.entries[other] {
                self.root.entries.swap(one, other);
                self.root.children.swap(one, other);
            }
        }
        let is_moved = |start: u64| [one, other].contains(&(start & !(SPAN - 1)));
        let moved = |start| if is_moved(start) { start ^ one ^ other } else { start };
        self.owned_leaves = mem::take(&mut self.owned_leaves).into_iter().map(moved).collect();
    }
}
