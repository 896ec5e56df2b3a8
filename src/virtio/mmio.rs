//! A device as the rest of the VMM sees it: a page of registers, a doorbell and an interrupt.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use hushfire_host::sync::lock;
use virtio_bindings::virtio_config::VIRTIO_F_ACCESS_PLATFORM;
use virtio_bindings::virtio_mmio::*;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::counts::{Count, Counts};
use crate::device::{Device, Fault, Turn};
use crate::event_loop::Watcher;
use crate::queue::Queue;
use crate::registers::Registers;
use crate::saved::{RestoreError, SavedDevice};

/// The register whose writes only signal [`Mmio::doorbell`], as KVM can do by itself.
pub const DOORBELL_OFFSET: u64 = VIRTIO_MMIO_QUEUE_NOTIFY as u64;

/// A device on the MMIO transport. Every method may be called from any thread.
pub struct Mmio<D: Device + ?Sized = dyn Device> {
    doorbell: EventFd,
    interrupt: EventFd,
    counts: Arc<Counts>,
    /// Outside the lock, so that an interrupt handler never waits for a disk.
    interrupt_status: AtomicU32,
    /// Held while waiting for `registers`, so that a busy device cannot keep others out for ever.
    turnstile: Mutex<()>,
    registers: Mutex<Registers<D>>,
}

impl<D: Device> Mmio<D> {
    pub(crate) fn new(device: D, new_queue: impl Fn() -> Queue) -> io::Result<Self> {
        Ok(Self {
            doorbell: EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)?,
            interrupt: EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)?,
            counts: Arc::new(Counts::zero()),
            interrupt_status: AtomicU32::new(0),
            turnstile: Mutex::new(()),
            registers: Mutex::new(Registers::new(device, new_queue)),
        })
    }
}

impl<D: Device + ?Sized> Mmio<D> {
    /// Signalled when any of the device's queues has new buffers.
    pub fn doorbell(&self) -> &EventFd {
        &self.doorbell
    }

    /// Signalled to interrupt the guest.
    pub fn interrupt(&self) -> &EventFd {
        &self.interrupt
    }

    /// What the device has done.
    pub fn counts(&self) -> &Arc<Counts> {
        &self.counts
    }

    /// Tells the driver that the device reaches only what the guest shares, so that it uses its
    /// bounce buffers. A confidential Linux takes no other device.
    pub fn restrict_to_shared_memory(&self) {
        self.lock().offer(VIRTIO_F_ACCESS_PLATFORM);
    }

    /// Serves the guest's read at `offset` in the device's page.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0);
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG.into()) {
            let space = self.lock().device.config_space();
            data.iter_mut().zip(space.iter().skip(start as usize)).for_each(|(to, &b)| *to = b);
        } else if let Ok(data) = <&mut [u8; 4]>::try_from(data) {
            let value = match offset as u32 {
                VIRTIO_MMIO_INTERRUPT_STATUS => self.interrupt_status.load(Ordering::SeqCst),
                register => self.lock().read(register),
            };
            *data = value.to_le_bytes();
        }
    }

    /// Serves the guest's write at `offset` in the device's page.
    pub fn write(&self, offset: u64, data: &[u8]) {
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG.into()) {
            self.lock().device.write_config_space(start as usize, data);
        } else if let Ok(value) = data.try_into().map(u32::from_le_bytes) {
            match offset as u32 {
                VIRTIO_MMIO_QUEUE_NOTIFY => signal(&self.doorbell),
                VIRTIO_MMIO_INTERRUPT_ACK => {
                    self.interrupt_status.fetch_and(!value, Ordering::SeqCst);
                }
                register => self.write_register(register, value),
            }
        }
    }

    /// Looks at or changes the device between its turns, and tells the driver what it must know.
    pub fn with<T>(&self, action: impl FnOnce(&mut D) -> T) -> T {
        let mut registers = self.lock();
        let before = registers.device.config_space();
        let result = action(&mut registers.device);
        if registers.device.config_space() != before {
            self.raise(registers.config_has_changed());
        }
        signal(&self.doorbell);
        result
    }

    /// Gives the device a turn, and says when it wants the next.
    pub(crate) fn serve(
        &self,
        now: Instant,
        ready: Option<RawFd>,
        watcher: &Watcher,
    ) -> Option<Instant> {
        self.turn(now, ready, watcher, D::serve)
    }

    pub(crate) fn settle(&self, now: Instant, watcher: &Watcher) {
        self.turn(now, None, watcher, D::settle);
        // A device that has stopped gets no turn, but the kernel may still hold its buffers.
        let mut registers = self.lock();
        if !registers.is_working() {
            registers.device.reset();
        }
    }

    pub(crate) fn save(&self) -> SavedDevice {
        self.lock().save(self.interrupt_status.load(Ordering::SeqCst))
    }

    pub(crate) fn restore(&self, saved: SavedDevice) -> Result<(), RestoreError> {
        // An interrupt may have been on its way to KVM, and a second does no harm.
        self.raise(self.lock().restore(saved)?);
        signal(&self.doorbell);
        Ok(())
    }

    pub(crate) fn mark_held_pages(&self) {
        self.lock().queues.iter().for_each(Queue::mark_held_pages);
    }

    fn turn(
        &self,
        now: Instant,
        ready: Option<RawFd>,
        watcher: &Watcher,
        work: impl FnOnce(&mut D, &mut [Queue], &mut Turn) -> Result<(), Fault>,
    ) -> Option<Instant> {
        let registers = &mut *self.lock();
        if !registers.is_working() {
            return None;
        }
        if let Some(fd) = ready {
            let rang = fd == self.doorbell.as_raw_fd();
            self.counts.count(if rang { Count::Doorbells } else { Count::SourceEvents });
        }
        let (complaints, counts) = (&mut registers.complaints, &*self.counts);
        let mut turn = Turn { now, ready, watcher, complaints, counts, deadline: None };
        let outcome = work(&mut registers.device, &mut registers.queues, &mut turn);
        let mut causes = 0;
        for needs in registers.queues.iter_mut().map(|queue| queue.end_turn()) {
            if needs.interrupt {
                causes |= VIRTIO_MMIO_INT_VRING;
            }
            if needs.another_turn {
                turn.wake_at(now);
            }
        }
        let deadline = turn.deadline;
        if let Err(fault) = outcome {
            self.counts.count(Count::Faults);
            registers.stop(&fault, now);
            causes |= VIRTIO_MMIO_INT_CONFIG;
        }
        self.raise(causes);
        deadline
    }

    fn write_register(&self, register: u32, value: u32) {
        let mut registers = self.lock();
        if let Err(fault) = registers.write(register, value) {
            self.counts.count(Count::Faults);
            registers.stop(&fault, Instant::now());
        }
        match register {
            VIRTIO_MMIO_STATUS if value == 0 => self.interrupt_status.store(0, Ordering::SeqCst),
            // Buffers and the host's input may be waiting already.
            VIRTIO_MMIO_STATUS if registers.is_working() => signal(&self.doorbell),
            _ => {}
        }
    }

    fn raise(&self, causes: u32) {
        if causes == 0 {
            return;
        }
        self.interrupt_status.fetch_or(causes, Ordering::SeqCst);
        signal(&self.interrupt);
        self.counts.count(Count::Interrupts);
        if causes & VIRTIO_MMIO_INT_CONFIG != 0 {
            self.counts.count(Count::ConfigInterrupts);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Registers<D>> {
        let _next_in_line = self.turnstile.lock();
        lock(&self.registers)
    }
}

fn signal(event: &EventFd) {
    // It fails only once it has counted to 2^64.
    let _ = event.write(1);
}
