//! SEV-SNP on ordinary KVM. It protects nothing, but refuses whatever hardware would.
//!
//! The guest is the same build as on hardware. The simulator plays the RMP ([`memory`]), the SNP
//! instructions ([`patch`], [`rmp`]), KVM's side of the GHCB ([`ghcb`], [`page_state`],
//! [`processors`]) and the AMD-SP ([`amd_sp`]). [`cpu`] sends each exit to one of them.

mod amd_sp;
mod backing;
mod cpu;
mod derived_key;
mod ghcb;
#[cfg(feature = "hostile")]
pub mod hostile;
mod memory;
mod msrs;
mod page_state;
mod paging;
mod patch;
mod processors;
mod rmp;
mod rule;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use hushfire_protocol::layout::{LARGE_PAGE, SIMULATED_C_BIT, VERIFIER};
use kvm_bindings::KVM_X86_DEFAULT_VM;
use kvm_ioctls::Kvm;
use zerocopy::IntoBytes;

use self::amd_sp::AmdSp;
pub(crate) use self::cpu::SimulatedCpu;
use self::memory::Memory;
use self::processors::Processors;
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
    processors: Processors,
    /// The verifier's jump to the kernel, until it is taken.
    hand_over: Option<u64>,
    /// The kernel's code, until it is patched: that has to wait until the verifier has hashed it.
    unpatched: Vec<Range<u64>>,
    /// The size of the Linux that this code will unpack, until that is patched too.
    unpacked_size: Option<u64>,
    initrd: Range<u64>,
    junk: bool,
    #[cfg(feature = "hostile")]
    last_change: Option<hostile::Step>,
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
        // First: right after a change to the memory slots, KVM would wait out a slow grace period.
        if plan.is_monitor() {
            msrs::intercept_all(&common.fd)?;
        } else {
            msrs::intercept_snp(&common.fd, plan.unpacked_size().is_some())?;
        }
        let mut memory = Memory::new(common.clone())?;
        if !plan.is_monitor() {
            memory.watch_shared_alias()?;
        }

        log::info!("Pre-encryption start");
        let amd_sp = AmdSp::new(plan.digest(), settings)?;
        let mut end = VERIFIER;
        for page in plan.pages() {
            end = page.address + PAGE;
            memory.open(page.address..end)?;
            let private = memory.private(page.address..end).expect("just validated");
            match page.kind {
                PageKind::Normal => private.copy_from(&*page.contents),
                PageKind::Secrets => private.copy_from(&amd_sp.secrets_page()),
                PageKind::Cpuid => {
                    let mut cpuid = common.cpuid.clone();
                    let hidden =
                        cpuid.leaves.iter_mut().filter(|it| Some(it.leaf) == settings.hidden_leaf);
                    hidden.for_each(|leaf| leaf.output = [0; 4]);
                    private.copy_from(cpuid.as_bytes());
                }
            }
        }
        patch::instructions(&memory, VERIFIER..end);

        let machine = Machine {
            common: common.clone(),
            hand_over: patch::hand_over(&memory, VERIFIER..end),
            memory,
            amd_sp,
            processors: Processors::new(plan.vcpus().len()),
            unpatched: plan.kernel_code().to_vec(),
            unpacked_size: plan.unpacked_size(),
            initrd: plan.initrd(),
            junk: settings.junk,
            #[cfg(feature = "hostile")]
            last_change: None,
        };
        Ok((common, Self(Arc::new(Mutex::new(machine)))))
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().expect("no other vCPU has panicked")
    }
}

impl Machine {
    fn patch_kernel(&mut self) {
        for code in self.unpatched.drain(..) {
            patch::instructions(&self.memory, code);
        }
    }

    /// Linux runs identity-mapped at first, and starts within its first large page.
    fn patch_unpacked_kernel(&mut self, rip: u64) {
        let start = rip / LARGE_PAGE * LARGE_PAGE;
        let end = start.saturating_add(self.unpacked_size.take().unwrap_or(0));
        // The size is only a bound, and the initrd may follow closely.
        let end = if start < self.initrd.start { end.min(self.initrd.start) } else { end };
        patch::instructions(&self.memory, start..end.min(memory::C_BIT));
    }
}
