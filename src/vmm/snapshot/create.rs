//! Writing a snapshot of a paused VM.

use std::io;

use kvm_ioctls::Kvm;

use super::chipset::SavedChipset;
use super::request::{CreateRequest, SnapshotType};
use super::staged::Places;
use super::vcpu::SavedVcpu;
use super::{Error, Record, State, memory_file, msrs};
use crate::board::{Hardware, cannot};
use crate::config::VmConfig;
use crate::plain::{self, PlainVm};

pub fn create(vm: &PlainVm, config: &VmConfig, request: &CreateRequest) -> Result<(), Error> {
    if !vm.machine.is_paused() {
        return Err(Error::NotPaused);
    }
    let places = Places::new(request)?;
    let record = Record::Plain(gather(vm, config)?.into());

    let hardware @ Hardware { memory, dirty_pages, .. } = vm.machine.hardware();
    plain::dirty_pages::collect(hardware)?;
    let is_diff = request.snapshot_type == SnapshotType::Diff;
    let only = dirty_pages.as_deref().filter(|_| is_diff);
    let size = config.machine_config.memory_size();
    let memory_file = places.memory.stage(size, |file| {
        if only.is_some() {
            memory_file::copy_base(&places.memory.path, size, file)?;
        }
        memory_file::write(memory, only, file)
    })?;
    places.publish(&record, memory_file)?;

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
