//! One kind of VM, on either back end.

use std::ops::Range;
use std::sync::Arc;

use hushfire_protocol::cpuid::CpuidPage;
use kvm_bindings::kvm_mp_state;
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use vm_memory::GuestMemoryMmap;

use crate::counters::Tally;
use crate::error::{KvmError, failed};
use crate::hardware::Hardware;
use crate::plan::Vmsa;
use crate::simulator::{SimulatedCpu, Simulator};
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
    /// Has the simulator leave a leaf out of the CPUID page, as a hostile host could.
    pub hidden_leaf: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: DEFAULT_POLICY,
            host_data: [0; 32],
            simulate: false,
            junk: false,
            hidden_leaf: None,
        }
    }
}

/// A launched SEV-SNP VM, real or simulated. It lives until it and its vCPUs are dropped.
pub struct ConfidentialVm(Arc<Common>);

/// What both back ends keep of a VM.
pub(crate) struct Common {
    // Declared first, so that KVM lets go of the memory before it is unmapped.
    pub fd: Arc<VmFd>,
    pub window: SharedWindow,
    pub ram: Vec<Range<u64>>,
    pub cpuid: CpuidPage,
    pub part_names: Vec<&'static str>,
    pub tally: Tally,
}

/// A VM that has its memory and launch pages, but no vCPU. Only now can it get interrupt controllers.
pub struct Launch<'a> {
    plan: &'a LaunchPlan<'a>,
    settings: &'a Settings,
    common: Arc<Common>,
    platform: Platform,
}

enum Platform {
    Hardware(Arc<Hardware>),
    Simulated(Simulator),
}

impl<'a> Launch<'a> {
    /// Creates the VM, and hands the plan's pages to the AMD-SP.
    pub fn begin(
        kvm: &Kvm,
        plan: &'a LaunchPlan,
        settings: &'a Settings,
    ) -> Result<Self, LaunchError> {
        check_policy(settings.policy)?;
        let (common, platform) = if settings.simulate {
            let (common, simulator) = Simulator::begin(kvm, plan, settings)?;
            (common, Platform::Simulated(simulator))
        } else {
            let (common, hardware) = Hardware::begin(kvm, plan, settings)?;
            (common, Platform::Hardware(Arc::new(hardware)))
        };
        Ok(Self { plan, settings, common, platform })
    }

    /// KVM's handle, for devices.
    pub fn fd(&self) -> Arc<VmFd> {
        self.common.fd.clone()
    }

    /// What backs each page while it is shared, which is all that a device can reach.
    pub fn shared_memory(&self) -> GuestMemoryMmap {
        self.common.window.memory().clone()
    }

    /// Creates and measures the vCPUs. Nothing runs until one of them is run.
    pub fn finish(self) -> Result<(ConfidentialVm, Vec<Vcpu>), LaunchError> {
        let Self { plan, settings, common, platform } = self;
        let fds = common.create_vcpus(plan)?;
        if let Platform::Hardware(hardware) = &platform {
            hardware.finish(&fds, settings)?;
        }
        log::info!("Pre-encryption done");
        common.tally.amd_sp_commands.add((2 + plan.pages().len() + plan.vcpus().len()) as u64);

        let attach = |(index, mut fd)| {
            let backend = match &platform {
                Platform::Hardware(hardware) => Backend::Hardware(hardware.clone()),
                Platform::Simulated(simulator) => {
                    let handles_vc = !plan.is_monitor();
                    Backend::Simulated(SimulatedCpu::new(
                        simulator.clone(),
                        index,
                        handles_vc,
                        &mut fd,
                    ))
                }
            };
            Vcpu::new(fd, backend, common.clone())
        };
        let vcpus = fds.into_iter().enumerate().map(attach).collect::<Result<_, _>>()?;
        Ok((ConfidentialVm(common), vcpus))
    }
}

impl ConfidentialVm {
    /// Launches `plan` in a VM that has no interrupt controller.
    pub fn launch(
        kvm: &Kvm,
        plan: &LaunchPlan,
        settings: &Settings,
    ) -> Result<(Self, Vec<Vcpu>), LaunchError> {
        Launch::begin(kvm, plan, settings)?.finish()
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
        let mut cpuid = cpuid::page(c_bit);
        if !plan.is_monitor() {
            cpuid::add_for_linux(&mut cpuid, kvm)?;
        }
        Ok(Arc::new(Self {
            fd: kvm.create_vm_with_type(vm_type.into()).map_err(failed("KVM_CREATE_VM"))?.into(),
            cpuid,
            window: SharedWindow::stage(plan)?,
            ram: plan.ram().to_vec(),
            part_names: plan.parts().iter().map(|part| part.name).collect(),
            tally: Tally::default(),
        }))
    }

    /// Creates the plan's vCPUs, in the order in which they are measured.
    fn create_vcpus(&self, plan: &LaunchPlan) -> Result<Vec<VcpuFd>, KvmError> {
        let mut vcpus = Vec::new();
        for (index, state) in (0..).zip(plan.vcpus()) {
            let vcpu = self.fd.create_vcpu(index.into()).map_err(failed("KVM_CREATE_VCPU"))?;
            // First, or KVM refuses CR4's features, XCR0, and the C-bit in CR3.
            let cpuid = cpuid::for_kvm(&self.cpuid, index);
            vcpu.set_cpuid2(&cpuid).map_err(failed("KVM_SET_CPUID2"))?;
            Vmsa(state.vmsa()).load_into(&vcpu)?;
            vcpus.push(vcpu);
        }
        Ok(vcpus)
    }
}

/// Puts a vCPU in one of the `KVM_MP_STATE_*` states.
pub(crate) fn set_run_state(vcpu: &VcpuFd, mp_state: u32) -> Result<(), KvmError> {
    vcpu.set_mp_state(kvm_mp_state { mp_state }).map_err(failed("KVM_SET_MP_STATE"))
}
