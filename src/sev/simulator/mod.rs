//! SEV-SNP on ordinary KVM. It protects nothing, but refuses whatever hardware would.
//!
//! The guest is the same build as on hardware. The simulator plays the RMP ([`memory`]), the SNP
//! instructions ([`patch`], [`pvalidate`]), KVM's side of the GHCB ([`ghcb`]) and the AMD-SP
//! ([`amd_sp`]). [`cpu`] sends each exit to one of them.

mod amd_sp;
mod cpu;
mod ghcb;
mod memory;
mod msrs;
mod paging;
mod patch;
mod pvalidate;
mod rule;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use hushfire_protocol::layout::{SIMULATED_C_BIT, VERIFIER};
use kvm_bindings::KVM_X86_DEFAULT_VM;
use kvm_ioctls::Kvm;
use zerocopy::IntoBytes;

use self::amd_sp::AmdSp;
pub(crate) use self::cpu::SimulatedCpu;
use self::memory::Memory;
use self::patch::Sites;
pub use self::rule::Rule;
use crate::vm::Common;
use crate::{LaunchError, LaunchPlan, PAGE, PageKind, Settings, cpuid};

/// A handle on the simulated machine, which all vCPUs share.
#[derive(Clone)]
pub(crate) struct Simulator(Arc<Mutex<Machine>>);

struct Machine {
    common: Arc<Common>,
    memory: Memory,
    amd_sp: AmdSp,
    sites: Sites,
    /// The kernel's code, until it is patched: that has to wait until the verifier has hashed it.
    unpatched: Vec<Range<u64>>,
    junk: bool,
}

impl Simulator {
    pub fn begin(
        kvm: &Kvm,
        plan: &LaunchPlan,
        settings: &Settings,
    ) -> Result<(Arc<Common>, Self), LaunchError> {
        let common = Common::new(kvm, KVM_X86_DEFAULT_VM, SIMULATED_C_BIT, plan)?;
        let address_bits = cpuid::physical_address_bits(&common.cpuid);
        if address_bits <= SIMULATED_C_BIT {
            return Err(LaunchError::TooFewAddressBits(address_bits));
        }
        msrs::intercept(&common.fd)?;
        let mut memory = Memory::new(common.clone())?;

        let amd_sp = AmdSp::new(plan.digest(), settings)?;
        let mut end = VERIFIER;
        for page in plan.pages() {
            end = page.address + PAGE;
            memory.open(page.address..end)?;
            let private = memory.private(page.address..end).expect("just validated");
            match page.kind {
                PageKind::Normal => private.copy_from(&*page.contents),
                PageKind::Secrets => private.copy_from(&amd_sp.secrets_page()),
                PageKind::Cpuid => private.copy_from(common.cpuid.as_bytes()),
            }
        }
        let mut sites = Sites::default();
        sites.patch(&memory, VERIFIER..end);

        let (unpatched, junk) = (plan.kernel_code().to_vec(), settings.junk);
        let machine = Machine { common: common.clone(), memory, amd_sp, sites, unpatched, junk };
        Ok((common, Self(Arc::new(Mutex::new(machine)))))
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().expect("no other vCPU has panicked")
    }
}

impl Machine {
    fn patch_kernel(&mut self) {
        for code in self.unpatched.drain(..) {
            self.sites.patch(&self.memory, code);
        }
    }
}
