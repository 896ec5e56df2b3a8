//! The memory that an idle session takes.

use anyhow::{Result, ensure};
use hushfire_client::{Session, Vm};

use crate::report::{Row, Unit};
use crate::sample::Summary;
use crate::sizes::resident;
use crate::workload::Workload;

const SESSIONS: usize = 10_000;
const REMEMBER: &str = "seen = []\ndef handler(event):\n seen.append(event)\n return seen[0]";

pub fn density() -> Result<Row> {
    let (mut vm, caller) =
        Workload::of_sources(&[("remember", REMEMBER)], Vec::new())?.deploy(1024)?;
    caller.call(&mut vm, "remember", "0")?;
    // The monitor zeroes all RAM that it takes, and nothing here reclaims any, so this counts its peak.
    let before = resident(vm.pid())?;
    let mut sessions = Vec::new();
    for number in 0..SESSIONS {
        let mut session = caller.open_session(&mut vm, "remember")?;
        expect(&mut session, &mut vm, &number.to_string(), number)?;
        sessions.push(session);
    }
    for (number, session) in sessions.iter_mut().enumerate() {
        expect(session, &mut vm, "null", number)?;
    }
    let ours = Summary::exactly((resident(vm.pid())? - before) / SESSIONS);
    let peer = Some(Summary::exactly(60_000));
    Ok(Row { case: None, unit: Unit::Bytes, ours, peer, peer_name: "HACHER, as published" })
}

fn expect(session: &mut Session, vm: &mut Vm, input: &str, first_input: usize) -> Result<()> {
    let reply = session.call(vm, input)?;
    let output = String::from_utf8_lossy(reply.output());
    ensure!(output == first_input.to_string(), "session {first_input} answered `{output}`");
    Ok(())
}
