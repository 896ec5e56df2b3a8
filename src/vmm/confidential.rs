//! From a configuration to a launched SEV-SNP VM, by way of its launch plan.

use std::borrow::Cow;

use hushfire_protocol::Digest;
use hushfire_sev::{
    ACPI_TABLES, DEFAULT_POLICY, Launch, LaunchError, LaunchPlan, LaunchSpec, PlanError, RunError,
    Settings, Vcpu,
};
use kvm_ioctls::Kvm;

use crate::board::{self, Board, Hardware, VirtioSlot, acpi};
use crate::config::{self, MAX_BOOT_FILE_SIZE, VmConfig};
use crate::devices::BootTimer;
use crate::input::FileError;
use crate::metrics;

/// Why a confidential VM cannot be planned or launched.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration is an ordinary VM's.
    #[error("the configuration has no `sev-config` with `snp`, so nothing in its VM is measured")]
    NotConfidential,
    /// The configuration is wrong or incomplete.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// A file that it names cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// The files cannot be laid out in the VM.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The monitor has no drivers.
    #[error("`{0}` is not possible with the trusted monitor, which has no devices")]
    DeviceForMonitor(&'static str),
    /// The host or the simulator refused the launch.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// Its devices cannot be put together.
    #[error(transparent)]
    Board(#[from] board::Error),
}

/// All that a launch depends on, with the configuration's files read.
pub struct LaunchInputs {
    verifier: Cow<'static, [u8]>,
    kernel: Vec<u8>,
    initrd: Option<Vec<u8>>,
    kernel_sha256: Option<Digest>,
    initrd_sha256: Option<Digest>,
    command_line: String,
    acpi_tables: Vec<u8>,
    /// The key of one of its devices, if it has any.
    device: Option<&'static str>,
    memory_size: u64,
    vcpu_count: u8,
    settings: Settings,
}

impl LaunchInputs {
    /// Reads the files that `config` names.
    pub fn read(config: &VmConfig) -> Result<Self, Error> {
        let source = config.check()?;
        let sev = config.snp().ok_or(Error::NotConfidential)?;
        let slots =
            (0..config.devices.count()).map(VirtioSlot::nth).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            verifier: sev.verifier()?,
            kernel: source.kernel().read(MAX_BOOT_FILE_SIZE)?,
            initrd: source.initrd().map(|initrd| initrd.read(MAX_BOOT_FILE_SIZE)).transpose()?,
            kernel_sha256: sev.kernel_hash()?,
            initrd_sha256: sev.initrd_hash()?,
            command_line: source.measured_command_line().to_owned(),
            acpi_tables: acpi::tables(ACPI_TABLES, config.machine_config.vcpu_count, &slots, &[]),
            device: config.devices.any(),
            memory_size: config.machine_config.memory_size(),
            vcpu_count: config.machine_config.vcpu_count,
            settings: Settings {
                policy: sev.policy.unwrap_or(DEFAULT_POLICY),
                host_data: sev.host_data()?,
                simulate: sev.simulate,
                ..Settings::default()
            },
        })
    }

    /// The pages and vCPU states to launch, and so the launch digest. It needs no KVM.
    pub fn plan(&self) -> Result<LaunchPlan<'_>, Error> {
        let plan = LaunchPlan::new(&LaunchSpec {
            verifier: &self.verifier,
            kernel: &self.kernel,
            initrd: self.initrd.as_deref(),
            kernel_sha256: self.kernel_sha256,
            initrd_sha256: self.initrd_sha256,
            command_line: &self.command_line,
            acpi_tables: Some(&self.acpi_tables),
            memory_size: self.memory_size,
            vcpu_count: self.vcpu_count,
            c_bit: hushfire_sev::c_bit(self.settings.simulate),
        })?;
        match self.device {
            Some(key) if plan.is_monitor() => Err(Error::DeviceForMonitor(key)),
            _ => Ok(plan),
        }
    }
}

/// A launched VM, at the verifier's first instruction.
pub(crate) enum Launched {
    Monitor(Vec<Vcpu>),
    Kernel(Board, Vec<Vcpu>),
}

pub(crate) fn launch(
    kvm: &Kvm,
    config: &VmConfig,
    boot_timer: Option<BootTimer>,
) -> Result<Launched, Error> {
    let inputs = LaunchInputs::read(config)?;
    let plan = inputs.plan()?;
    let launch = Launch::begin(kvm, &plan, &inputs.settings)?;
    let new_board = || Board::new(launch.fd(), launch.shared_memory(), boot_timer);
    let board = (!plan.is_monitor()).then(new_board).transpose()?;
    let (vm, vcpus) = launch.finish()?;
    metrics::add_confidential_vm(vm);
    let launched = match board {
        None => Launched::Monitor(vcpus),
        Some(mut board) => {
            board.is_confidential = true;
            Launched::Kernel(board, vcpus)
        }
    };
    if inputs.settings.simulate {
        log::warn!("SEV-SNP is simulated: nothing in this microVM is protected from the host");
    }
    Ok(launched)
}

impl crate::vcpu::Run for Vcpu {
    type Error = RunError;

    fn resumed(&mut self) {
        // Tells the guest's watchdogs why time has jumped. It fails if there is no kvmclock.
        let _ = self.fd().kvmclock_ctrl();
    }

    fn step(&mut self, hardware: &Hardware) -> Result<(), RunError> {
        self.run_with_devices(&mut |access| drop(hardware.serve(access))).map(drop)
    }
}
