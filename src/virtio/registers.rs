//! The registers through which a driver sets a device up (sections 3.1 and 4.2.2).

use std::time::Instant;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use crate::device::{Complaints, Device, Fault, Identity, features};
use crate::queue::{self, Queue};
use crate::saved::{Layout, RestoreError, SavedDevice};

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const VERSION_1: u64 = features(&[VIRTIO_F_VERSION_1]);
const EVENT_INDEX: u64 = features(&[VIRTIO_RING_F_EVENT_IDX]);
const WORKING: u32 = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
const STOPPED: u32 = VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FAILED;

/// A device, its queues, and what its driver has said since the last reset.
pub struct Registers<D: Device + ?Sized> {
    identity: Identity,
    written: Written,
    config_generation: u32,
    pub complaints: Complaints,
    pub queues: Vec<Queue>,
    pub device: D,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Written {
    status: u32,
    offered_half: u32,
    accepted_half: u32,
    accepted: u64,
    selected_queue: usize,
    layouts: Vec<Layout>,
}

impl Written {
    fn new(queue_count: usize) -> Self {
        Self { layouts: vec![Layout::default(); queue_count], ..Self::default() }
    }
}

impl<D: Device> Registers<D> {
    pub fn new(device: D, new_queue: impl Fn() -> Queue) -> Self {
        let mut identity = device.identity();
        identity.features |= VERSION_1 | EVENT_INDEX;
        Self {
            written: Written::new(identity.queue_count),
            config_generation: 0,
            complaints: Complaints::new(identity.name.clone()),
            queues: (0..identity.queue_count).map(|_| new_queue()).collect(),
            identity,
            device,
        }
    }
}

impl<D: Device + ?Sized> Registers<D> {
    pub fn offer(&mut self, feature: u32) {
        self.identity.features |= features(&[feature]);
    }

    pub fn is_working(&self) -> bool {
        self.written.status & (WORKING | STOPPED) == WORKING
    }

    pub fn read(&self, register: u32) -> u32 {
        let layout = self.written.layouts.get(self.written.selected_queue);
        match register {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => self.identity.kind,
            VIRTIO_MMIO_DEVICE_FEATURES => match self.written.offered_half {
                half @ 0..2 => (self.identity.features >> (32 * half)) as u32,
                _ => 0,
            },
            VIRTIO_MMIO_QUEUE_NUM_MAX => layout.map_or(0, |_| queue::MAX_SIZE.into()),
            VIRTIO_MMIO_QUEUE_READY => layout.is_some_and(|layout| layout.ready).into(),
            VIRTIO_MMIO_STATUS => self.written.status,
            // There is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW..=VIRTIO_MMIO_SHM_BASE_HIGH => u32::MAX,
            VIRTIO_MMIO_CONFIG_GENERATION => self.config_generation,
            _ => 0,
        }
    }

    pub fn write(&mut self, register: u32, value: u32) -> Result<(), Fault> {
        let written = &mut self.written;
        match register {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => written.offered_half = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => written.accepted_half = value,
            VIRTIO_MMIO_DRIVER_FEATURES if written.status & VIRTIO_CONFIG_S_FEATURES_OK == 0 => {
                set_half(&mut written.accepted, written.accepted_half, value);
            }
            VIRTIO_MMIO_QUEUE_SEL => written.selected_queue = value as usize,
            VIRTIO_MMIO_STATUS if value == 0 => self.reset(),
            VIRTIO_MMIO_STATUS => self.add_status(value),
            _ => return self.write_queue(register, value),
        }
        Ok(())
    }

    /// Stops the device until its driver resets it (section 2.1.2).
    pub fn stop(&mut self, fault: &Fault, now: Instant) {
        self.written.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
        self.complaints.log(now, format_args!("has stopped, because {fault}"));
    }

    /// Notes a change to the configuration space, and gives the causes of the interrupt that is due.
    pub fn config_has_changed(&mut self) -> u32 {
        self.config_generation = self.config_generation.wrapping_add(1);
        // A device is silent from a reset until a driver turns to it (section 2.4.1).
        if self.written.status == 0 { 0 } else { VIRTIO_MMIO_INT_CONFIG }
    }

