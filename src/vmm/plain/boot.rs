//! An ordinary VM, from its memory to its kernel's first instruction.

use std::sync::Arc;

use kvm_ioctls::{Kvm, VcpuFd};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::kernel::{self, Entry, Loaded};
use super::vcpu::Vcpu;
use super::{
    Error, boot_data, cannot, dirty_pages, identifiers, layout, memory, mp_table, registers,
};
use crate::board::{Board, Cpuid, Machine, VirtioSlot, acpi};
use crate::config::{BootSource, MachineConfig, VmConfig};
use crate::devices::BootTimer;
use crate::ending::Ending;

/// A board around the `memory` that was mapped for `machine`.
pub fn board(
    kvm: &Kvm,
    memory: GuestMemoryMmap,
    machine: &MachineConfig,
    boot_timer: Option<BootTimer>,
) -> Result<Board, Error> {
    let vm = kvm.create_vm().map_err(cannot("create a VM"))?;
    // Once the interrupt controller exists, each new slot waits milliseconds for a grace period.
    // SAFETY: The board keeps `memory` mapped, and each vCPU runs only while its thread holds the
    // board's `Hardware`.
    unsafe { memory::register(&vm, &memory, machine.track_dirty_pages) }?;
    let dirty_pages = machine.track_dirty_pages.then(|| dirty_pages::none(&memory));
    Ok(Board::new(Arc::new(vm), memory, boot_timer)?.tracking(dirty_pages))
}

/// Loads the kernel and runs it.
pub fn boot(
    kvm: &Kvm,
    board: Board,
    config: &VmConfig,
    source: &BootSource,
    ending: &Arc<Ending>,
) -> Result<(Machine, Vec<Vcpu>), Error> {
    let entry = load(&board, config, source)?;
    let cpuid = Cpuid::new(kvm, &config.machine_config)?;
    let vcpus = (0..config.machine_config.vcpu_count).map(|id| create_vcpu(&board, &cpuid, id));
    let vcpus = vcpus.collect::<Result<Vec<_>, _>>()?;
    registers::enter(&vcpus[0], board.memory(), &entry)?;
    let vcpus = Vec::from_iter(vcpus.into_iter().map(Vcpu::new));
    Ok((board.start(vcpus.clone(), ending)?, vcpus))
}

fn load(board: &Board, config: &VmConfig, source: &BootSource) -> Result<Entry, Error> {
    let mut arguments = config.devices.root_arguments();
    arguments.extend(board.virtio().iter().map(VirtioSlot::kernel_argument));
    let command_line = source.plain_command_line(&arguments)?;
    let (memory, vcpu_count) = (board.memory(), config.machine_config.vcpu_count);
    let Loaded { entry, end, initrd } = kernel::load(memory, source)?;
    // A kernel would cut the line short in silence, and lose the devices at its end.
    if let Entry::Linux(_, Some(header)) = entry
        && command_line.len() > header.cmdline_size as usize
    {
        return Err(Error::CommandLine { len: command_line.len(), limit: header.cmdline_size });
    }
    // All else that is written here lies below the kernel.
    dirty_pages::mark(board.hardware(), 0..end);
    dirty_pages::mark(board.hardware(), initrd.clone().unwrap_or_default());
    identifiers::renew_generation(board.hardware())?;
    boot_data::write(memory, &entry, &command_line, initrd)?;
    let acpi = acpi::tables(layout::RSDP, vcpu_count, board.virtio(), &identifiers::acpi_devices());
    memory.write_slice(&acpi, GuestAddress(layout::RSDP))?;
    memory.write_slice(&mp_table::table(vcpu_count), GuestAddress(layout::MP_TABLE))?;
    Ok(entry)
}

fn create_vcpu(board: &Board, cpuid: &Cpuid, index: u8) -> Result<VcpuFd, Error> {
    let vcpu = board.vm().create_vcpu(index.into()).map_err(cannot("create a vCPU"))?;
    vcpu.set_cpuid2(&cpuid.of(index)?).map_err(cannot("set CPUID"))?;
    registers::set_firmware_msrs(&vcpu)?;
    Ok(vcpu)
}
