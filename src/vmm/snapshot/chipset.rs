//! What KVM holds of a VM besides its vCPUs: interrupt controllers, the timer and the clock.

use std::io;

use kvm_bindings::{
    KVM_CLOCK_REALTIME, KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE,
    kvm_clock_data, kvm_irqchip, kvm_pit_state2,
};
use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::board::cannot;

#[derive(Serialize, Deserialize)]
pub struct SavedChipset {
    controllers: [kvm_irqchip; 3],
    pit: kvm_pit_state2,
    clock: kvm_clock_data,
}

impl SavedChipset {
    pub fn read(vm: &VmFd) -> io::Result<Self> {
        let mut controllers = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC]
            .map(|chip_id| kvm_irqchip { chip_id, ..Default::default() });
        controllers.iter_mut().try_for_each(|chip| vm.get_irqchip(chip))?;
        Ok(Self { controllers, pit: vm.get_pit2()?, clock: vm.get_clock()? })
    }

    /// The local APICs must be restored already, since a pending interrupt goes to them at once.
    ///
    /// With `catch_up`, the clock gains the real time that has passed since the snapshot.
    pub fn restore(&self, vm: &VmFd, catch_up: bool) -> Result<(), Error> {
        if catch_up && self.clock.flags & KVM_CLOCK_REALTIME == 0 {
            let why =
                "`clock_realtime` needs the real time, which the snapshot's host did not give";
            return Err(Error::Request(why));
        }
        let flags = if catch_up { KVM_CLOCK_REALTIME } else { 0 };
        let clock = kvm_clock_data { flags, ..self.clock };
        vm.set_clock(&clock).map_err(cannot("restore the clock"))?;
        let controllers = self.controllers.iter().try_for_each(|chip| vm.set_irqchip(chip));
        controllers.map_err(cannot("restore the interrupt controllers"))?;
        Ok(vm.set_pit2(&self.pit).map_err(cannot("restore the timer"))?)
    }
}
