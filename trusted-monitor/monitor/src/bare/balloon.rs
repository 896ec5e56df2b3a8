//! Free memory that the host has been given.
//!
//! To the allocator it is in use. Each piece is whole pages, which are not valid, and then a link in
//! a page that still is.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use hushfire_protocol::PAGE_SIZE;

use super::nucleus;

/// How many pages a piece can have. Small ones fill the gaps between what is in use.
const SIZES: [usize; 4] = [512, 64, 16, 4];

/// A piece of the heap.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: NonNull<u8>,
    /// An index into [`SIZES`].
    size: usize,
}

impl Piece {
    /// The largest piece that `allocate` has, of at most `most` bytes unless it is the smallest.
    pub fn find(
        most: u64,
        mut allocate: impl FnMut(Layout) -> Option<NonNull<u8>>,
    ) -> Option<Self> {
        let mut sizes = (0..SIZES.len())
            .filter(|&size| (SIZES[size] * PAGE_SIZE) as u64 <= most || size == SIZES.len() - 1);
        sizes.find_map(|size| Some(Self { start: allocate(layout(size))?, size }))
    }

    pub fn layout(self) -> Layout {
        layout(self.size)
    }

    pub fn pages(self) -> Range<u64> {
        self.start.addr().get() as u64..self.link().addr() as u64
    }

    fn link(self) -> *mut Option<NonNull<u8>> {
        self.start.as_ptr().wrapping_add(SIZES[self.size] * PAGE_SIZE).cast()
    }
}

fn layout(size: usize) -> Layout {
    let len = SIZES[size] * PAGE_SIZE + size_of::<Option<NonNull<u8>>>();
    Layout::from_size_align(len, PAGE_SIZE).expect("the alignment is a power of two")
}

/// A list of pieces for each size.
pub struct Balloon {
    first: [Option<NonNull<u8>>; SIZES.len()],
}

impl Balloon {
    pub const EMPTY: Self = Self { first: [None; SIZES.len()] };

    /// # Safety
    /// The piece must be ours, and its pages rescinded and in no vCPU's translations.
    pub unsafe fn add(&mut self, piece: Piece) {
        // SAFETY: the link lies within the piece, past the pages that are rescinded.
        unsafe { piece.link().write(self.first[piece.size].replace(piece.start)) };
    }

    /// Validates one of the largest pieces again, or with `any_size` the largest that there is.
    pub fn take_back(&mut self, any_size: bool) -> Option<Piece> {
        let mut sizes = 0..if any_size { SIZES.len() } else { 1 };
        let piece = sizes.find_map(|size| Some(Piece { start: self.first[size]?, size }))?;
        // SAFETY: `add` wrote the link. The piece leaves the list here, so this is the only
        // validation since its pages were rescinded.
        unsafe {
            self.first[piece.size] = piece.link().read();
            nucleus::validate_zeroed(piece.pages());
        }
        Some(piece)
    }
}
