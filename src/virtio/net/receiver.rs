//! The buffers that wait for frames to the guest (section 5.1.6.4).
//!
//! A tap cuts a frame to the room that it is given, and tells nobody its size beforehand. So
//! chains are gathered until the largest frame fits, and those that a frame leaves empty are kept
//! for the next.

use std::collections::VecDeque;

use super::{HEADER_SIZE, MAX_FRAME_SIZE};
use crate::buffers::Buffers;
use crate::device::Fault;
use crate::queue::{Chain, Queue};

/// Where the header says how many chains the frame fills.
const CHAIN_COUNT_OFFSET: usize = 10;

#[derive(Default)]
pub struct Receiver {
    /// Whether the driver lets a frame span chains.
    merges: bool,
    /// Each chain's head and size, in the order of `room`.
    chains: VecDeque<(u16, usize)>,
    room: Buffers,
}

impl Receiver {
    pub fn new(merges: bool) -> Self {
        Self { merges, ..Self::default() }
    }

    /// Room for the next frame, if the driver has given enough.
    pub fn room(
        &mut self,
        queue: &mut Queue,
        spare: &mut Chain,
    ) -> Result<Option<&Buffers>, Fault> {
        while !self.has_enough(queue) {
            if !queue.pop(spare)? {
                return Ok(None);
            }
            if spare.writable.len() < HEADER_SIZE {
                return Err(Fault::ShortBuffer);
            }
            self.chains.push_back((spare.head, spare.writable.len()));
            self.room.append(&spare.writable);
        }
        Ok(Some(&self.room))
    }

    /// Gives the driver the frame that fills the first `len` bytes of the room.
    pub fn deliver(&mut self, mut len: usize, queue: &mut Queue) -> Result<(), Fault> {
        let (mut count, mut spanned) = (0, 0);
        for (_, size) in &self.chains {
            if spanned >= len {
                break;
            }
            (count, spanned) = (count + 1, spanned + size);
        }
        self.room.store(CHAIN_COUNT_OFFSET, &(count as u16))?;
        self.room.skip(spanned);
        queue.complete_together(self.chains.drain(..count).map(|(head, size)| {
            let filled = size.min(len);
            len -= filled;
            (head, filled)
        }))
    }

    fn has_enough(&self, queue: &Queue) -> bool {
        let queue_is_spent = self.room.parts().len() >= queue.size().into();
        !self.chains.is_empty()
            && (!self.merges || self.room.len() >= MAX_FRAME_SIZE || queue_is_spent)
    }
}
