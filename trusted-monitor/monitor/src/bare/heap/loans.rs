//! Takes free memory out of the heap, for the host to have back.

use alloc::vec::Vec;
use core::ops::Range;

use super::{HEAP, Heap, cost};
use crate::bare::balloon::Piece;
use crate::bare::slabs::Items;

/// Free memory that nothing can allocate, on its way to the host.
pub enum Loan {
    Piece(Piece),
    Items(Items),
}

impl Loan {
    pub fn runs(&self) -> Vec<Range<u64>> {
        match *self {
            Self::Piece(piece) => [piece.pages()].into(),
            Self::Items(items) => items.runs().collect(),
        }
    }
}

/// About `most` bytes, or less if they are scattered.
pub fn borrow(most: u64) -> Vec<Loan> {
    // Nothing can be allocated under the lock.
    let mut loans = Vec::with_capacity(256);
    HEAP.0.lock().borrow(most, &mut loans);
    loans
}

/// Records the loans as memory to validate when it is needed.
///
/// # Safety
/// All their runs must be rescinded and in no vCPU's translations, and no loan is settled twice.
pub unsafe fn settle(loans: &[Loan]) {
    let heap = &mut *HEAP.0.lock();
    for loan in loans {
        match *loan {
            Loan::Piece(piece) => {
                // SAFETY: `borrow` allocated it, and the caller vouches for its pages.
                unsafe { heap.balloon.add(piece) };
                heap.free += cost(piece.layout());
            }
            Loan::Items(items) => {
                let slabs = heap.slabs_for(items.item).expect("the items came from there");
                // SAFETY: likewise.
                unsafe { slabs.mark_absent(items) };
            }
        }
    }
}

impl Heap {
    /// Takes about `most` bytes of free and valid memory out of use, in what room `loans` has.
    fn borrow(&mut self, mut most: u64, loans: &mut Vec<Loan>) {
        self.trim();
        let reserve = self.reserve;
        while most > 0
            && loans.len() < loans.capacity()
            && let Some(piece) = Piece::find(most, |layout| self.take_valid(layout, reserve))
        {
            most = most.saturating_sub(piece.pages().end - piece.pages().start);
            loans.push(Loan::Piece(piece));
        }
        for slabs in &mut self.slabs {
            slabs.lend(|items| {
                let is_wanted = most > 0 && loans.len() < loans.capacity();
                most = most.saturating_sub(items.runs().map(|run| run.end - run.start).sum());
                loans.extend(is_wanted.then_some(Loan::Items(items)));
                is_wanted
            });
        }
    }
}
