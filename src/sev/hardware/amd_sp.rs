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
use crate::{LaunchError, PAGE, PageKind};

/// The firmware's status for a CPUID page that claims more than the processor has.
const INVALID_PARAMETER: u32 = 22;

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
        self.issue(&mut kvm_sev_init { ghcb_version: ghcb::VERSION, ..Default::default() })
    }

    pub fn launch_start(&self, policy: u64) -> Result<(), LaunchError> {
        self.issue(&mut kvm_sev_snp_launch_start { policy, ..Default::default() })
    }

    /// Encrypts, validates and measures a page. If the firmware corrects it, so does `contents`.
    pub fn add_page(
        &self,
        address: u64,
        kind: PageKind,
        contents: &mut [u8; PAGE_SIZE],
    ) -> Result<(), LaunchError> {
        let mut update = kvm_sev_snp_launch_update {
            gfn_start: address / PAGE,
            uaddr: contents.as_mut_ptr() as u64,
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
        let mut contents = [0; PAGE_SIZE];
        wanted.write_to_prefix(&mut contents).expect("the leaves fit in a page");
        match self.add_page(address, PageKind::Cpuid, &mut contents) {
            Err(LaunchError::Firmware { status: INVALID_PARAMETER, .. })
                if !contents.starts_with(wanted.as_bytes()) => {}
            result => return result,
        }

        let (allowed, _) =
            CpuidPage::read_from_prefix(&contents).expect("the leaves fit in a page");
        for (wanted, allowed) in wanted.leaves.iter().zip(&allowed.leaves).filter(|(a, b)| a != b) {
            let (leaf, subleaf, from, to) =
                (wanted.leaf, wanted.subleaf, wanted.output, allowed.output);
            log::info!("The AMD-SP changed CPUID {leaf:#x}.{subleaf} from {from:x?} to {to:x?}");
        }
        self.add_page(address, PageKind::Cpuid, &mut contents)
    }

    /// Measures and encrypts the state of every vCPU, and ends the launch.
    pub fn launch_finish(&self, host_data: [u8; 32]) -> Result<(), LaunchError> {
        self.issue(&mut kvm_sev_snp_launch_finish { host_data, ..Default::default() })
    }

    fn issue<C: Command>(&self, parameters: &mut C) -> Result<(), LaunchError> {
        let (data, sev_fd) = (&raw mut *parameters as u64, self.device.as_raw_fd() as u32);
        loop {
            let mut command = kvm_sev_cmd { id: C::ID, data, sev_fd, ..Default::default() };
            let failure = match self.vm.encrypt_op_sev(&mut command) {
                Ok(()) => return Ok(()),
                Err(error) if error.errno() == libc::EAGAIN => continue,
                Err(error) => failed(C::NAME)(error),
            };
            return Err(match command.error {
                0 => failure.into(),
                status => LaunchError::Firmware { failure, status },
            });
        }
    }
}
