//! An ordinary VM, which the host can read: Firecracker's kind.

mod cpu;
mod linux;
mod memory;

use std::io;

use kvm_bindings::{KVM_PIT_SPEAKER_DUMMY, kvm_pit_config};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};
use vm_memory::{GuestMemoryError, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::config::{self, BootSource, MachineConfig};
use crate::devices::{Ports, SERIAL_IRQ};
use crate::input::FileError;

/// Three pages outside RAM that Intel processors need for real mode.
const TSS_ADDRESS: usize = 0xfffb_d000;

/// Why an ordinary VM cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot {0}: {1}")]
    Host(&'static str, io::Error),
    #[error("cannot map {0} MiB of guest memory: {1}")]
    Map(u32, vm_memory::mmap::FromRangesError),
    #[error("the {0} does not fit in the guest's memory: raise `mem_size_mib`")]
    DoesNotFit(&'static str),
    #[error("cannot write to the guest's memory: {0}")]
    Write(#[from] GuestMemoryError),
    #[error("the guest shut its vCPU down with a triple fault")]
    TripleFault,
    #[error("KVM cannot run the guest any further: it exited with {0}")]
    Exit(String),
}

/// Words for what failed, for `map_err`.
fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Host(action, cause.into())
}

/// The one vCPU of an ordinary VM.
pub struct Vcpu {
    fd: VcpuFd,
    /// Closing the VM would disconnect its interrupt lines.
    _vm: kvm_ioctls::VmFd,
    /// Last, so that KVM has let go of it before it is unmapped.
    _memory: GuestMemoryMmap,
}

/// Builds a VM whose vCPU stands at the kernel's 64-bit entry point.
pub fn build(
    kvm: &Kvm,
    machine: &MachineConfig,
    source: &BootSource,
) -> Result<(Vcpu, Ports), Error> {
    if machine.vcpu_count > 1 {
        return Err(
            config::Error::Unsupported(format!("vcpu_count: {}", machine.vcpu_count)).into()
        );
    }
    let memory = memory::map(machine)?;
    let entry = linux::load(&memory, source)?;

    let vm = kvm.create_vm().map_err(cannot("create a VM"))?;
    // Once the interrupt controller exists, each new slot waits milliseconds for a grace period.
    // SAFETY: `memory` outlives the VM, both here, where it is declared first, and in `Vcpu`.
    unsafe { memory::register(&vm, &memory) }?;
    vm.set_tss_address(TSS_ADDRESS).map_err(cannot("place the TSS"))?;
    vm.create_irq_chip().map_err(cannot("create the interrupt controller"))?;
    let pit = kvm_pit_config { flags: KVM_PIT_SPEAKER_DUMMY, ..Default::default() };
    vm.create_pit2(pit).map_err(cannot("create the timer"))?;
    let interrupt =
        EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).map_err(cannot("create an eventfd"))?;
    vm.register_irqfd(&interrupt, SERIAL_IRQ).map_err(cannot("connect the console's interrupt"))?;

    let fd = vm.create_vcpu(0).map_err(cannot("create a vCPU"))?;
    cpu::identify(kvm, &fd)?;
    cpu::enter_long_mode(&fd, &memory, entry)?;
    Ok((Vcpu { fd, _vm: vm, _memory: memory }, Ports::new(Some(interrupt))))
}

impl crate::vcpu::Run for Vcpu {
    type Error = Error;

    fn step(&mut self, ports: &mut Ports) -> Result<(), Error> {
        match self.fd.run() {
            // Every register is a byte wide, so longer data is a string instruction's.
            Ok(VcpuExit::IoOut(port, data)) => data.iter().for_each(|&b| ports.write(port, b)),
            Ok(VcpuExit::IoIn(port, data)) => data.fill_with(|| ports.read(port)),
            Ok(VcpuExit::MmioRead(_, data)) => data.fill(u8::MAX),
            Ok(VcpuExit::MmioWrite(..)) => {}
            Ok(VcpuExit::Shutdown) => return Err(Error::TripleFault),
            Ok(exit) => return Err(Error::Exit(format!("{exit:?}"))),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => return Err(cannot("run the vCPU")(error)),
        }
        Ok(())
    }
}
