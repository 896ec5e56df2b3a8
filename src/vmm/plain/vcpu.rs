//! One vCPU of an ordinary VM, and its exits.

use std::sync::Arc;

use kvm_ioctls::{VcpuExit, VcpuFd};

use super::board::Hardware;
use super::gate::Pass;
use super::{Error, cannot};
use crate::devices::Ports;
use crate::metrics::Counter;

pub struct Vcpu {
    /// First, so that it is closed before the memory is unmapped.
    pub fd: VcpuFd,
    pub hardware: Arc<Hardware>,
    pub pass: Pass,
}

impl crate::vcpu::Run for Vcpu {
    type Error = Error;

    fn step(&mut self, ports: &Ports) -> Result<(), Error> {
        if self.pass.wait_while_closed() {
            // Tells the guest's watchdogs why time has jumped. It fails if there is no kvmclock.
            let _ = self.fd.kvmclock_ctrl();
        }
        match self.fd.run().inspect(count) {
            // Every register is a byte wide, so longer data is a string instruction's.
            Ok(VcpuExit::IoOut(port, data)) => data.iter().for_each(|&b| ports.write(port, b)),
            Ok(VcpuExit::IoIn(port, data)) => data.fill_with(|| ports.read(port)),
            Ok(VcpuExit::MmioRead(address, data)) => self.hardware.mmio.read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => self.hardware.mmio.write(address, data),
            Ok(VcpuExit::Shutdown) => return Err(Error::TripleFault),
            Ok(exit) => return Err(Error::Exit(format!("{exit:?}"))),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => return Err(cannot("run the vCPU")(error)),
        }
        Ok(())
    }
}

fn count(exit: &VcpuExit) {
    match exit {
        VcpuExit::IoIn(..) => Counter::ExitIoIn.add(1),
        VcpuExit::IoOut(..) => Counter::ExitIoOut.add(1),
        VcpuExit::MmioRead(..) => Counter::ExitMmioRead.add(1),
        VcpuExit::MmioWrite(..) => Counter::ExitMmioWrite.add(1),
        _ => {}
    }
}
