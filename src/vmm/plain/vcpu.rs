//! One vCPU of an ordinary VM, and its exits.

use kvm_ioctls::{VcpuExit, VcpuFd};

use super::{Error, cannot};
use crate::board::Hardware;

pub struct Vcpu {
    pub fd: VcpuFd,
}

impl crate::vcpu::Run for Vcpu {
    type Error = Error;

    fn resumed(&mut self) {
        // Tells the guest's watchdogs why time has jumped. It fails if there is no kvmclock.
        let _ = self.fd.kvmclock_ctrl();
    }

    fn step(&mut self, hardware: &Hardware) -> Result<(), Error> {
        match self.fd.run().map(|exit| hardware.serve(exit)) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(VcpuExit::Shutdown)) => Err(Error::TripleFault),
            Ok(Err(exit)) => Err(Error::Exit(format!("{exit:?}"))),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => Ok(()),
            Err(error) => Err(cannot("run the vCPU")(error)),
        }
    }
}
