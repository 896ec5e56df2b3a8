//! Running a vCPU until the guest needs the host.

use std::ops::Range;
use std::sync::Arc;

use kvm_bindings::{KVMIO, kvm_interrupt};
use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::ioctl::ioctl_with_ref;

use crate::error::{KvmError, failed};
use crate::hardware::Hardware;
use crate::ram::is_ram;
use crate::simulator::SimulatedCpu;
use crate::vm::Common;
use crate::{PAGE, RunError, SharedWindow};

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
    /// The guest read an I/O port, through its GHCB; see [`Vcpu::run_with_devices`].
    PortRead {
        /// The port.
        port: u16,
    },
    /// The guest touched an address that is not memory.
    Mmio,
    /// A signal arrived, `immediate_exit` is set, or a waiting vCPU was woken.
    Interrupted,
    /// The guest has interrupts enabled; see [`Vcpu::request_interrupt_window`].
    InterruptWindow,
    /// The guest executed `hlt`.
    Halt,
    /// A single step or a breakpoint set with `KVM_SET_GUEST_DEBUG`, which only simulation allows.
    Debug,
}

/// Serves an access to a port or to MMIO. What it leaves of a read's bytes is all ones.
pub(crate) type Devices<'a> = &'a mut dyn FnMut(VcpuExit);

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
    /// Every device reads as all ones, as on an empty bus.
    pub fn run(&mut self) -> Result<Exit, RunError> {
        self.run_with_devices(&mut |_| ())
    }

    /// Like [`run`](Self::run), but `devices` first gets each access to a port or to MMIO.
    pub fn run_with_devices(&mut self, devices: Devices) -> Result<Exit, RunError> {
        loop {
            self.common.tally.exits.add(1);
            let exit = match &mut self.backend {
                Backend::Hardware(hardware) => hardware.enter(&mut self.fd, devices),
                Backend::Simulated(cpu) => cpu.enter(&mut self.fd, devices),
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

    /// Frees the memory behind private pages whose validation the guest has rescinded.
    pub fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        let is_whole = (pages.start | pages.end).is_multiple_of(PAGE) && !pages.is_empty();
        if !is_whole || !is_ram(&self.common.ram, &pages) {
            return Err(RunError::NotRam(pages.start));
        }
        match &self.backend {
            Backend::Hardware(hardware) => Ok(hardware.discard(&pages)?),
            Backend::Simulated(cpu) => cpu.discard(pages),
        }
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

    /// What else a host could do to it, if it is simulated.
    #[cfg(feature = "hostile")]
    pub fn hostile(&mut self) -> Option<crate::HostileVcpu<'_>> {
        let Backend::Simulated(cpu) = &mut self.backend else { return None };
        Some(crate::HostileVcpu { cpu, fd: &mut self.fd })
    }

    /// KVM's handle, for `immediate_exit`.
    pub fn fd_mut(&mut self) -> &mut VcpuFd {
        &mut self.fd
    }
}

/// Interprets a result of `KVM_RUN` that means the same on both back ends.
pub(crate) fn ordinary_exit(
    result: Result<VcpuExit, kvm_ioctls::Error>,
    devices: Devices,
) -> Result<Exit, RunError> {
    match result {
        Ok(VcpuExit::IoOut(port, bytes)) => {
            devices(VcpuExit::IoOut(port, bytes));
            let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
            Ok(Exit::PortWrite { port, value })
        }
        Ok(VcpuExit::IoIn(port, bytes)) => {
            bytes.fill(u8::MAX);
            devices(VcpuExit::IoIn(port, bytes));
            Ok(Exit::PortRead { port })
        }
        Ok(VcpuExit::MmioRead(address, bytes)) => {
            bytes.fill(u8::MAX);
            devices(VcpuExit::MmioRead(address, bytes));
            Ok(Exit::Mmio)
        }
        Ok(write @ VcpuExit::MmioWrite(..)) => {
            devices(write);
            Ok(Exit::Mmio)
        }
        Ok(VcpuExit::Hlt) => Ok(Exit::Halt),
        Ok(VcpuExit::IrqWindowOpen) => Ok(Exit::InterruptWindow),
        Ok(VcpuExit::Debug(_)) => Ok(Exit::Debug),
        Ok(VcpuExit::Shutdown) => Err(RunError::Shutdown),
        Ok(other) => Err(RunError::UnexpectedExit(format!("{other:x?}"))),
        Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => Ok(Exit::Interrupted),
        Err(error) => Err(failed("KVM_RUN")(error).into()),
    }
}
