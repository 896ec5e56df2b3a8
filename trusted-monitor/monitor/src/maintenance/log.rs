//! Gives a batch of each deployment's [log](hushfire_protocol::trust::log). The argument is a
//! challenge, which the batches repeat. A tenant gets only its own.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::trust::SignedDeployment;
use hushfire_protocol::trust::log::{MAX_CHALLENGE_SIZE, Standing};

use crate::Machine;
use crate::journal::Journal;
use crate::memory::OutOfMemory;
use crate::refusal::Refusal;
use crate::requests::Vcpu;

/// Once a reply has this many bytes, the other journals wait for the next.
const ENOUGH: usize = 128 << 20;

pub fn run(vcpu: &mut Vcpu<impl Machine>, challenge: &[u8]) -> Result<Vec<u8>, Refusal> {
    if challenge.len() > MAX_CHALLENGE_SIZE {
        return Err(Refusal::Argument("a challenge of at most 256 bytes"));
    }
    let (monitor, machine) = (vcpu.monitor, &mut vcpu.machine);
    let is_asked = |it: &SignedDeployment| {
        vcpu.tenant.as_ref().is_none_or(|tenant| tenant.key == it.policy().provider_key)
    };
    // Even a deployment that has had no call has a status.
    let mut held = monitor.gate.deployments();
    held.retain(|it| is_asked(&it.signed));
    let current: Vec<_> = held.iter().filter_map(|it| monitor.journals.of(&it.signed)).collect();
    let is_due = |journal: &&Arc<Journal>| {
        !challenge.is_empty()
            || journal.has_news()
            || current.iter().any(|it| Arc::ptr_eq(it, journal))
    };

    let (mut batches, mut failure) = (Vec::new(), None);
    for journal in
        monitor.journals.all().iter().filter(|it| is_asked(&it.deployment)).filter(is_due)
    {
        if batches.len() > ENOUGH {
            break;
        }
        let collected = journal.collect(|standing, entries| {
            let sessions = monitor.gate.session_count(journal.deployment.hash()) as u64;
            let whose = (super::claim(monitor, machine), &journal.deployment);
            let status = (Standing { sessions, ..standing }, challenge);
            let parts = monitor.gate.seal_log(whose, status, entries, machine)?;
            batches.try_reserve(parts.iter().map(Vec::len).sum()).or(Err(OutOfMemory))?;
            parts.iter().for_each(|part| batches.extend(part));
            Ok(())
        });
        failure = failure.or(collected.err());
    }
    // One provider's bad key must not cost the others their batches.
    failure.filter(|_| batches.is_empty()).map_or(Ok(batches), Err)
}
