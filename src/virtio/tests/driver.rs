//! A driver that is written from the specification, and runs its device's loop by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{ByteValued, Bytes, GuestAddress, GuestMemoryMmap};
use zerocopy::IntoBytes;

use crate::{Control, Device, EventLoop, Mmio, RestoreError};

pub const MEMORY_SIZE: u64 = 8 << 20;
pub const QUEUE_SIZE: u16 = 256;
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;
/// Buffers lie above this, and rings below.
pub const HEAP: u64 = 1 << 20;

/// Where a queue's descriptors, available ring and used ring are.
pub fn areas(queue: usize) -> [u64; 3] {
    [1, 2, 3].map(|page| (queue as u64 * 3 + page) * 4096)
}

fn event_loop(dirty_pages: &Arc<AtomicBitmap>) -> EventLoop {
    EventLoop::new().unwrap().marking(Some(Arc::clone(dirty_pages)))
}

#[derive(Clone, Default)]
struct Ring {
    next_descriptor: u16,
    offered: u16,
    seen: u16,
}

pub struct Driver<D: Device> {
    pub device: Arc<Mmio<D>>,
    pub memory: GuestMemoryMmap,
    pub dirty_pages: Arc<AtomicBitmap>,
    pub now: Instant,
    events: EventLoop,
    rings: [Ring; 3],
    free: u64,
}

