//! Writing a snapshot of a paused VM.

use std::io::{self, Write};

use kvm_ioctls::Kvm;

use super::chipset::SavedChipset;
use super::request::{CreateRequest, SnapshotType};
use super::staged::{Place, Staged};
use super::vcpu::SavedVcpu;
use super::{Error, State, format, memory_file, msrs};
use crate::board::{Hardware, cannot};
use crate::config::VmConfig;
use crate::plain::{self, PlainVm};

pub fn create(vm: &PlainVm, config: &VmConfig, request: &CreateRequest) -> Result<(), Error> {
    if !vm.machine.is_paused() {
        return Err(Error::NotPaused);
    }
    let state_place = Place::new("snapshot", &request.snapshot_path)?;
    let memory_place = Place::new("memory file", &request.mem_file_path)?;
    if state_place.path == memory_place.path {
        return Err(Error::Request("`snapshot_path` and `mem_file_path` name the same file"));
    }
    let record = format::encode(&gather(vm, config)?);
    let record = record.map_err(|cause| state_place.error(io::Error::other(cause)))?;

    let hardware @ Hardware { memory, dirty_pages, .. } = vm.machine.hardware();
    plain::dirty_pages::collect(hardware)?;
    let is_diff = request.snapshot_type == SnapshotType::Diff;
    let only = dirty_pages.as_deref().filter(|_| is_diff);
    let size = config.machine_config.memory_size();
    let memory_file = memory_place.stage(size, |file| {
        if only.is_some() {
            memory_file::copy_base(&memory_place.path, size, file)?;
        }
        memory_file::write(memory, only, file)
    })?;
    publish(&state_place, &record, memory_file)?;

    // After a failure, the next diff still has these pages.
    if let Some(dirty_pages) = dirty_pages {
        dirty_pages.reset();
        vm.devices.control.mark_held_pages();
    }
    Ok(())
}

fn gather(vm: &PlainVm, config: &VmConfig) -> Result<State, Error> {
    let hardware = vm.machine.hardware();
    let read_vcpus = || {
        let indices = msrs::indices(&Kvm::new()?)?;
        vm.vcpus.iter().map(|vcpu| SavedVcpu::read(&vcpu.fd(), &indices)).collect::<io::Result<_>>()
    };
    Ok(State {
        stamp: plain::identifiers::renew_stamp(hardware)?,
        config: config.clone(),
        vcpus: read_vcpus().map_err(cannot("read a vCPU's state"))?,
        chipset: SavedChipset::read(&hardware.vm).map_err(cannot("read the VM's state"))?,
        ports: hardware.ports.save(),
        devices: vm.devices.control.save(),
    })
}

/// Two files cannot be replaced in one step. So the state file holds both the new state and the
/// old while the memory file is replaced, and a load takes the one with the memory's stamp.
fn publish(state_place: &Place, record: &[u8], memory_file: Staged) -> Result<(), Error> {
    let stage = |bytes: &[u8]| state_place.stage(bytes.len() as u64, |file| file.write_all(bytes));
    let new = stage(record)?;
    match format::read_raw(&state_place.path) {
        Ok(old) => [stage(&[record, &old].concat())?, memory_file, new]
            .into_iter()
            .try_for_each(Staged::publish),
        // The memory file may be the base of a snapshot whose state is elsewhere.
        Err(_) => [new, memory_file].into_iter().try_for_each(Staged::publish),
    }
}
