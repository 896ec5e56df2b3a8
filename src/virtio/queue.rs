//! A split virtqueue (section 2.7), whose every descriptor is a claim until it is checked.

use std::num::Wrapping;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use virtio_bindings::virtio_ring::VRING_AVAIL_F_NO_INTERRUPT;
use virtio_queue::{QueueOwnedT, QueueState, QueueT};
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};

use crate::buffers::Buffers;
use crate::device::Fault;

/// The most descriptors in a queue, and in a chain.
pub const MAX_SIZE: u16 = 256;
/// A turn ends after [`MAX_SIZE`] chains or this many bytes, so that no queue starves the others.
const BYTES_A_TURN: usize = 16 << 20;

/// Both rings start with 16 bits of flags and a 16-bit index, and end with an event index.
const INDEX: u64 = 2;
const ENTRIES: u64 = 4;
const AVAILABLE_ENTRY_SIZE: u64 = 2;
const USED_ENTRY_SIZE: u64 = 8;
const DESCRIPTOR_SIZE: u64 = 16;

/// One request's memory.
#[derive(Default)]
pub struct Chain {
    /// The driver's name for it, which is below [`MAX_SIZE`].
    pub head: u16,
    pub readable: Buffers,
    pub writable: Buffers,
}

/// One of a device's queues. Until its driver has set it up, it is empty.
pub struct Queue {
    ring: virtio_queue::Queue,
    memory: GuestMemoryMmap,
    /// By guest address. A page is marked when it is lent, since the kernel does most writing.
    dirty_pages: Option<Arc<AtomicBitmap>>,
    /// The used index at the end of the last turn.
    announced: Wrapping<u16>,
    chains_taken: u16,
    bytes_taken: usize,
    cut_short: bool,
}

/// What a queue needs after a turn.
pub struct Needs {
    pub interrupt: bool,
    pub another_turn: bool,
}

impl Queue {
    pub fn new(memory: &GuestMemoryMmap, dirty_pages: &Option<Arc<AtomicBitmap>>) -> Self {
        let (memory, dirty_pages) = (memory.clone(), dirty_pages.clone());
        let (ring, announced, chains_taken, bytes_taken, cut_short) = Default::default();
        Self { ring, memory, dirty_pages, announced, chains_taken, bytes_taken, cut_short }
    }

    /// Starts to use the rings that the driver has described.
    pub fn start(&mut self, state: QueueState) -> Result<(), Fault> {
        let size = u64::from(state.size);
        let areas = [
            (state.desc_table, size * DESCRIPTOR_SIZE),
            (state.avail_ring, ENTRIES + size * AVAILABLE_ENTRY_SIZE + 2),
            (state.used_ring, used_ring_len(state.size)),
        ];
        let ring = virtio_queue::Queue::try_from(state)?;
        for (start, len) in areas {
            self.memory.get_slice(GuestAddress(start), len as usize)?;
        }
        (self.ring, self.announced) = (ring, Wrapping(state.next_used));
        self.mark_held_pages();
        Ok(())
    }

    /// How many chains have been given back.
    pub fn position(&self) -> u16 {
        self.ring.next_used()
    }

    /// Marks the used ring, and the chains that a settled device has yet to give back.
    pub fn mark_held_pages(&self) {
        let Some(dirty) = self.dirty_pages.as_ref().filter(|_| self.ring.ready()) else { return };
        dirty.set_addr_range(self.ring.used_ring() as usize, used_ring_len(self.size()) as usize);
        let held = self.ring.next_avail().wrapping_sub(self.position());
        let rewound = QueueState { next_avail: self.position(), ..self.ring.state() };
        let Ok(mut rewound) = virtio_queue::Queue::try_from(rewound) else { return };
        for chain in rewound.iter(&self.memory).into_iter().flatten().take(held.into()) {
            for descriptor in chain.writable().take(MAX_SIZE.into()) {
                dirty.set_addr_range(descriptor.addr().0 as usize, descriptor.len() as usize);
            }
        }
    }

    pub fn stop(&mut self) {
        self.ring.set_ready(false);
    }

    pub fn size(&self) -> u16 {
        self.ring.size()
    }

