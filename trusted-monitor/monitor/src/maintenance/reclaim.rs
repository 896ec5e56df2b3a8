//! Gives free memory back to the host. The argument is empty, or the most mebibytes in decimal.

use alloc::format;
use alloc::vec::Vec;

use hushfire_protocol::maintenance::{RECLAIM, Turn};
use zerocopy::IntoBytes;

use crate::monitor::Monitor;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::{Machine, mailbox};

/// Calls cannot have what is on its way to the host, so it goes a little at a time.
const BATCH_SIZE: u64 = 16 << 20;

pub fn run(vcpu: &mut Vcpu<impl Machine>, argument: &[u8]) -> Result<Vec<u8>, Refusal> {
    let most = match argument.trim_ascii() {
        [] => Some(u32::MAX),
        digits => str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()),
    };
    let most = u64::from(most.ok_or(Refusal::Argument("empty, or a number of MiB"))?) << 20;
    drop_idle_trustlets(vcpu.monitor, &mut vcpu.machine);

    // Calls go on freeing memory meanwhile, and must not keep this from ending.
    let (most, mut reclaimed, mut has_more) = (most.min(vcpu.machine.memory_size()), 0, true);
    while has_more && reclaimed < most {
        let mut told = Ok(Vec::new());
        let (given, more) =
            vcpu.machine.give_back(BATCH_SIZE.min(most - reclaimed), |machine, runs| {
                told = mailbox::turn(machine, Turn::Discard, runs.as_bytes());
            });
        told?;
        (reclaimed, has_more) = (reclaimed + given, more);
    }
    Ok(format!(r#"{{"reclaimed_bytes":{reclaimed}}}"#).into())
}

fn drop_idle_trustlets(monitor: &Monitor, machine: &mut impl Machine) {
    for held in monitor.gate.deployments().iter().filter(|it| it.signed.policy().allows(RECLAIM)) {
        monitor.shed(held.signed.hash(), &monitor.awake);
        if let Some(tenant) = monitor.tenants.get(&held.signed.policy().provider_key) {
            let payer = machine.set_payer(tenant.account.into());
            monitor.shed(held.signed.hash(), &tenant.awake);
            machine.set_payer(payer);
        }
    }
}
