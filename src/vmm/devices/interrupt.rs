//! A device's wire to the interrupt controller.

use std::convert::Infallible;
use std::sync::Arc;

use vm_superio::Trigger;
use vmm_sys_util::eventfd::EventFd;

/// An edge-triggered line.
#[derive(Clone)]
pub struct InterruptLine(Arc<EventFd>);

impl InterruptLine {
    /// The line that KVM raises when `irqfd` is written.
    pub fn new(irqfd: EventFd) -> Self {
        Self(Arc::new(irqfd))
    }

    pub fn raise(&self) {
        // Only a full counter fails, and then an interrupt is on its way already.
        let _ = self.0.write(1);
    }
}

impl Trigger for InterruptLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.raise();
        Ok(())
    }
}
