//! The hardware back end, down to the bytes of its ioctls. No real KVM takes part.

mod exits;
mod fake_kvm;
#[path = "../sev/kernel.rs"]
mod kernel;
mod launch;

use hushfire_protocol::layout::GIB;
use hushfire_sev::{ConfidentialVm, LaunchError, LaunchPlan, LaunchSpec, Settings, Vcpu};

use crate::fake_kvm::{C_BIT, Call, KERNEL};

/// Two vCPUs, with the one for maintenance, and RAM on both sides of the hole.
fn plan() -> LaunchPlan<'static> {
    let spec = LaunchSpec::new(b"verifier", kernel::monitor().leak(), 5 * GIB, C_BIT);
    LaunchPlan::new(&spec).unwrap()
}

fn launch() -> Result<(ConfidentialVm, Vec<Vcpu>), LaunchError> {
    let host_data = std::array::from_fn(|index| index as u8 + 1);
    let settings = Settings { policy: 0x3001f, host_data, ..Settings::default() };
    ConfidentialVm::launch(&fake_kvm::open(), &plan(), &settings)
}

/// Takes the calls since last time, without those that only ask KVM something.
fn calls() -> Vec<Call> {
    let mut calls = KERNEL.with_borrow_mut(|kernel| std::mem::take(&mut kernel.calls));
    calls.retain(|call| !call.name.starts_with("KVM_GET") && call.name != "KVM_CHECK_EXTENSION");
    calls
}
