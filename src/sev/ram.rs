//! Where a VM's RAM lies.

use std::ops::Range;

use hushfire_protocol::layout::HOLE;

/// The guest-physical ranges that `memory_size` bytes of RAM occupy, in ascending order.
pub fn ram_ranges(memory_size: u64) -> Vec<Range<u64>> {
    let low = memory_size.min(HOLE.start);
    let high = HOLE.end..HOLE.end.saturating_add(memory_size - low);
    [0..low, high].into_iter().filter(|range| !range.is_empty()).collect()
}

/// Whether all of `range` is RAM.
pub(crate) fn is_ram(ram: &[Range<u64>], range: &Range<u64>) -> bool {
    ram.iter().any(|ram| ram.start <= range.start && range.end <= ram.end)
}
