//! The machine around a kernel, whether its VM is ordinary or confidential.
//!
//! A [`Board`] gets its interrupt controllers and devices, which [`acpi`] describes to the guest.
//! Starting it gives each vCPU a thread, and leaves a running [`Machine`].

pub mod acpi;
mod cpuid;
mod gate;
mod machine;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use hushfire_virtio::DOORBELL_OFFSET;
use kvm_bindings::{KVM_PIT_SPEAKER_DUMMY, kvm_pit_config};
use kvm_ioctls::{IoEventAddress, NoDatamatch, VcpuExit, VmFd};
use vm_memory::GuestMemoryMmap;
use vm_memory::bitmap::AtomicBitmap;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

pub use self::cpuid::Cpuid;
use self::gate::Gate;
pub use self::gate::Pass;
pub use self::machine::Machine;
use crate::devices::{BootTimer, InterruptLine, MmioBus, MmioDevice, Ports, i8042, serial};
use crate::ending::Ending;
use crate::metrics::Counter;
use crate::vcpu::Run;

pub const IO_APIC: u32 = 0xfec0_0000;
pub const LOCAL_APIC: u32 = 0xfee0_0000;
/// The I/O APIC's pins that no legacy device has.
pub const VIRTIO_IRQS: Range<u32> = 5..24;
/// Three pages that Intel processors need for real mode.
const TSS: usize = 0xfffb_d000;

/// Why a machine cannot be put together, or cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {0}: {1}")]
    Host(&'static str, io::Error),
    #[error("there are more devices than the {} interrupt lines", VIRTIO_IRQS.len())]
    TooManyDevices,
    #[error(transparent)]
    Keyboard(#[from] i8042::Full),
    #[error("a vCPU did not pause, so the microVM runs on: is its console being read?")]
    Pause,
}

/// Words for what failed, for `map_err`.
pub fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Host(action, cause.into())
}

/// A VM that has memory and interrupt controllers, and takes devices.
pub struct Board {
    hardware: Hardware,
    virtio: Vec<VirtioSlot>,
    gate: Arc<Gate>,
    /// Whether its memory is only what the guest shares.
    pub is_confidential: bool,
}

/// What the vCPUs share.
pub struct Hardware {
    pub ports: Arc<Ports>,
    pub mmio: MmioBus,
    /// The pages that were written since the last snapshot, if they are tracked.
    pub dirty_pages: Option<Arc<AtomicBitmap>>,
    /// Closing the VM would disconnect its interrupt lines.
    pub vm: Arc<VmFd>,
    /// Last, so that KVM has let go of it before it is unmapped.
    pub memory: GuestMemoryMmap,
}

impl Hardware {
    /// Serves an access to a device, and gives any other exit back.
    pub fn serve<'a>(&self, exit: VcpuExit<'a>) -> Result<(), VcpuExit<'a>> {
        // Every port's register is a byte wide, so longer data is a string instruction's.
        let counter = match exit {
            VcpuExit::IoOut(port, data) => {
                data.iter().for_each(|&byte| self.ports.write(port, byte));
                Counter::ExitIoOut
            }
            VcpuExit::IoIn(port, data) => {
                data.fill_with(|| self.ports.read(port));
                Counter::ExitIoIn
            }
            VcpuExit::MmioRead(address, data) => {
                self.mmio.read(address, data);
                Counter::ExitMmioRead
            }
            VcpuExit::MmioWrite(address, data) => {
                self.mmio.write(address, data);
                Counter::ExitMmioWrite
            }
            other => return Err(other),
        };
        counter.add(1);
        Ok(())
    }
}

/// Where the guest finds a virtio device.
#[derive(Clone, Copy)]
pub struct VirtioSlot {
    pub address: u32,
    pub irq: u32,
}

impl VirtioSlot {
    /// The slot of the device that is added after `index` others.
    pub fn nth(index: usize) -> Result<Self, Error> {
        let irq = { VIRTIO_IRQS }.nth(index).ok_or(Error::TooManyDevices)?;
        Ok(Self { address: MmioBus::address_of(index), irq })
    }

    /// Announces the device to a kernel without ACPI.
    pub fn kernel_argument(&self) -> String {
        format!("virtio_mmio.device=4K@{:#x}:{}", self.address, self.irq)
    }
}

impl Board {
    /// Equips a VM that has no vCPU yet. Its devices reach `memory`.
    pub fn new(
        vm: Arc<VmFd>,
        memory: GuestMemoryMmap,
        boot_timer: Option<BootTimer>,
    ) -> Result<Self, Error> {
        vm.set_tss_address(TSS).map_err(cannot("place the TSS"))?;
        vm.create_irq_chip().map_err(cannot("create the interrupt controller"))?;
        let pit = kvm_pit_config { flags: KVM_PIT_SPEAKER_DUMMY, ..Default::default() };
        vm.create_pit2(pit).map_err(cannot("create the timer"))?;

        let boot_timer = boot_timer.map(|timer| Arc::new(timer) as _);
        let (serial, keyboard) = (line(&vm, serial::IRQ)?, line(&vm, i8042::IRQ)?);
        let ports = Arc::new(Ports::new(serial, keyboard, boot_timer.clone()));
        let mmio = MmioBus::new(boot_timer);
        let hardware = Hardware { ports, mmio, dirty_pages: None, vm, memory };
        Ok(Self { hardware, virtio: Vec::new(), gate: Arc::default(), is_confidential: false })
    }

    /// Gives a board that has no virtio device yet its record of dirty pages.
    pub fn tracking(mut self, dirty_pages: Option<AtomicBitmap>) -> Self {
        self.hardware.dirty_pages = dirty_pages.map(Arc::new);
        self
    }

    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    pub fn vm(&self) -> &VmFd {
        &self.hardware.vm
    }

    pub fn memory(&self) -> &GuestMemoryMmap {
        &self.hardware.memory
    }

    pub fn virtio(&self) -> &[VirtioSlot] {
        &self.virtio
    }

    /// Gives a virtio device the next address and interrupt line.
    ///
    /// Writing `interrupt` raises the line. KVM writes `doorbell` when the guest notifies any
    /// queue, so neither passes through a vCPU's thread.
    pub fn add_virtio(
        &mut self,
        device: Arc<dyn MmioDevice>,
        interrupt: &EventFd,
        doorbell: &EventFd,
    ) -> Result<(), Error> {
        let slot = VirtioSlot::nth(self.virtio.len())?;
        self.hardware.mmio.add(device);
        connect(self.vm(), interrupt, slot.irq)?;
        let notify = IoEventAddress::Mmio(u64::from(slot.address) + DOORBELL_OFFSET);
        let registered = self.vm().register_ioevent(doorbell, &notify, NoDatamatch);
        registered.map_err(cannot("connect a device's doorbell"))?;
        self.virtio.push(slot);
        Ok(())
    }

    /// Has the machine start paused.
    pub fn pause(&self) {
        self.gate.close();
    }

    /// Runs the vCPUs.
    pub fn start(self, vcpus: Vec<impl Run>, ending: &Arc<Ending>) -> Result<Machine, Error> {
        Machine::run(self.hardware, self.gate, vcpus, ending)
    }
}

fn line(vm: &VmFd, irq: u32) -> Result<InterruptLine, Error> {
    let irqfd = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).map_err(cannot("create an eventfd"))?;
    connect(vm, &irqfd, irq).map(|()| InterruptLine::new(irqfd))
}

fn connect(vm: &VmFd, irqfd: &EventFd, irq: u32) -> Result<(), Error> {
    vm.register_irqfd(irqfd, irq).map_err(cannot("connect an interrupt line"))
}