    pub fn save(&mut self, interrupt_status: u32) -> SavedDevice {
        let mut written = self.written.clone();
        for (layout, queue) in written.layouts.iter_mut().zip(&self.queues) {
            layout.position = queue.position();
        }
        SavedDevice {
            kind: self.identity.kind,
            written,
            config_space: self.device.config_space(),
            config_generation: self.config_generation,
            interrupt_status,
            limiters: self.device.limiters().into_iter().map(|limiter| limiter.save()).collect(),
            own: self.device.save(),
        }
    }

    /// Gives the causes of the interrupt that the driver is owed.
    pub fn restore(&mut self, saved: SavedDevice) -> Result<u32, RestoreError> {
        if saved.kind != self.identity.kind || saved.written.layouts.len() != self.queues.len() {
            return Err(RestoreError::Mismatch);
        }
        (self.written, self.config_generation) = (saved.written, saved.config_generation);
        let Written { layouts, accepted, status, .. } = &self.written;
        // A queue that has stopped its device would not start again.
        for (layout, queue) in layouts.iter().zip(&mut self.queues) {
            if layout.ready && status & STOPPED == 0 {
                queue.start(layout.state(accepted & EVENT_INDEX != 0))?;
            }
        }
        if self.is_working() {
            self.device.activate(*accepted);
        }
        self.device.restore(&saved.own);
        let limiters = self.device.limiters().into_iter().zip(saved.limiters);
        limiters.for_each(|(limiter, saved)| limiter.restore(saved));
        // A drive's file may have another size by now.
        if self.device.config_space() == saved.config_space {
            return Ok(saved.interrupt_status);
        }
        Ok(saved.interrupt_status | self.config_has_changed())
    }

    fn reset(&mut self) {
        self.device.reset();
        self.queues.iter_mut().for_each(Queue::stop);
        self.written = Written::new(self.queues.len());
    }

    fn add_status(&mut self, mut status: u32) {
        let (accepted, was_working) = (self.written.accepted, self.is_working());
        if accepted & !self.identity.features != 0 || accepted & VERSION_1 == 0 {
            status &= !VIRTIO_CONFIG_S_FEATURES_OK;
        }
        self.written.status |= status;
        if self.is_working() && !was_working {
            self.device.activate(accepted);
        }
    }

    fn write_queue(&mut self, register: u32, value: u32) -> Result<(), Fault> {
        let Written { selected_queue, layouts, accepted, status, .. } = &mut self.written;
        let Some(layout) = layouts.get_mut(*selected_queue) else { return Ok(()) };
        let half = register / 4 % 2;
        match register {
            VIRTIO_MMIO_QUEUE_READY if value == 0 => {
                layout.ready = false;
                self.device.release(*selected_queue);
                self.queues[*selected_queue].stop();
            }
            // A queue must not move under a device that may hold its buffers.
            _ if layout.ready || *status & VIRTIO_CONFIG_S_DRIVER_OK != 0 => {}
            VIRTIO_MMIO_QUEUE_NUM => layout.size = value.try_into().unwrap_or(0),
            VIRTIO_MMIO_QUEUE_DESC_LOW | VIRTIO_MMIO_QUEUE_DESC_HIGH => {
                set_half(&mut layout.descriptors, half, value);
            }
            VIRTIO_MMIO_QUEUE_AVAIL_LOW | VIRTIO_MMIO_QUEUE_AVAIL_HIGH => {
                set_half(&mut layout.available, half, value);
            }
            VIRTIO_MMIO_QUEUE_USED_LOW | VIRTIO_MMIO_QUEUE_USED_HIGH => {
                set_half(&mut layout.used, half, value);
            }
            VIRTIO_MMIO_QUEUE_READY => {
                (layout.ready, layout.position) = (true, 0);
                self.queues[*selected_queue].start(layout.state(*accepted & EVENT_INDEX != 0))?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl<D: Device + ?Sized> Drop for Registers<D> {
    /// The device must let go of guest memory while the queues still keep it mapped.
    fn drop(&mut self) {
        self.device.reset();
    }
}

fn set_half(whole: &mut u64, half: u32, value: u32) {
    if half < 2 {
        let shift = 32 * half;
        *whole = *whole & !(u64::from(u32::MAX) << shift) | u64::from(value) << shift;
    }
}
