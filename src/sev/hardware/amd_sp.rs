//! The launch commands that KVM passes on to the AMD-SP.

use std::fs::File;
use std::os::fd::AsRawFd;

use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::{PAGE_SIZE, ghcb};
use kvm_bindings::{
    kvm_sev_cmd, kvm_sev_init, kvm_sev_snp_launch_finish, kvm_sev_snp_launch_start,
    kvm_sev_snp_launch_update,
};
use kvm_ioctls::VmFd;
use zerocopy::{FromBytes, IntoBytes};

use crate::error::failed;
use crate::{LaunchError, LaunchPage, PAGE, PageKind, PolicyError};

/// The firmware's status for a CPUID page that claims more than the processor has.
const INVALID_PARAMETER: u32 = 22;
/// Its status for a policy that the platform does not meet.
const POLICY_FAILURE: u32 = 7;
/// The driver's, when a command never reached the firmware.
const NOT_CALLED: u32 = u32::MAX;

/// What a launch page is copied from. Newer kernels pin it, and so refuse one that is not aligned.
#[repr(C, align(4096))]
struct Source([u8; PAGE_SIZE]);

/// The parameters of a `KVM_MEMORY_ENCRYPT_OP`, tied to the command that reads them.
trait Command {
    const ID: u32;
    const NAME: &str;
}

impl Command for kvm_sev_init {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_INIT2;
    const NAME: &str = "KVM_SEV_INIT2";
}

impl Command for kvm_sev_snp_launch_start {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_START;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_START";
}

impl Command for kvm_sev_snp_launch_update {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_UPDATE;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_UPDATE";
}

impl Command for kvm_sev_snp_launch_finish {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_FINISH;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_FINISH";
}

pub struct AmdSp<'a> {
    pub vm: &'a VmFd,
    pub device: &'a File,
}

impl AmdSp<'_> {
    /// Makes the VM an SNP guest. It must come before any vCPU.
    pub fn init(&self) -> Result<(), LaunchError> {
        match self.issue(&mut kvm_sev_init { ghcb_version: ghcb::VERSION, ..Default::default() }) {
            Err(Refusal { errno: libc::EBUSY, status: 0, .. }) => Err(LaunchError::NoAsid),
            result => Ok(result?),
        }
    }

    pub fn launch_start(&self, policy: u64) -> Result<(), LaunchError> {
        match self.issue(&mut kvm_sev_snp_launch_start { policy, ..Default::default() }) {
            Err(Refusal { errno: libc::EINVAL, status: 0, .. }) => {
                Err(PolicyError::UnknownToKvm(policy).into())
            }
            Err(Refusal { status: POLICY_FAILURE, .. }) => Err(PolicyError::NotMet(policy).into()),
            result => Ok(result?),
        }
    }

    /// Encrypts, validates and measures a page.
    pub fn add_page(&self, page: &LaunchPage) -> Result<(), LaunchError> {
        Ok(self.update(page.address, page.kind, &mut Source(*page.contents))?)
    }

    /// If the firmware corrects the page, KVM copies that back to `source`.
    fn update(&self, address: u64, kind: PageKind, source: &mut Source) -> Result<(), Refusal> {
        let mut update = kvm_sev_snp_launch_update {
            gfn_start: address / PAGE,
            uaddr: source.0.as_mut_ptr() as u64,
            len: PAGE,
            type_: kind as u8,
            ..Default::default()
        };
        // KVM advances the parameters past what it has done, which may be nothing.
        while update.len != 0 {
            self.issue(&mut update)?;
        }
        Ok(())
    }

    /// Adds the CPUID page. If the firmware refuses it, offers the firmware's own version once.
    pub fn add_cpuid_page(&self, address: u64, wanted: &CpuidPage) -> Result<(), LaunchError> {
        let mut source = Source([0; PAGE_SIZE]);
        wanted.write_to_prefix(&mut source.0).expect("the leaves fit in a page");
        match self.update(address, PageKind::Cpuid, &mut source) {
            Err(Refusal { status: INVALID_PARAMETER, .. })
                if !source.0.starts_with(wanted.as_bytes()) => {}
            result => return Ok(result?),
        }

        let (allowed, _) =
            CpuidPage::read_from_prefix(&source.0).expect("the leaves fit in a page");
        for (wanted, allowed) in wanted.leaves.iter().zip(&allowed.leaves).filter(|(a, b)| a != b) {
            let (leaf, subleaf, from, to) =
                (wanted.leaf, wanted.subleaf, wanted.output, allowed.output);
            log::info!("The AMD-SP changed CPUID {leaf:#x}.{subleaf} from {from:x?} to {to:x?}");
        }
        Ok(self.update(address, PageKind::Cpuid, &mut source)?)
    }

    /// Measures and encrypts the state of every vCPU, and ends the launch.
    pub fn launch_finish(&self, host_data: [u8; 32]) -> Result<(), LaunchError> {
        Ok(self.issue(&mut kvm_sev_snp_launch_finish { host_data, ..Default::default() })?)
    }

    fn issue<C: Command>(&self, parameters: &mut C) -> Result<(), Refusal> {
        let (data, sev_fd) = (&raw mut *parameters as u64, self.device.as_raw_fd() as u32);
        loop {
            let mut command = kvm_sev_cmd { id: C::ID, data, sev_fd, ..Default::default() };
            match self.vm.encrypt_op_sev(&mut command).map_err(|error| error.errno()) {
                Ok(()) => return Ok(()),
                Err(libc::EAGAIN) => {}
                Err(errno) => return Err(Refusal { name: C::NAME, errno, status: command.error }),
            }
        }
    }
}

/// A command that failed, with KVM's error number and the firmware's status.
struct Refusal {
    name: &'static str,
    errno: i32,
    status: u32,
}

impl From<Refusal> for LaunchError {
    fn from(Refusal { name, errno, status }: Refusal) -> Self {
        let failure = failed(name)(kvm_ioctls::Error::new(errno));
        match status {
            0 | NOT_CALLED => failure.into(),
            status => Self::Firmware { failure, status },
        }
    }
}
