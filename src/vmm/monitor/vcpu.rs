//! What the mailbox needs of a vCPU.

use std::ops::Range;

use hushfire_sev::{Exit, RunError, Vcpu};
use vm_memory::VolatileSlice;

/// The vCPU that runs the monitor.
///
/// To watch the guest or to interfere with it at each exit, implement this for a type that wraps a
/// [`Vcpu`].
pub trait MonitorVcpu {
    /// Runs the guest until it exits, or until a signal reaches this thread.
    fn run(&mut self) -> Result<Exit, RunError>;

    /// The `len` bytes at a guest-physical address, if the guest shares them.
    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>>;

    /// The rate of the guest's time-stamp counter.
    fn tsc_khz(&self) -> u32;

    /// Asks for an [`Exit::InterruptWindow`] once the guest can take an interrupt, or stops asking.
    fn request_interrupt_window(&mut self, wanted: bool);

    /// Delivers an interrupt on the next entry, and stops asking for a window.
    fn inject_interrupt(&mut self, vector: u8) -> Result<(), RunError>;

    /// Frees the memory behind private pages that the guest has given back.
    fn discard(&self, pages: Range<u64>) -> Result<(), RunError>;
}

impl MonitorVcpu for Vcpu {
    fn run(&mut self) -> Result<Exit, RunError> {
        Vcpu::run(self)
    }

    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.window().slice(address, len).ok()
    }

    fn tsc_khz(&self) -> u32 {
        Vcpu::tsc_khz(self)
    }

    fn request_interrupt_window(&mut self, wanted: bool) {
        Vcpu::request_interrupt_window(self, wanted);
    }

    fn inject_interrupt(&mut self, vector: u8) -> Result<(), RunError> {
        Vcpu::inject_interrupt(self, vector)
    }

    fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        Vcpu::discard(self, pages)
    }
}