impl<D: Device> Driver<D> {
    /// Starts `device` with all of its features.
    pub fn new(device: D) -> Self {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_SIZE as usize)]);
        let dirty_pages = Arc::new(AtomicBitmap::new(MEMORY_SIZE as _, 4096.try_into().unwrap()));
        let (memory, mut events) = (memory.unwrap(), event_loop(&dirty_pages));
        let device = events.add(device, &memory).unwrap();
        let (now, rings) = (Instant::now(), Default::default());
        let mut driver = Self { device, memory, dirty_pages, now, events, rings, free: HEAP };
        driver.restart(0, QUEUE_SIZE.into());
        driver
    }

    pub fn control(&self) -> &Arc<Control> {
        self.events.control()
    }

    /// Replaces the device with `new`, as a snapshot does.
    pub fn move_to(&mut self, new: D) -> Result<(), RestoreError> {
        self.control().pause();
        let saved = self.control().save();
        self.events = event_loop(&self.dirty_pages);
        self.device = self.events.add(new, &self.memory).unwrap();
        self.control().restore(saved)
    }

    /// Resets the device and sets it up, with the features in `flipped` changed.
    pub fn restart(&mut self, flipped: u64, queue_size: u32) {
        self.set(VIRTIO_MMIO_STATUS, 0);
        self.poke(0, &vec![0; areas(3)[0] as usize]);
        (self.rings, self.free) = (Default::default(), HEAP);
        self.set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER);
        for half in 0..2 {
            self.set(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
            let accepted = self.get(VIRTIO_MMIO_DEVICE_FEATURES) ^ (flipped >> (32 * half)) as u32;
            self.set(VIRTIO_MMIO_DRIVER_FEATURES, accepted);
        }
        self.set(VIRTIO_MMIO_STATUS, self.get(VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_FEATURES_OK);
        for queue in 0..self.rings.len() {
            let [descriptors, available, used] = areas(queue);
            self.set(VIRTIO_MMIO_QUEUE_SEL, queue as u32);
            self.set(VIRTIO_MMIO_QUEUE_NUM, queue_size);
            self.set(VIRTIO_MMIO_QUEUE_DESC_LOW, descriptors as u32);
            self.set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, available as u32);
            self.set(VIRTIO_MMIO_QUEUE_USED_LOW, used as u32);
            self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        self.set(VIRTIO_MMIO_STATUS, self.get(VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK);
    }

    pub fn get(&self, register: u32) -> u32 {
        let mut value = 0;
        self.device.read(register.into(), value.as_mut_bytes());
        value
    }

    pub fn set(&self, register: u32, value: u32) {
        self.device.write(register.into(), value.as_bytes());
    }

    pub fn needs_reset(&self) -> bool {
        self.get(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET != 0
    }

    /// Acknowledges an interrupt, and gives its causes.
    pub fn interrupt(&self) -> Option<u32> {
        let causes = self.get(VIRTIO_MMIO_INTERRUPT_STATUS);
        self.set(VIRTIO_MMIO_INTERRUPT_ACK, causes);
        self.device.interrupt().read().ok().map(|_| causes)
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub fn peek<T: ByteValued>(&self, address: u64) -> T {
        self.memory.read_obj(GuestAddress(address)).unwrap()
    }

    pub fn describe(&self, queue: usize, index: u16, (at, len): (u64, u32), flags: u16, next: u16) {
        let descriptor = [at.as_bytes(), len.as_bytes(), flags.as_bytes(), next.as_bytes()];
        self.poke(areas(queue)[0] + u64::from(index) * 16, &descriptor.concat());
    }

    /// Offers a chain, and rings the doorbell only if the device has asked for that.
    pub fn offer_head(&mut self, queue: usize, head: u16) {
        let ([_, available, used], index) = (areas(queue), self.rings[queue].offered);
        self.rings[queue].offered += 1;
        self.poke(available + 4 + u64::from(index % QUEUE_SIZE) * 2, head.as_bytes());
        self.poke(available + 2, (index + 1).as_bytes());
        if self.peek::<u16>(used + 4 + u64::from(QUEUE_SIZE) * 8) == index {
            self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue as u32);
        }
    }

    /// Offers a descriptor for each of `input`, and then one for each size in `output`.
    pub fn offer(&mut self, queue: usize, input: &[&[u8]], output: &[usize]) {
        let head = self.rings[queue].next_descriptor;
        let input = input.iter().map(|bytes| (bytes.to_vec(), 0));
        let mut parts = input.chain(output.iter().map(|&len| (vec![0xee; len], WRITE))).peekable();
        while let Some((bytes, flags)) = parts.next() {
            if self.free + bytes.len() as u64 > MEMORY_SIZE {
                self.free = HEAP;
            }
            let index = self.rings[queue].next_descriptor;
            let next = (index + 1) % QUEUE_SIZE;
            let flags = flags | if parts.peek().is_some() { NEXT } else { 0 };
            self.poke(self.free, &bytes);
            self.describe(queue, index, (self.free, bytes.len() as u32), flags, next);
            self.rings[queue].next_descriptor = next;
            self.free += bytes.len() as u64 + 1;
        }
        self.offer_head(queue, head);
    }

    /// Gives the device turns until it is idle, which it must become.
    pub fn settle(&mut self) {
        let idle = (0..100).any(|_| self.events.step(0, || self.now).is_ok_and(|turns| turns == 0));
        assert!(idle, "the device never rests");
    }

    /// One turn, or none.
    pub fn step(&mut self, timeout_ms: i32) {
        // A ring's completion may interrupt the wait.
        let _ = self.events.step(timeout_ms, || self.now);
    }

    /// The next chain that the device has used: its writable bytes, and how many were written.
    pub fn used(&mut self, queue: usize) -> Option<(Vec<u8>, usize)> {
        self.settle();
        let ([descriptors, _, used], seen) = (areas(queue), self.rings[queue].seen);
        if self.peek::<u16>(used + 2) == seen {
            return None;
        }
        self.rings[queue].seen += 1;
        let [mut index, written] =
            self.peek::<[u32; 2]>(used + 4 + u64::from(seen % QUEUE_SIZE) * 8);
        let mut output = Vec::new();
        loop {
            let descriptor = descriptors + u64::from(index) * 16;
            let [flags, next] = self.peek::<[u16; 2]>(descriptor + 12);
            if flags & WRITE != 0 {
                let mut part = vec![0; self.peek::<u32>(descriptor + 8) as usize];
                self.memory.read_slice(&mut part, GuestAddress(self.peek(descriptor))).unwrap();
                output.extend(part);
            }
            if flags & NEXT == 0 {
                return Some((output, written as usize));
            }
            index = next.into();
        }
    }

    /// What the device wrote to the next chain that it has used.
    pub fn written(&mut self, queue: usize) -> Option<Vec<u8>> {
        self.used(queue).map(|(output, written)| output[..written].to_vec())
    }

    /// Waits for the host's kernel to finish a request.
    pub fn await_used(&mut self, queue: usize) -> (Vec<u8>, usize) {
        let started = Instant::now();
        loop {
            if let Some(used) = self.used(queue) {
                return used;
            }
            assert!(started.elapsed() < Duration::from_secs(120), "the request never ends");
            self.step(100);
        }
    }
}
