//! The guest's reports on its memory (section 5.5.6.3).
//!
//! The driver hands over one filled buffer. The device keeps it, and asks for a new report by
//! giving it back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::counts::Count;
use crate::device::{Fault, Turn};
use crate::queue::{Chain, Queue};

/// The API's name for each tag. Those after the tenth are Linux's additions.
const NAMES: [&str; 16] = [
    "swap_in",
    "swap_out",
    "major_faults",
    "minor_faults",
    "free_memory",
    "total_memory",
    "available_memory",
    "disk_caches",
    "hugetlb_allocations",
    "hugetlb_failures",
    "oom_kill",
    "alloc_stall",
    "async_scan",
    "direct_scan",
    "async_reclaim",
    "direct_reclaim",
];
const MAX_ENTRIES: usize = 256;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Entry {
    tag: U16,
    value: U64,
}

pub struct Statistics {
    pub interval: Duration,
    pub latest: BTreeMap<&'static str, u64>,
    /// The buffer's head, and when it came.
    pub held: Option<(u16, Instant)>,
}

impl Statistics {
    pub fn serve(
        &mut self,
        queue: &mut Queue,
        chain: &mut Chain,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        if let Some((head, _)) = self.held.take_if(|(_, since)| *since + self.interval <= turn.now)
        {
            queue.complete(head, 0)?;
        }
        if self.held.is_none() && queue.pop(chain)? {
            turn.counts.count(Count::Reports);
            let entries = std::iter::from_fn(|| chain.readable.take().ok());
            for Entry { tag, value } in entries.take(MAX_ENTRIES) {
                self.note(tag.get().into(), value.get());
            }
            self.held = Some((chain.head, turn.now));
        }
        if let Some((_, since)) = self.held {
            turn.wake_at(since + self.interval);
        }
        Ok(())
    }

    pub fn note(&mut self, tag: u64, value: u64) {
        if let Some(name) = NAMES.get(tag as usize) {
            self.latest.insert(name, value);
        }
    }

    pub fn tags_and_values(&self) -> impl Iterator<Item = [u64; 2]> {
        (0..).zip(NAMES).filter_map(|(tag, name)| Some([tag, *self.latest.get(name)?]))
    }
}
