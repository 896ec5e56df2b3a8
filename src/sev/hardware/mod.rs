//! SEV-SNP on hardware (Linux, Documentation/virt/kvm/x86/amd-memory-encryption.rst).

mod amd_sp;
mod exits;
mod probe;

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use kvm_bindings::{
    KVM_CAP_EXIT_HYPERCALL, KVM_MEM_GUEST_MEMFD, KVM_MEMORY_ATTRIBUTE_PRIVATE,
    KVM_MP_STATE_RUNNABLE, KVM_X86_SNP_VM, kvm_create_guest_memfd, kvm_enable_cap,
    kvm_memory_attributes, kvm_userspace_memory_region2,
};
use kvm_ioctls::{Kvm, VcpuFd};
use libc::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE};

use self::amd_sp::AmdSp;
use self::probe::SnpHost;
pub use self::probe::{DEFAULT_C_BIT, Unavailable, c_bit, probe};
use crate::error::{KvmError, check, failed};
use crate::vm::{Common, set_run_state};
use crate::{LaunchError, LaunchPlan, PageKind, Settings};

/// The hypercall as which KVM forwards a page state change.
const KVM_HC_MAP_GPA_RANGE: u64 = 12;

pub(crate) struct Hardware {
    common: Arc<Common>,
    /// KVM goes on using the descriptor of `/dev/sev` for the guest's requests.
    host: SnpHost,
    /// Closing the guest_memfd would take the guest's private memory away.
    private: OwnedFd,
}

impl Hardware {
    pub fn begin(
        kvm: &Kvm,
        plan: &LaunchPlan,
        settings: &Settings,
    ) -> Result<(Arc<Common>, Self), LaunchError> {
        let host = SnpHost::open(kvm)?;
        let common = Common::new(kvm, KVM_X86_SNP_VM, host.c_bit, plan)?;
        let amd_sp = AmdSp { vm: &common.fd, device: &host.device };
        amd_sp.init()?;

        let args = [1 << KVM_HC_MAP_GPA_RANGE, 0, 0, 0];
        let cap = kvm_enable_cap { cap: KVM_CAP_EXIT_HYPERCALL, args, ..Default::default() };
        common.fd.enable_cap(&cap).map_err(failed("enabling KVM_CAP_EXIT_HYPERCALL"))?;
        let private = map_memory(&common)?;

        log::info!("Pre-encryption start");
        amd_sp.launch_start(settings.policy)?;
        for page in plan.pages() {
            match page.kind {
                PageKind::Cpuid => amd_sp.add_cpuid_page(page.address, &common.cpuid)?,
                _ => amd_sp.add_page(page)?,
            }
        }
        Ok((common.clone(), Self { common, host, private }))
    }

    /// Frees the private backing of pages of RAM. KVM assigns new pages at their next use.
    pub fn discard(&self, pages: &Range<u64>) -> Result<(), KvmError> {
        let below = |ram: &Range<u64>| ram.end.min(pages.start).saturating_sub(ram.start);
        let offset = self.common.ram.iter().map(below).sum::<u64>() as i64;
        let (mode, len) = (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, pages.end - pages.start);
        // SAFETY: The call takes no pointer, and the host never maps a guest_memfd.
        check("fallocate", unsafe {
            libc::fallocate(self.private.as_raw_fd(), mode, offset, len as i64)
        })
    }

    /// Has the vCPUs measured.
    pub fn finish(&self, vcpus: &[VcpuFd], settings: &Settings) -> Result<(), LaunchError> {
        // Beside an interrupt controller they would wait for an INIT, which Linux never sends, and
        // KVM would ignore its AP creation requests. So they run, and halt in the verifier.
        for vcpu in &vcpus[1..] {
            set_run_state(vcpu, KVM_MP_STATE_RUNNABLE)?;
        }
        AmdSp { vm: &self.common.fd, device: &self.host.device }.launch_finish(settings.host_data)
    }
}

/// Gives RAM both backings and makes it private. The window gets shared backing only.
fn map_memory(common: &Common) -> Result<OwnedFd, KvmError> {
    let size = common.ram.iter().map(|ram| ram.end - ram.start).sum();
    let request = kvm_create_guest_memfd { size, ..Default::default() };
    let private =
        common.fd.create_guest_memfd(request).map_err(failed("KVM_CREATE_GUEST_MEMFD"))?;
    // SAFETY: KVM has just opened this descriptor for us, so nothing else owns it.
    let private = unsafe { OwnedFd::from_raw_fd(private) };

    let add_slot = |slot, range: &Range<u64>, private_offset: Option<u64>| {
        let mut region = kvm_userspace_memory_region2 {
            slot,
            guest_phys_addr: range.start,
            memory_size: range.end - range.start,
            userspace_addr: common.window.host_address(range.start),
            ..Default::default()
        };
        if let Some(offset) = private_offset {
            region.flags = KVM_MEM_GUEST_MEMFD;
            region.guest_memfd = private.as_raw_fd() as u32;
            region.guest_memfd_offset = offset;
        }
        // SAFETY: The range is one region of the shared backing, which is only accessed as volatile
        // memory, and which every vCPU keeps mapped for as long as it can run.
        unsafe { common.fd.set_user_memory_region2(region) }
            .map_err(failed("KVM_SET_USER_MEMORY_REGION2"))
    };
    add_slot(0, &common.window.range(), None)?;
    let mut offset = 0;
    for (slot, ram) in (1..).zip(&common.ram) {
        add_slot(slot, ram, Some(offset))?;
        // Otherwise the guest's first access to each page would be an exit.
        set_private(common, ram, true)?;
        offset += ram.end - ram.start;
    }
    Ok(private)
}

fn set_private(common: &Common, range: &Range<u64>, private: bool) -> Result<(), KvmError> {
    let attributes = kvm_memory_attributes {
        address: range.start,
        size: range.end - range.start,
        attributes: if private { KVM_MEMORY_ATTRIBUTE_PRIVATE.into() } else { 0 },
        flags: 0,
    };
    common.fd.set_memory_attributes(attributes).map_err(failed("KVM_SET_MEMORY_ATTRIBUTES"))
}
