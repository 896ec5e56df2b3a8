//! A device's wire to the interrupt controller.

use std::convert::Infallible;

use vm_superio::Trigger;
use vmm_sys_util::eventfd::EventFd;

/// An edge-triggered line. The default leads nowhere, for a VM with no interrupt controller.
#[derive(Default)]
pub struct InterruptLine(Option<EventFd>);

impl InterruptLine {
    /// The line that KVM raises when `irqfd` is written.
    pub fn new(irqfd: EventFd) -> Self {
        Self(Some(irqfd))
    }

    pub fn raise(&self) {
        if let Some(irqfd) = &self.0 {
            // Only a full counter fails, and then an interrupt is on its way already.
            let _ = irqfd.write(1);
        }
    }
}

impl Trigger for InterruptLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.raise();
        Ok(())
    }
}
