//! How much of the free memory stays with the VMM after a reclaim.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::fleet::{Fleet, result};
use crate::report::{Row, Unit};
use crate::sample::Summary;
use crate::sizes::resident;
use crate::workload::FUNCTION;

const SESSIONS: usize = 200;
const KEEP: &str =
    "kept = []\ndef handler(kib):\n kept.append(b'x' * (kib << 10))\n return len(kept)";

/// What is free is what a VM has beyond one in which only the sessions that remain were ever open.
pub fn reclaim() -> Result<Row> {
    let fleet = Fleet::of_source(KEEP)?;
    let ([before, after], [_, in_use]) = (resident_sizes(&fleet, 2)?, resident_sizes(&fleet, 1)?);
    let [ours, peer] = [after, before].map(|size| Summary::exactly(size.saturating_sub(in_use)));
    Ok(Row {
        case: None,
        unit: Unit::Bytes,
        ours,
        peer: Some(peer),
        peer_name: "the free memory before",
    })
}

/// Before and after a reclaim. Sessions grow in turns, so that their pages are mixed, and then only
/// one in every `step` remains.
fn resident_sizes(fleet: &Fleet, step: usize) -> Result<[usize; 2]> {
    let (mut vmm, caller) = fleet.deploy("vmm", (4096, 1))?;
    let open = |_| caller.open_session(&mut vmm.api, FUNCTION);
    let mut sessions = (0..SESSIONS * step).map(open).collect::<Result<Vec<_>, _>>()?;
    for (count, kib) in (1..).zip(["2048", "200", "1024", "20"]) {
        for session in &mut sessions {
            ensure!(result(&session.call(&mut vmm.api, kib)?)? == count);
        }
    }
    let mut ending = sessions.into_iter().enumerate().filter(|(index, _)| index % step != 0);
    ending.try_for_each(|(_, session)| session.close(&mut vmm.api))?;
    let before = resident(vmm.child.id())?;
    vmm.ask("POST", "/monitor/maintenance/reclaim", &Value::Null)?;
    Ok([before, resident(vmm.child.id())?])
}
