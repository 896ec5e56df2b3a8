//! Running a vCPU until the guest needs the host.

use std::sync::Arc;

use kvm_bindings::{KVMIO, kvm_interrupt};
use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::ioctl::ioctl_with_ref;

use crate::error::{KvmError, failed};
use crate::hardware::Hardware;
use crate::simulator::SimulatedCpu;
use crate::vm::Common;
use crate::{RunError, SharedWindow};

mod request {
    vmm_sys_util::ioctl_iow_nr!(KVM_INTERRUPT, super::KVMIO, 0x86, super::kvm_interrupt);
}

/// Why [`Vcpu::run`] returned. The vCPU can be run again after each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The guest wrote to an I/O port, through its GHCB.
    PortWrite {
        /// The port.
        port: u16,
        /// The one, two or four bytes.
        value: u32,
    },
    /// The guest read an I/O port, through its GHCB; see [`Vcpu::run_with_ports`].
    PortRead {
        /// The port.
        port: u16,
    },
    /// A signal arrived, or `immediate_exit` is set.
    Interrupted,
    /// The guest has interrupts enabled; see [`Vcpu::request_interrupt_window`].
    InterruptWindow,
    /// The guest executed `hlt`.
    Halt,
    /// A single step or a breakpoint set with `KVM_SET_GUEST_DEBUG`, which only simulation allows.
    Debug,
}

/// Gives a port's value, of which the guest gets as many bytes as it asked for.
pub(crate) type ReadPort<'a> = &'a mut dyn FnMut(u16) -> u32;

/// A vCPU of a [`ConfidentialVm`](crate::ConfidentialVm). Any thread may run it.
pub struct Vcpu {
    fd: VcpuFd,
    backend: Backend,
    common: Arc<Common>,
    tsc_khz: u32,
}

pub(crate) enum Backend {
    Hardware(Arc<Hardware>),
    Simulated(SimulatedCpu),
}

impl Vcpu {
    pub(crate) fn new(fd: VcpuFd, backend: Backend, common: Arc<Common>) -> Result<Self, KvmError> {
        let tsc_khz = fd.get_tsc_khz().map_err(failed("KVM_GET_TSC_KHZ"))?;
        Ok(Self { fd, backend, common, tsc_khz })
    }

    /// Runs the guest, and serves its SNP requests, until something else happens.
    ///
    /// Every I/O port reads as all ones, as on an empty bus.
    pub fn run(&mut self) -> Result<Exit, RunError> {
        self.run_with_ports(&mut |_| u32::MAX)
    }

    /// Like [`run`](Self::run), but the guest reads from a port what `read_port` gives for it.
    pub fn run_with_ports(&mut self, read_port: ReadPort) -> Result<Exit, RunError> {
        loop {
            self.common.tally.exits.add(1);
            let exit = match &mut self.backend {
                Backend::Hardware(hardware) => hardware.enter(&mut self.fd, read_port),
                Backend::Simulated(cpu) => cpu.enter(&mut self.fd, read_port),
            };
            if let Some(exit) = exit? {
                return Ok(exit);
            }
        }
    }

    /// Chooses whether [`run`](Self::run) returns as soon as the guest can take an interrupt.
    pub fn request_interrupt_window(&mut self, wanted: bool) {
        self.fd.get_kvm_run().request_interrupt_window = wanted.into();
    }

    /// Delivers `vector` at the next entry, and withdraws the request for a window.
    ///
    /// KVM does not wait for the guest to enable interrupts, so a well-behaved host calls this only
    /// after [`Exit::InterruptWindow`].
    pub fn inject_interrupt(&mut self, vector: u8) -> Result<(), RunError> {
        self.request_interrupt_window(false);
        let interrupt = kvm_interrupt { irq: vector.into() };
        // SAFETY: The descriptor is a vCPU's, for which this request reads one `kvm_interrupt`.
        if unsafe { ioctl_with_ref(&self.fd, request::KVM_INTERRUPT(), &interrupt) } < 0 {
            return Err(failed("KVM_INTERRUPT")(kvm_ioctls::Error::last()).into());
        }
        Ok(())
    }

    /// The rate of the guest's time-stamp counter.
    pub fn tsc_khz(&self) -> u32 {
        self.tsc_khz
    }

    /// The memory that host and guest share.
    pub fn window(&self) -> &SharedWindow {
        &self.common.window
    }

    /// KVM's handle, for injecting events and single-stepping.
    pub fn fd(&self) -> &VcpuFd {
        &self.fd
    }

    /// KVM's handle, for `immediate_exit`.
    pub fn fd_mut(&mut self) -> &mut VcpuFd {
        &mut self.fd
    }
}

/// Interprets a result of `KVM_RUN` that means the same on both back ends.
pub(crate) fn ordinary_exit(result: Result<VcpuExit, kvm_ioctls::Error>) -> Result<Exit, RunError> {
    match result {
        Ok(VcpuExit::Hlt) => Ok(Exit::Halt),
        Ok(VcpuExit::IrqWindowOpen) => Ok(Exit::InterruptWindow),
        Ok(VcpuExit::Debug(_)) => Ok(Exit::Debug),
        Ok(VcpuExit::Shutdown) => Err(RunError::Shutdown),
        Ok(other) => Err(RunError::UnexpectedExit(format!("{other:x?}"))),
        Err(error) if error.errno() == libc::EINTR => Ok(Exit::Interrupted),
        Err(error) => Err(failed("KVM_RUN")(error).into()),
    }
}
