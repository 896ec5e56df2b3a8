//! An ordinary VM while it is put together.

use std::sync::Arc;

use hushfire_virtio::DOORBELL_OFFSET;
use kvm_bindings::{KVM_PIT_SPEAKER_DUMMY, kvm_pit_config};
use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VcpuFd, VmFd};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::cpuid::Cpuid;
use super::kernel::{self, Entry};
use super::layout::{self, VIRTIO_IRQS};
use super::{Error, Machine, acpi, boot_data, cannot, memory, mp_table, registers};
use crate::config::{BootSource, MachineConfig};
use crate::devices::{BootTimer, InterruptLine, MmioBus, MmioDevice, Ports, i8042, serial};
use crate::ending::Ending;

/// A VM that has memory and interrupt controllers, and takes devices.
pub struct Board {
    hardware: Hardware,
    cpuid: Cpuid,
    vcpu_count: u8,
    virtio: Vec<VirtioSlot>,
    kernel_arguments: Vec<String>,
}

/// What the vCPUs share.
pub(super) struct Hardware {
    pub mmio: MmioBus,
    /// Closing the VM would disconnect its interrupt lines.
    vm: VmFd,
    /// Last, so that KVM has let go of it before it is unmapped.
    memory: GuestMemoryMmap,
}

/// Where the guest finds a virtio device.
pub(super) struct VirtioSlot {
    pub address: u32,
    pub irq: u32,
}

impl Board {
    pub fn new(
        kvm: &Kvm,
        machine: &MachineConfig,
        boot_timer: Option<BootTimer>,
    ) -> Result<Self, Error> {
        let memory = memory::map(machine)?;
        let vm = kvm.create_vm().map_err(cannot("create a VM"))?;
        // Once the interrupt controller exists, each new slot waits milliseconds for a grace period.
        // SAFETY: `memory` outlives the VM: here it is declared first, in `Hardware` it is dropped
        // last, and each vCPU is closed before the `Hardware` that it holds.
        unsafe { memory::register(&vm, &memory) }?;
        vm.set_tss_address(layout::TSS).map_err(cannot("place the TSS"))?;
        vm.create_irq_chip().map_err(cannot("create the interrupt controller"))?;
        let pit = kvm_pit_config { flags: KVM_PIT_SPEAKER_DUMMY, ..Default::default() };
        vm.create_pit2(pit).map_err(cannot("create the timer"))?;

        let mmio = MmioBus::new(boot_timer.map(|timer| Arc::new(timer) as _));
        Ok(Self {
            hardware: Hardware { mmio, vm, memory },
            cpuid: Cpuid::new(kvm, machine)?,
            vcpu_count: machine.vcpu_count,
            virtio: Vec::new(),
            kernel_arguments: Vec::new(),
        })
    }

    pub fn memory(&self) -> &GuestMemoryMmap {
        &self.hardware.memory
    }

    /// Gives a virtio device the next address and interrupt line, and tells the guest of it.
    ///
    /// Writing `interrupt` raises the line. KVM writes `doorbell` when the guest notifies any
    /// queue, so neither passes through a vCPU's thread.
    pub fn add_virtio(
        &mut self,
        device: Arc<dyn MmioDevice>,
        interrupt: &EventFd,
        doorbell: &EventFd,
    ) -> Result<(), Error> {
        let irq = { VIRTIO_IRQS }.nth(self.virtio.len()).ok_or(Error::TooManyDevices)?;
        let address = self.hardware.mmio.add(device);
        self.connect(interrupt, irq)?;
        let notify = IoEventAddress::Mmio(u64::from(address) + DOORBELL_OFFSET);
        let registered = self.hardware.vm.register_ioevent(doorbell, &notify, NoDatamatch);
        registered.map_err(cannot("connect a device's doorbell"))?;
        self.virtio.push(VirtioSlot { address, irq });
        Ok(())
    }

    /// Adds to the kernel's own part of the command line.
    pub fn add_kernel_argument(&mut self, argument: impl Into<String>) {
        self.kernel_arguments.push(argument.into());
    }

    /// Loads the kernel and runs it.
    pub fn start(mut self, source: &BootSource, ending: &Arc<Ending>) -> Result<Machine, Error> {
        let entry = self.load(source)?;
        let ports = Ports::new(self.line(serial::IRQ)?, self.line(i8042::IRQ)?);
        let vcpus = (0..self.vcpu_count).map(|index| self.create_vcpu(index));
        let vcpus = vcpus.collect::<Result<Vec<_>, _>>()?;
        registers::enter(&vcpus[0], self.memory(), &entry)?;
        Machine::run(self.hardware, vcpus, ports, ending)
    }

    fn load(&mut self, source: &BootSource) -> Result<Entry, Error> {
        // For a kernel without ACPI.
        for VirtioSlot { address, irq } in &self.virtio {
            self.kernel_arguments.push(format!("virtio_mmio.device=4K@{address:#x}:{irq}"));
        }
        let command_line = source.plain_command_line(&self.kernel_arguments)?;
        let memory = self.memory();
        let (entry, initrd) = kernel::load(memory, source)?;
        boot_data::write(memory, &entry, &command_line, initrd)?;
        let acpi = acpi::tables(self.vcpu_count, &self.virtio);
        memory.write_slice(&acpi, GuestAddress(layout::RSDP))?;
        memory.write_slice(&mp_table::table(self.vcpu_count), GuestAddress(layout::MP_TABLE))?;
        Ok(entry)
    }

    fn create_vcpu(&self, index: u8) -> Result<VcpuFd, Error> {
        let vcpu = self.hardware.vm.create_vcpu(index.into()).map_err(cannot("create a vCPU"))?;
        self.cpuid.set(&vcpu, index)?;
        registers::set_firmware_msrs(&vcpu)?;
        Ok(vcpu)
    }

    fn line(&self, irq: u32) -> Result<InterruptLine, Error> {
        let irqfd =
            EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).map_err(cannot("create an eventfd"))?;
        self.connect(&irqfd, irq).map(|()| InterruptLine::new(irqfd))
    }

    fn connect(&self, irqfd: &EventFd, irq: u32) -> Result<(), Error> {
        self.hardware.vm.register_irqfd(irqfd, irq).map_err(cannot("connect an interrupt line"))
    }
}
