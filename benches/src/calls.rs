//! Calls into a monitor that already holds the function, against the fork server.

use std::time::Duration;

use anyhow::Result;

use crate::cpu_clock::CpuClock;
use crate::fork_server::ForkServer;
use crate::report::Row;
use crate::sample::Schedule;
use crate::workload::{FUNCTION, Workload, timed_call};

const MEMORY_MIB: u32 = 1024;
const TO_RESULT: &str = "fork server, fork to result";

/// The handshake and the first call of a session.
pub fn lukewarm() -> Result<Row> {
    let (mut vm, caller) = Workload::prepare()?.deploy(MEMORY_MIB)?;
    let mut server = ForkServer::start()?;
    let first_call =
        || timed_call(|input| Ok(caller.open_session(&mut vm, FUNCTION)?.call(&mut vm, input)?));
    let summaries = Schedule { turns: 20, samples: 10 }
        .run(first_call, Some(|| Ok(server.call()?.to_result)))?;
    Ok(Row::timing(summaries, TO_RESULT))
}

/// A call in an open session.
pub fn warm() -> Result<Row> {
    let (mut vm, caller) = Workload::prepare()?.deploy(MEMORY_MIB)?;
    let mut server = ForkServer::start()?;
    let mut session = caller.open_session(&mut vm, FUNCTION)?;
    let summaries = Schedule { turns: 20, samples: 100 }.run(
        || timed_call(|input| Ok(session.call(&mut vm, input)?)),
        Some(|| Ok(server.call()?.to_result)),
    )?;
    Ok(Row::timing(summaries, TO_RESULT))
}

/// The CPU time that a sessionless call costs client and VMM, as the mean of a burst of calls.
pub fn clean_call() -> Result<Row> {
    const BURST: u32 = 50;
    let (mut vm, caller) = Workload::prepare()?.deploy(MEMORY_MIB)?;
    let mut server = ForkServer::start()?;
    let (client, vmm) = (CpuClock::of(std::process::id())?, CpuClock::of(vm.pid())?);

    // The VMM's clock runs on between bursts, so the reset after a burst's last call counts too.
    let mut vmm_counted = vmm.now()?;
    let ours = || {
        let client_before = client.now()?;
        for _ in 0..BURST {
            timed_call(|input| Ok(caller.call(&mut vm, FUNCTION, input)?))?;
        }
        let vmm_time = vmm.now()? - vmm_counted;
        vmm_counted += vmm_time;
        Ok((client.now()? - client_before + vmm_time) / BURST)
    };
    let peer = || {
        let times = (0..BURST).map(|_| Ok(server.call()?.to_reaped));
        Ok(times.sum::<Result<Duration>>()? / BURST)
    };
    let summaries = Schedule { turns: 100, samples: 1 }.run(ours, Some(peer))?;
    Ok(Row::timing(summaries, "fork server, fork to reaped"))
}
