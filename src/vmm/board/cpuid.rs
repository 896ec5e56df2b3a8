//! CPUID: the features that KVM supports on this host, with the VM's own topology.
//!
//! The vCPUs are one package. A vCPU's APIC ID is its index, whose lowest bit, with `smt`, is its
//! thread within a core. The leaves are in Intel's SDM, volume 2A, and AMD's APM, volume 3.

use std::io;

use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2 as Leaf,
};
use kvm_ioctls::{Cap, Kvm};

use super::{Error, cannot};
use crate::config::MachineConfig;

const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const INTEL_COUNTERS: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
const TOPOLOGY_V2: u32 = 0x1f;
const AMD_FEATURES: u32 = 0x8000_0001;
const AMD_SIZES: u32 = 0x8000_0008;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;
const AMD_ENCRYPTION: u32 = 0x8000_001f;
const AMD_COUNTERS: u32 = 0x8000_0022;

const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR_PRESENT: u32 = 1 << 31;
const MANY_PROCESSORS: u32 = 1 << 28;
const AMD_TOPOLOGY_LEAVES: u32 = 1 << 22;

/// What the vCPUs of one VM answer.
pub struct Cpuid {
    supported: Vec<Leaf>,
    has_tsc_deadline: bool,
    vcpus: u32,
    threads_per_core: u32,
}

impl Cpuid {
    pub fn new(kvm: &Kvm, machine: &MachineConfig) -> Result<Self, Error> {
        let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
        Ok(Self {
            supported: supported.map_err(cannot("read CPUID"))?.as_slice().to_vec(),
            has_tsc_deadline: kvm.check_extension(Cap::TscDeadlineTimer),
            vcpus: machine.vcpu_count.into(),
            threads_per_core: if machine.smt && machine.vcpu_count > 1 { 2 } else { 1 },
        })
    }

    /// The leaves of the vCPU with this `index`.
    pub fn of(&self, index: u8) -> Result<CpuId, Error> {
        let leaves = CpuId::from_entries(&self.leaves(index.into()));
        leaves.map_err(io::Error::other).map_err(cannot("list CPUID's leaves"))
    }

    fn leaves(&self, id: u32) -> Vec<Leaf> {
        let mut leaves = Vec::with_capacity(KVM_MAX_CPUID_ENTRIES);
        for &leaf in &self.supported {
            match (leaf.function, leaf.index) {
                (TOPOLOGY | TOPOLOGY_V2, 0) => leaves.extend(self.levels(leaf.function, id)),
                (TOPOLOGY | TOPOLOGY_V2, _) => {}
                _ => leaves.push(self.adapt(leaf, id)),
            }
        }
        leaves
    }

    /// KVM passes on the topology of whichever host processor answered.
    fn adapt(&self, mut leaf: Leaf, id: u32) -> Leaf {
        let ids = self.vcpus.next_power_of_two();
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        match leaf.function {
            FEATURES => {
                leaf.ebx = id << 24 | ids << 16 | leaf.ebx & 0xffff;
                leaf.ecx |= HYPERVISOR_PRESENT | flag(TSC_DEADLINE, self.has_tsc_deadline);
                leaf.edx = leaf.edx & !MANY_PROCESSORS | flag(MANY_PROCESSORS, self.vcpus > 1);
            }
            // A core has the first two levels to itself. Type 0 ends the list.
            INTEL_CACHES | AMD_CACHES if leaf.eax & 0x1f != 0 => {
                let sharers = if leaf.eax >> 5 & 7 <= 2 { self.threads_per_core } else { ids };
                let other_cores =
                    flag(ids / self.threads_per_core - 1, leaf.function == INTEL_CACHES);
                leaf.eax = other_cores << 26 | (sharers - 1) << 14 | leaf.eax & 0x3fff;
            }
            AMD_FEATURES => {
                let has_leaves = self.supported.iter().any(|leaf| leaf.function == AMD_TOPOLOGY);
                leaf.ecx |= flag(AMD_TOPOLOGY_LEAVES, has_leaves);
            }
            AMD_SIZES => leaf.ecx = ids.ilog2() << 12 | (self.vcpus - 1),
            AMD_TOPOLOGY => {
                let core = (self.threads_per_core - 1) << 8 | (id / self.threads_per_core);
                (leaf.eax, leaf.ebx, leaf.ecx) = (id, core, 0);
            }
            // The guest is offered neither performance counters nor memory encryption.
            INTEL_COUNTERS | AMD_COUNTERS | AMD_ENCRYPTION => {
                (leaf.eax, leaf.ebx, leaf.ecx, leaf.edx) = (0, 0, 0, 0);
            }
            _ => {}
        }
        leaf
    }

    /// The threads of a core, those of the package, and the end of the list.
    fn levels(&self, function: u32, id: u32) -> [Leaf; 3] {
        let level = |index: u32, kind: u32, threads: u32| Leaf {
            function,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: threads.next_power_of_two().ilog2(),
            ebx: threads,
            ecx: kind << 8 | index,
            edx: id,
            ..Default::default()
        };
        [level(0, 1, self.threads_per_core), level(1, 2, self.vcpus), level(2, 0, 0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lab's processor is AMD's, so no guest there reads Intel's cache leaf.
    #[test]
    fn an_intel_host_s_caches_are_shared_as_the_vm_s_cores_are() {
        let cache = |eax| Leaf { function: INTEL_CACHES, eax, ..Default::default() };
        let cpuid = Cpuid {
            supported: [0xfc00_4121, 0xfc1f_c163, 0].map(cache).to_vec(),
            has_tsc_deadline: true,
            vcpus: 6,
            threads_per_core: 2,
        };
        let caches: Vec<_> = cpuid.leaves(5).iter().map(|leaf| leaf.eax).collect();
        assert_eq!(caches, [0x0c00_4121, 0x0c01_c163, 0]);
    }
}
