//! Building a VM from a snapshot.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use hushfire_virtio::mmds::Store;
use kvm_ioctls::Kvm;

use super::request::{BackendType, LoadRequest};
use super::{Error, State, uffd};
use crate::board::{Board, cannot};
use crate::config::VmConfig;
use crate::devices::BootTimer;
use crate::ending::Ending;
use crate::input::Input;
use crate::plain::{self, PlainVm, Vcpu, identifiers};
use crate::virtio;

/// Gives the VM and its configuration. Until its threads start, an error leaves nothing behind.
pub fn load(
    kvm: &Kvm,
    (request, mut states): (&LoadRequest, Vec<State>),
    boot_timer: Option<BootTimer>,
    metadata: &Arc<Store>,
    ending: &Arc<Ending>,
) -> Result<(PlainVm, VmConfig), Error> {
    let (backend, path) = request.backend()?;
    for state in &mut states {
        state.vcpus[0].check_vendor()?;
        request.apply(&mut state.config)?;
    }
    let file = (backend == BackendType::File).then(|| open(path, &mut states)).transpose()?;
    let machine = states[0].config.machine_config.clone();
    let memory = plain::memory::map(&machine, file)?;
    let handler = (backend == BackendType::Uffd).then(|| uffd::hand_over(&memory, path));
    let handler = handler.transpose()?;
    let mut board = plain::board(kvm, memory, &machine, boot_timer)?;

    let stamp = identifiers::stamp(board.hardware())?;
    let fits = |state: &State| state.stamp == stamp && memory_size(state) == machine.memory_size();
    let mut state =
        states.into_iter().find(fits).ok_or_else(|| Error::ForeignMemory(path.into()))?;

    let devices = virtio::Attached::new(&state.config.devices, metadata, &mut board)?;
    let vcpus = restore_vcpus(&board, &state)?;
    // What follows raises interrupts, which restoring a controller would wipe out.
    state.chipset.restore(board.vm(), request.clock_realtime)?;
    board.hardware().ports.restore(&state.ports).map_err(cannot("restore the console"))?;
    devices.control().restore(std::mem::take(&mut state.devices))?;
    identifiers::announce_generation(board.hardware())?;

    if !request.resume_vm {
        board.pause();
        devices.control().pause();
    }
    let machine = board.start(vcpus.clone(), ending)?;
    let devices = devices.serve(ending)?;
    // They are for as long as the VM runs, which is until the process ends.
    std::mem::forget(handler);
    Ok((PlainVm { vcpus, machine, devices }, state.config))
}

/// Opens the memory file, and drops the states whose memory has another size.
fn open(path: &Path, states: &mut Vec<State>) -> Result<File, Error> {
    let input = Input::new("memory file", path);
    let ((file, len), expected) = (input.open()?, memory_size(&states[0]));
    states.retain(|state| memory_size(state) == len);
    if states.is_empty() {
        return Err(super::wrong_size(input, len, expected));
    }
    Ok(file)
}

fn restore_vcpus(board: &Board, state: &State) -> Result<Vec<Vcpu>, Error> {
    // KVM starts a new vCPU's TSC at zero, and gives up keeping them in step if others differ.
    let create = |index| board.vm().create_vcpu(index as u64).map_err(cannot("create a vCPU"));
    let fds = (0..state.vcpus.len()).map(create).collect::<Result<Vec<_>, _>>()?;
    fds.iter().zip(&state.vcpus).try_for_each(|(fd, saved)| saved.restore(fd))?;
    let mut vcpus: Vec<_> = fds.into_iter().map(Vcpu::new).collect();
    vcpus.iter_mut().for_each(crate::vcpu::Run::resumed);
    Ok(vcpus)
}

fn memory_size(state: &State) -> u64 {
    state.config.machine_config.memory_size()
}