    pub fn memory(&self) -> &GuestMemoryMmap {
        &self.memory
    }

    /// Fills `chain` with the next request. If there is none for this turn, another turn follows
    /// as soon as there is one.
    pub fn pop(&mut self, chain: &mut Chain) -> Result<bool, Fault> {
        if !self.ring.ready() {
            return Ok(false);
        }
        if self.chains_taken >= MAX_SIZE || self.bytes_taken >= BYTES_A_TURN {
            self.cut_short = true;
            return Ok(false);
        }
        let Some(descriptors) = self.ring.iter(&self.memory)?.next() else {
            // The driver rings no bell for a request that it added just before this.
            self.cut_short |= self.ring.enable_notification(&self.memory)?;
            return Ok(false);
        };
        chain.head = descriptors.head_index();
        chain.readable.clear();
        chain.writable.clear();
        // The iterator ends silently at a loop or a bad index, so a whole chain is known by its end.
        let mut whole = false;
        for descriptor in descriptors.take(MAX_SIZE.into()) {
            let slice = self.memory.get_slice(descriptor.addr(), descriptor.len() as usize)?;
            match descriptor.is_write_only() {
                true => chain.writable.push(slice),
                false if chain.writable.is_empty() => chain.readable.push(slice),
                false => return Err(Fault::Chain),
            }
            if let Some(dirty) = self.dirty_pages.as_ref().filter(|_| descriptor.is_write_only()) {
                dirty.set_addr_range(descriptor.addr().0 as usize, slice.len());
            }
            whole = !descriptor.has_next();
        }
        self.chains_taken += 1;
        self.bytes_taken += chain.readable.len() + chain.writable.len();
        if whole { Ok(true) } else { Err(Fault::Chain) }
    }

    /// Puts back the chain that was popped last.
    pub fn unpop(&mut self) {
        self.ring.go_to_previous_position();
    }

    /// Gives a chain back to the driver, with `written` bytes in it.
    pub fn complete(&mut self, head: u16, written: usize) -> Result<(), Fault> {
        self.complete_together([(head, written)])
    }

    /// Gives chains back so that the driver sees all of them or none, as `virtio-queue` cannot.
    pub fn complete_together(
        &mut self,
        chains: impl IntoIterator<Item = (u16, usize)>,
    ) -> Result<(), Fault> {
        if !self.ring.ready() {
            return Ok(());
        }
        let (used, mut index) = (self.ring.used_ring(), self.ring.next_used());
        for (head, written) in chains {
            let entry = used + ENTRIES + u64::from(index % self.size()) * USED_ENTRY_SIZE;
            self.memory.write_obj([u32::from(head), written as u32], GuestAddress(entry))?;
            index = index.wrapping_add(1);
        }
        self.ring.set_next_used(index);
        Ok(self.memory.store(index, GuestAddress(used + INDEX), Ordering::Release)?)
    }

    pub fn end_turn(&mut self) -> Needs {
        (self.chains_taken, self.bytes_taken) = (0, 0);
        let new = Wrapping(self.ring.next_used());
        let old = std::mem::replace(&mut self.announced, new);
        Needs {
            interrupt: old != new && self.wants_interrupt(old, new).unwrap_or(true),
            another_turn: std::mem::take(&mut self.cut_short),
        }
    }

    /// Section 2.7.7.2.
    fn wants_interrupt(&self, old: Wrapping<u16>, new: Wrapping<u16>) -> Result<bool, Fault> {
        // The driver must see the used index before its wish is read.
        fence(Ordering::SeqCst);
        let field = |offset| {
            self.memory.load(GuestAddress(self.ring.avail_ring() + offset), Ordering::Relaxed)
        };
        if self.ring.event_idx_enabled() {
            let event = Wrapping(field(ENTRIES + u64::from(self.size()) * AVAILABLE_ENTRY_SIZE)?);
            Ok(event - old < new - old)
        } else {
            Ok(field(0)? & VRING_AVAIL_F_NO_INTERRUPT as u16 == 0)
        }
    }
}

fn used_ring_len(size: u16) -> u64 {
    ENTRIES + u64::from(size) * USED_ENTRY_SIZE + 2
}
