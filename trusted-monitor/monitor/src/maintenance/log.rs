//! Gives a batch of each deployment's [log](hushfire_protocol::trust::log). The argument is a
//! challenge, which the batches repeat.

use alloc::vec::Vec;

use hushfire_protocol::trust::Held;
use hushfire_protocol::trust::log::{MAX_CHALLENGE_SIZE, Standing};

use crate::Machine;
use crate::journal::Journal;
use crate::memory::OutOfMemory;
use crate::refusal::Refusal;
use crate::service::Vcpu;

/// Once a reply has this many bytes, the other journals wait for the next.
const ENOUGH: usize = 128 << 20;

pub fn run(vcpu: &mut Vcpu<impl Machine>, challenge: &[u8]) -> Result<Vec<u8>, Refusal> {
    if challenge.len() > MAX_CHALLENGE_SIZE {
        return Err(Refusal::Argument("a challenge of at most 256 bytes"));
    }
    let (monitor, machine) = (vcpu.monitor, &mut vcpu.machine);
    let held = monitor.gate.deployments();
    // Even a deployment that has had no call has a status.
    held.iter().for_each(|held| drop(monitor.journals.of(&held.signed)));
    let is_due = |journal: &Journal| {
        let is_its = |held: &Held| held.signed.hash() == journal.deployment.hash();
        journal.has_news() || held.iter().any(|held| is_its(held))
    };

    let mut batches = Vec::new();
    for journal in monitor.journals.all().iter().filter(|it| is_due(it)) {
        if batches.len() > ENOUGH {
            break;
        }
        let (deployment, (standing, entries)) = (&journal.deployment, journal.collect()?);
        let sessions = monitor.gate.session_count(deployment.hash()) as u64;
        let whose = (super::claim(monitor, machine), deployment);
        let status = (Standing { sessions, ..standing }, challenge);
        for part in monitor.gate.seal_log(whose, status, &entries, machine)? {
            batches.try_reserve(part.len()).or(Err(OutOfMemory))?;
            batches.extend(part);
        }
    }
    Ok(batches)
}
