//! Small guests, written in assembly and launched in the verifier's place.

use hushfire_protocol::layout::{INCOMING, SIMULATED_C_BIT};
use hushfire_sev::{ConfidentialVm, LaunchDigest, LaunchPlan, LaunchSpec, Settings, Vcpu};
use kvm_ioctls::Kvm;
use zerocopy::{FromBytes, IntoBytes};

use crate::kernel::{self, MIB};

/// The guest-physical address of the RAM that a guest sees at `PRIVATE` and at `SHARED`.
pub const RAM: u64 = 4 * MIB;

/// Assembles a guest, which halts at its end. Besides itself, it can reach large pages at:
///
/// | Symbol | Maps |
/// |---|---|
/// | `PRIVATE`, `SHARED` | [`RAM`], with and without the C-bit |
/// | `WINDOW`, `PRIVATE_WINDOW` | the shared window, without and with the C-bit |
/// | `NOTHING` | an address that is not memory |
macro_rules! guest {
    ($($code:expr),* $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: Only the two `lea`s run. The rest goes into a section of read-only data, from
        // `start` to `end`, where it stays for as long as the process.
        unsafe {
            std::arch::asm!(
                ".pushsection .rodata.guests", "77770:", include_str!("prelude.s"),
                $($code,)*
                "hlt", "77771:", include_str!("postlude.s"), ".popsection",
                "lea {start}, [rip + 77770b]", "lea {end}, [rip + 77771b]",
                start = out(reg) start, end = out(reg) end,
            );
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}
pub(crate) use guest;

/// Launches a guest, or returns from the test if this machine has no KVM.
macro_rules! launch {
    ($code:expr) => {
        $crate::guest::launch!($code, |_, _| ())
    };
    ($code:expr, $adjust:expr) => {
        match kvm_ioctls::Kvm::new() {
            Ok(kvm) => $crate::guest::Guest::launch(&kvm, $code, $adjust),
            Err(error) => return $crate::skip(format_args!("cannot open /dev/kvm: {error}")),
        }
    };
}
pub(crate) use launch;

pub struct Guest {
    pub vm: ConfidentialVm,
    pub vcpu: Vcpu,
    pub digest: LaunchDigest,
}

impl Guest {
    pub fn launch<'a>(
        kvm: &Kvm,
        code: &'a [u8],
        adjust: impl FnOnce(&mut LaunchSpec<'a>, &mut Settings),
    ) -> Self {
        let mut spec = LaunchSpec::new(code, kernel::monitor().leak(), 64 * MIB, SIMULATED_C_BIT);
        let mut settings = Settings { simulate: true, ..Settings::default() };
        adjust(&mut spec, &mut settings);
        let plan = LaunchPlan::new(&spec).unwrap();
        let (vm, mut vcpus) = ConfidentialVm::launch(kvm, &plan, &settings).unwrap();
        Self { vm, vcpu: vcpus.pop().unwrap(), digest: plan.digest() }
    }

    /// What the guest has left at `OUTPUT`.
    pub fn output<T: FromBytes + IntoBytes>(&self) -> T {
        let mut value = T::new_zeroed();
        self.vm.window().read(INCOMING, value.as_mut_bytes()).unwrap();
        value
    }
}
