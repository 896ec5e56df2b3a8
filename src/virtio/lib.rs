//! Virtio 1.2 devices on the MMIO transport. Nothing here needs KVM.
//!
//! A request passes through these modules, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `event_loop` | Waits for a doorbell, a host file or a deadline, and gives the device a turn |
//! | `mmio`, `registers` | The transport: negotiation, reset and interrupts |
//! | `queue` | Takes a chain of descriptors from the driver, and checks it |
//! | `buffers` | The chain as `iovec`s, so that the host's kernel reads and writes guest memory |
//! | [`block`], [`net`], [`vsock`], [`entropy`], [`balloon`] | What the request means |
//! | [`mmds`] | The metadata service, behind a network interface |
//!
//! The driver is not trusted. Whatever it does, a turn's work and a device's memory are bounded,
//! and a driver that breaks the specification stops only its own device, until it resets it.
//!
//! A device changes only under its transport's lock, and between turns its state is plain data
//! and open files, which is what lets `control` pause it and a snapshot hold it as `saved`. Section
//! numbers in comments are those of the virtio 1.2 specification.

pub mod balloon;
pub mod block;
mod buffers;
mod control;
mod counts;
mod device;
pub mod entropy;
mod event_loop;
pub mod mmds;
mod mmio;
pub mod net;
mod queue;
pub mod random;
pub mod rate_limiter;
mod registers;
mod saved;
pub mod vsock;

pub use self::control::Control;
pub use self::counts::{Count, Counts, Tally};
pub use self::device::Device;
pub use self::event_loop::EventLoop;
pub use self::mmio::{DOORBELL_OFFSET, Mmio};
pub use self::saved::{RestoreError, SavedDevice};

#[cfg(test)]
mod tests;
