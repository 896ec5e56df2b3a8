//! A device as a snapshot holds it.
//!
//! Devices give buffers back in the order in which they took them, once they have settled. So a
//! queue's position is one number, and a restored device takes the buffers that it held again.

use serde::{Deserialize, Serialize};
use virtio_queue::QueueState;

use crate::device::Fault;
use crate::rate_limiter::SavedLimiter;
use crate::registers::Written;

/// All that a device's configuration does not say. A change here needs a new snapshot version.
#[derive(Serialize, Deserialize)]
pub struct SavedDevice {
    pub(crate) kind: u32,
    pub(crate) written: Written,
    pub(crate) config_space: Vec<u8>,
    pub(crate) config_generation: u32,
    pub(crate) interrupt_status: u32,
    pub(crate) limiters: Vec<SavedLimiter>,
    /// From [`Device::save`](crate::Device::save).
    pub(crate) own: Vec<u64>,
}

/// Why a device cannot take a saved state.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// The state is another device's.
    #[error("its devices' states do not match their configuration")]
    Mismatch,
    /// A queue is impossible.
    #[error("a device cannot go on, because {0}")]
    Queue(#[from] Fault),
}

/// Where a queue is, and how far the device has got in it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Layout {
    pub ready: bool,
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    /// Up to date only in a snapshot.
    pub position: u16,
}

impl Layout {
    pub fn state(self, event_idx_enabled: bool) -> QueueState {
        QueueState {
            max_size: crate::queue::MAX_SIZE,
            next_avail: self.position,
            next_used: self.position,
            event_idx_enabled,
            size: self.size,
            ready: self.ready,
            desc_table: self.descriptors,
            avail_ring: self.available,
            used_ring: self.used,
        }
    }
}
