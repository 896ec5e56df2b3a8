//! A vCPU's model-specific registers.

use std::io;
use std::ops::RangeInclusive;

use kvm_bindings::{KVM_MAX_MSR_ENTRIES, Msrs, kvm_msr_entry};
use kvm_ioctls::{Kvm, VcpuFd};

/// KVM keeps the memory type range registers, but leaves them out of its list.
const MTRRS: [RangeInclusive<u32>; 5] =
    [0x200..=0x20f, 0x250..=0x250, 0x258..=0x259, 0x268..=0x26f, 0x2ff..=0x2ff];
/// The guest is not offered Hyper-V's interface.
const HYPER_V: RangeInclusive<u32> = 0x4000_0000..=0x4000_ffff;
const TSC_DEADLINE: u32 = 0x6e0;

/// Those that may hold state on this host, in the order in which they are restored.
pub fn indices(kvm: &Kvm) -> io::Result<Vec<u32>> {
    let mut indices = kvm.get_msr_index_list()?.as_slice().to_vec();
    indices.retain(|index| !HYPER_V.contains(index));
    indices.extend(MTRRS.into_iter().flatten());
    // KVM turns the deadline into a timer by the TSC's value at that moment.
    indices.sort_by_key(|&index| index == TSC_DEADLINE);
    Ok(indices)
}

/// Reads those of `indices` that the vCPU has.
pub fn read(vcpu: &VcpuFd, mut indices: &[u32]) -> io::Result<Vec<(u32, u64)>> {
    let mut values = Vec::new();
    while !indices.is_empty() {
        let mut msrs = batch(indices.iter().map(|&index| (index, 0)))?;
        let count = vcpu.get_msrs(&mut msrs)?;
        values.extend(msrs.as_slice()[..count].iter().map(|msr| (msr.index, msr.data)));
        // KVM stops at the first that the vCPU lacks.
        indices = &indices[msrs.as_slice().len().min(count + 1)..];
    }
    Ok(values)
}

pub fn write(vcpu: &VcpuFd, mut values: &[(u32, u64)]) -> io::Result<()> {
    while !values.is_empty() {
        let msrs = batch(values.iter().copied())?;
        let count = vcpu.set_msrs(&msrs)?;
        // KVM refuses some writes that would change nothing, and another host may lack an MSR
        // that the guest never set.
        if let Some(&kvm_msr_entry { index, data, .. }) = msrs.as_slice().get(count)
            && data != read(vcpu, &[index])?.first().map_or(0, |&(_, present)| present)
        {
            return Err(io::Error::other(format!("KVM refuses {data:#x} in MSR {index:#x}")));
        }
        values = &values[msrs.as_slice().len().min(count + 1)..];
    }
    Ok(())
}

/// As many as one request can hold.
fn batch(values: impl Iterator<Item = (u32, u64)>) -> io::Result<Msrs> {
    let entry = |(index, data)| kvm_msr_entry { index, data, ..Default::default() };
    let entries: Vec<_> = values.take(KVM_MAX_MSR_ENTRIES - 1).map(entry).collect();
    Msrs::from_entries(&entries).map_err(io::Error::other)
}
