//! What the transport asks of a device, and what it gives it.

use std::fmt::Arguments;
use std::os::fd::RawFd;
use std::time::Instant;

use crate::counts::Counts;
use crate::event_loop::Watcher;
use crate::queue::Queue;
use crate::rate_limiter::{RateLimiter, TokenBucket};

/// Why a device stops until its driver resets it.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("its driver broke a queue: {0}")]
    Ring(#[from] virtio_queue::Error),
    #[error("its driver gave an address outside the guest's memory")]
    Address,
    #[error("its driver gave a chain of descriptors that loops, breaks off or is out of order")]
    Chain,
    #[error("its driver gave a buffer that is too short")]
    ShortBuffer,
    #[error("its driver gave a buffer that is too long")]
    LongBuffer,
    #[error("its driver offered a buffer that the device still holds")]
    BufferInUse,
    #[error("the host failed it: {0}")]
    Host(#[from] std::io::Error),
}

impl From<vm_memory::GuestMemoryError> for Fault {
    fn from(_: vm_memory::GuestMemoryError) -> Self {
        Self::Address
    }
}

/// One kind of virtio device. Only this crate implements it.
pub trait Device: Send + 'static {
    /// What the device is, which never changes.
    fn identity(&self) -> Identity;

    /// The device's configuration space.
    fn config_space(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Takes the driver's write to the configuration space.
    fn write_config_space(&mut self, _offset: usize, _data: &[u8]) {}

    /// The driver is ready, and has accepted `features`.
    fn activate(&mut self, _features: u64) {}

    /// Does all that can be done without waiting.
    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault>;

    /// Lets go of the driver's buffers. None of them is touched after this returns.
    fn reset(&mut self) {}

    /// The same for the buffers of one queue, which its driver has stopped for good.
    fn release(&mut self, _queue: usize) {}

    /// Waits for the requests that the host's kernel is working on, and completes them.
    fn settle(&mut self, _queues: &mut [Queue], _turn: &mut Turn) -> Result<(), Fault> {
        Ok(())
    }

    /// The rate limiters, whose levels a snapshot holds.
    fn limiters(&mut self) -> Vec<&mut RateLimiter> {
        Vec::new()
    }

    /// Whatever else a snapshot must hold.
    fn save(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Takes what [`Device::save`] gave in another process.
    fn restore(&mut self, _saved: &[u64]) {}
}

/// What a device is.
pub struct Identity {
    /// Its name in the log.
    pub name: String,
    /// Its device ID (section 5).
    pub kind: u32,
    /// The features that it offers, beside the transport's.
    pub features: u64,
    pub queue_count: usize,
    /// A host file whose input gives the device a turn.
    pub source: Option<RawFd>,
}

/// The mask with these feature bits.
pub const fn features(bits: &[u32]) -> u64 {
    match bits {
        [] => 0,
        [bit, rest @ ..] => 1 << *bit | features(rest),
    }
}

/// The circumstances of one call to [`Device::serve`].
pub struct Turn<'a> {
    /// When it began. Devices read no other clock.
    pub now: Instant,
    /// The host file that has become ready, if that is the reason for it.
    pub ready: Option<RawFd>,
    pub watcher: &'a Watcher,
    pub complaints: &'a mut Complaints,
    pub counts: &'a Counts,
    /// When the device wants another, even if nothing happens.
    pub deadline: Option<Instant>,
}

impl Turn<'_> {
    pub fn wake_at(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |other| other.min(time)));
    }

    pub fn complain(&mut self, text: Arguments) {
        self.complaints.log(self.now, text);
    }
}

/// A device's lines in the log, rationed because a guest can cause them at will.
pub struct Complaints {
    device: String,
    ration: TokenBucket,
}

impl Complaints {
    const LINES_A_MINUTE: u64 = 10;

    pub fn new(device: String) -> Self {
        Self { device, ration: TokenBucket::new(Self::LINES_A_MINUTE, 60_000, 0) }
    }

    pub fn log(&mut self, now: Instant, text: Arguments) {
        if self.ration.empty_until(now).is_none() {
            self.ration.take(1);
            log::error!("The {} {text}", self.device);
        }
    }
}
