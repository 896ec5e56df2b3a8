//! One kind of VM, on either back end.

use std::ops::Range;
use std::sync::Arc;

use hushfire_protocol::cpuid::CpuidPage;
use kvm_ioctls::{Kvm, VcpuFd, VmFd};

use crate::counters::Tally;
use crate::error::{KvmError, failed};
use crate::hardware::Hardware;
use crate::simulator::Simulator;
use crate::vcpu::Backend;
use crate::{
    Counters, DEFAULT_POLICY, LaunchError, LaunchPlan, SharedWindow, Vcpu, check_policy, cpuid,
};

/// What a launch takes besides its plan. The digest covers none of it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The guest policy, which every report states.
    pub policy: u64,
    /// Bytes of the host's choosing, which every report states.
    pub host_data: [u8; 32],
    /// Uses the simulator, which protects nothing, in place of the hardware.
    pub simulate: bool,
    /// Has the simulator fill each page with junk as it is validated, as a hostile host could.
    pub junk: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { policy: DEFAULT_POLICY, host_data: [0; 32], simulate: false, junk: false }
    }
}

/// A launched SEV-SNP VM, real or simulated. It lives until it and its vCPUs are dropped.
pub struct ConfidentialVm(Arc<Common>);

/// What both back ends keep of a VM.
pub(crate) struct Common {
    // Declared first, so that KVM lets go of the memory before it is unmapped.
    pub fd: VmFd,
    pub window: SharedWindow,
    pub ram: Vec<Range<u64>>,
    pub part_names: Vec<&'static str>,
    pub tally: Tally,
}

impl ConfidentialVm {
    /// Launches `plan`. The VM has no interrupt controller, and nothing runs until a vCPU is run.
    pub fn launch(
        kvm: &Kvm,
        plan: &LaunchPlan,
        settings: &Settings,
    ) -> Result<(Self, Vec<Vcpu>), LaunchError> {
        check_policy(settings.policy)?;
        let (common, vcpus) = if settings.simulate {
            Simulator::launch(kvm, plan, settings)?
        } else {
            Hardware::launch(kvm, plan, settings)?
        };
        common.tally.amd_sp_commands.add((2 + plan.pages().len() + plan.vcpus().len()) as u64);

        let finish = |(fd, backend): (VcpuFd, Backend)| Vcpu::new(fd, backend, common.clone());
        let vcpus = vcpus.into_iter().map(finish).collect::<Result<_, _>>()?;
        Ok((Self(common), vcpus))
    }

    /// The memory that host and guest share.
    pub fn window(&self) -> &SharedWindow {
        &self.0.window
    }

    /// What the VM has done so far.
    pub fn counters(&self) -> Counters {
        self.0.tally.read()
    }
}

/// What a back end's launch gives.
pub(crate) type Launched = (Arc<Common>, Vec<(VcpuFd, Backend)>);

impl Common {
    /// Creates an empty VM of a `KVM_X86_*_VM` type, whose C-bit is at `c_bit`.
    pub fn new(
        kvm: &Kvm,
        vm_type: u32,
        c_bit: u8,
        plan: &LaunchPlan,
    ) -> Result<Arc<Self>, LaunchError> {
        if plan.c_bit() != c_bit {
            return Err(LaunchError::WrongCBit { planned: plan.c_bit(), actual: c_bit });
        }
        Ok(Arc::new(Self {
            fd: kvm.create_vm_with_type(vm_type.into()).map_err(failed("KVM_CREATE_VM"))?,
            window: SharedWindow::stage(plan)?,
            ram: plan.ram().to_vec(),
            part_names: plan.parts().iter().map(|part| part.name).collect(),
            tally: Tally::default(),
        }))
    }

    /// Creates the plan's vCPUs, in the order in which they are measured.
    pub fn create_vcpus(
        &self,
        plan: &LaunchPlan,
        cpuid: &CpuidPage,
    ) -> Result<Vec<VcpuFd>, KvmError> {
        let cpuid = cpuid::for_kvm(cpuid);
        let mut vcpus = Vec::new();
        for (index, state) in (0..).zip(plan.vcpus()) {
            let vcpu = self.fd.create_vcpu(index).map_err(failed("KVM_CREATE_VCPU"))?;
            // First, or KVM refuses CR4's features, XCR0, and the C-bit in CR3.
            vcpu.set_cpuid2(&cpuid).map_err(failed("KVM_SET_CPUID2"))?;
            state.load_into(&vcpu)?;
            vcpus.push(vcpu);
        }
        Ok(vcpus)
    }
}
