//! The monitor's record of which RAM it has never validated.

use core::ops::Range;

use hushfire_protocol::layout::{HOLE, LARGE_PAGE};

/// RAM that was never validated. It only ever shrinks, from below, so it gives no page twice,
/// and the host never gets two backing pages that it could swap under one address.
#[derive(Debug)]
pub struct Frontier {
    below_hole: Range<u64>,
    above_hole: Range<u64>,
}

impl Frontier {
    /// All RAM from `start`, which lies below the hole, up to `end`.
    pub const fn new(start: u64, end: u64) -> Self {
        let low_end = if end < HOLE.start { end } else { HOLE.start };
        Self { below_hole: start..low_end, above_hole: HOLE.end..end }
    }

    /// What is left.
    pub fn ranges(&self) -> [Range<u64>; 2] {
        [self.below_hole.clone(), self.above_hole.clone()]
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> u64 {
        self.ranges().iter().map(|range| range.end.saturating_sub(range.start)).sum()
    }

    /// Takes the next pages to validate: `len` bytes in whole large pages, or the rest of a range.
    pub fn advance(&mut self, len: u64) -> Option<Range<u64>> {
        let ranges = [&mut self.below_hole, &mut self.above_hole];
        let range = ranges.into_iter().find(|range| range.start < range.end)?;
        let end = (range.start + len.max(1)).next_multiple_of(LARGE_PAGE).min(range.end);
        Some(core::mem::replace(&mut range.start, end)..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hands_out_all_ram_exactly_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (start, end) = (6 << 20, random.u64(8..9000) << 20);
            let mut frontier = Frontier::new(start, end);
            let (mut left, mut reached) = (frontier.remaining(), start);
            while let Some(range) = frontier.advance(random.u64(..300 << 20)) {
                assert!(reached <= range.start && range.start < range.end && range.end <= end);
                assert!(range.end <= HOLE.start || range.start >= HOLE.end);
                (left, reached) = (left - (range.end - range.start), range.end);
            }
            assert_eq!(left, 0);
        }
    }
}
