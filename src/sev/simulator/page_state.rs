//! Requests to make pages shared or private (GHCB specification, sections 2.3.1 and 4.1.6).

use std::ops::Range;

use hushfire_protocol::layout::LARGE_PAGE;
use vm_memory::{Bytes, VolatileSlice};

use super::Rule;
use super::memory::Memory;
use crate::{PAGE, RunError};

const ADDRESS: u64 = (1 << 52) - PAGE;
const PRIVATE: u64 = 1;
const SHARED: u64 = 2;
const IS_LARGE: u64 = 1 << 56;
const ENTRY_SIZE: usize = size_of::<u64>();

/// Serves the request in the GHCB MSR, which is laid out as a batch's entry is.
pub fn change_one(memory: &mut Memory, request: u64) -> Result<(), RunError> {
    let change = decode(request).filter(|_| request < IS_LARGE);
    let (pages, shared) = change.ok_or(Rule::UnknownGhcbRequest(request))?;
    memory.set_shared(pages, shared)
}

/// Reads the batch in `buffer`, and marks it as done. Neighbouring entries become one change.
pub fn take_batch(buffer: VolatileSlice) -> Result<Vec<(Range<u64>, bool)>, Rule> {
    let malformed = || Rule::BadGhcbField("batch of page state changes");
    let [first, last]: [u16; 2] = buffer.read_obj(0).map_err(|_| malformed())?;
    let mut changes: Vec<(Range<u64>, bool)> = Vec::new();
    for index in first..=last {
        let offset = (1 + usize::from(index)) * ENTRY_SIZE;
        let entry: u64 = buffer.read_obj(offset).map_err(|_| malformed())?;
        // The low bits count the pages that are done, which is none in a new request.
        let (pages, shared) =
            decode(entry).filter(|_| entry.is_multiple_of(PAGE)).ok_or_else(malformed)?;
        let done = (pages.end - pages.start) / PAGE;
        buffer.write_obj(entry | done, offset).map_err(|_| malformed())?;
        buffer.write_obj(index + 1, 0).map_err(|_| malformed())?;
        match changes.last_mut() {
            Some((run, state)) if (run.end, *state) == (pages.start, shared) => run.end = pages.end,
            _ => changes.push((pages, shared)),
        }
    }
    Ok(changes)
}

/// The pages, and whether they are to be shared.
fn decode(entry: u64) -> Option<(Range<u64>, bool)> {
    let (start, operation) = (entry & ADDRESS, entry >> 52 & 0xf);
    let size = if entry & IS_LARGE != 0 { LARGE_PAGE } else { PAGE };
    let is_valid = matches!(operation, PRIVATE | SHARED) && start.is_multiple_of(size);
    is_valid.then_some((start..start + size, operation == SHARED))
}
