//! One vCPU of an ordinary VM, and its exits.

use std::sync::{Arc, Mutex, MutexGuard};

use hushfire_host::sync::lock;
use kvm_ioctls::{VcpuExit, VcpuFd};

use super::{Error, cannot};
use crate::board::Hardware;

/// Shared between its thread and the one that takes snapshots.
#[derive(Clone)]
pub struct Vcpu(Arc<Mutex<VcpuFd>>);

impl Vcpu {
    pub fn new(fd: VcpuFd) -> Self {
        Self(Arc::new(Mutex::new(fd)))
    }

    /// Waits for as long as the guest runs.
    pub fn fd(&self) -> MutexGuard<'_, VcpuFd> {
        lock(&self.0)
    }
}

impl crate::vcpu::Run for Vcpu {
    type Error = Error;

    fn step(&mut self, hardware: &Hardware) -> Result<(), Error> {
        enter(&mut self.fd(), hardware).map(drop)
    }

    /// KVM finishes a device access at the next entry, which may lead to the instruction's next.
    fn settle(&mut self, hardware: &Hardware) -> Result<(), Error> {
        let mut fd = self.fd();
        fd.set_kvm_immediate_exit(1);
        while enter(&mut fd, hardware)? {}
        fd.set_kvm_immediate_exit(0);
        Ok(())
    }

    fn resumed(&mut self) {
        // Tells the guest's watchdogs why time has jumped. It fails if there is no kvmclock.
        let _ = self.fd().kvmclock_ctrl();
    }
}

/// Says whether the guest accessed a device.
fn enter(fd: &mut VcpuFd, hardware: &Hardware) -> Result<bool, Error> {
    match fd.run().map(|exit| hardware.serve(exit)) {
        Ok(Ok(())) => Ok(true),
        Ok(Err(VcpuExit::Shutdown)) => Err(Error::TripleFault),
        Ok(Err(exit)) => Err(Error::Exit(format!("{exit:?}"))),
        Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => Ok(false),
        Err(error) => Err(cannot("run the vCPU")(error)),
    }
}
