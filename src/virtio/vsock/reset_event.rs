//! Telling a restored guest that its connections are gone (section 5.10.6.7).
//!
//! Linux handles events and packets in separate tasks, so it could accept a new connection first
//! and then reset that too. Packets therefore wait until it offers the event's buffer again.

use std::time::{Duration, Instant};

use crate::device::{Fault, Turn};
use crate::queue::{Chain, Queue};

const TRANSPORT_RESET: u32 = 0;
/// A driver need not offer the buffer again.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub enum ResetEvent {
    #[default]
    None,
    Owed,
    Sent(Instant),
}

impl ResetEvent {
    /// Says whether packets may go to the guest.
    pub fn serve(
        &mut self,
        queue: &mut Queue,
        chain: &mut Chain,
        turn: &mut Turn,
    ) -> Result<bool, Fault> {
        if let Self::Owed = self {
            *self = Self::None;
            if queue.pop(chain)? {
                chain.writable.store(0, &TRANSPORT_RESET)?;
                let head = chain.head;
                // Only a queue that is empty rings for its next buffer.
                while queue.pop(chain)? {}
                queue.complete(head, size_of_val(&TRANSPORT_RESET))?;
                *self = Self::Sent(turn.now);
            }
        }
        if let Self::Sent(time) = *self {
            if turn.now < time + PATIENCE && !queue.pop(chain)? {
                turn.wake_at(time + PATIENCE);
                return Ok(false);
            }
            *self = Self::None;
        }
        Ok(true)
    }
}
