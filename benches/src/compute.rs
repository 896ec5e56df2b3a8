//! Functions that compute for a while, in a session and natively.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::peer::Peer;
use crate::report::Row;
use crate::sample::{Schedule, Summary, timed};
use crate::workload::{FUNCTION, Workload};

/// The geometric mean, then each of the functions that `names` lists.
pub fn compare(
    names: &[&str],
    workload: &Workload,
    mut peer: Peer,
    peer_name: &'static str,
) -> Result<Vec<Row>> {
    let (mut vm, caller) = workload.deploy(1024)?;
    let mut session = caller.open_session(&mut vm, FUNCTION)?;

    let mut rows = Vec::new();
    for &name in names {
        // Ours takes a new seed, and the peer has to get the same result from it.
        let (seed, result) = (Cell::new(0), Cell::new(Vec::new()));
        let event = || json!({ "name": name, "seed": seed.get() }).to_string();
        let ours = || {
            seed.update(|seed| seed + 1);
            let (reply, time) = timed(|| Ok(session.call(&mut vm, event().as_bytes())?))?;
            result.set(reply.output().into());
            Ok(time)
        };
        let theirs = || {
            let ([time], expected): ([Duration; 1], _) = peer.call(&event())?;
            let found = String::from_utf8(result.take())?;
            ensure!(found == expected, "{name} gave {found}, and natively {expected}");
            Ok(time)
        };
        let summaries = Schedule { turns: 30, samples: 1 }.run(ours, Some(theirs))?;
        rows.push(Row { case: Some(name.into()), ..Row::timing(summaries, peer_name) });
    }
    let ours = Summary::geometric_mean(rows.iter().map(|row| row.ours));
    let theirs = Summary::geometric_mean(rows.iter().filter_map(|row| row.peer));
    rows.insert(0, Row::timing((ours, Some(theirs)), peer_name));
    Ok(rows)
}
