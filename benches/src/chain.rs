//! One hop of a chain, against two CPython processes that talk TLS.

use anyhow::{Result, ensure};
use hushfire_client::{Chain, Stage, Transport};

use crate::peer::Peer;
use crate::report::Row;
use crate::sample::{Schedule, timed};
use crate::workload::Workload;

const WRITE: &str = "def handler(_, context):\n context.create(len(DATA))[:] = DATA\n return True";
const READ: &str = "def handler(_, context):\n (data,) = context.objects\n \
                    return len(data) == len(DATA) and DATA.startswith(data)";

/// What a second stage adds to a call: the hand-over, a clean trustlet, and reading every byte.
pub fn hop(mebibytes: usize) -> Result<Row> {
    let size = mebibytes << 20;
    let [write, read] = [WRITE, READ].map(|source| format!("DATA = b'x' * {size}\n{source}"));
    let stage =
        |name: &str, input| Stage { name: name.into(), function: name.into(), inputs: vec![input] };
    let chain = Chain { name: "both".into(), stages: vec![stage("write", 0), stage("read", 1)] };
    let workload = Workload::of_sources(&[("write", &write), ("read", &read)], vec![chain])?;
    let (mut vm, caller) = workload.deploy(1024)?;
    let mut call = |name| {
        // The reset after the last call is over by the time that this is answered.
        vm.evidence()?;
        let (reply, time) = timed(|| Ok(caller.call(&mut vm, name, "0")?))?;
        ensure!(reply.output() == b"true", "{}", String::from_utf8_lossy(reply.output()));
        Ok(time)
    };
    let mut peer = Peer::script("tls_hop.py", &size.to_string())?;
    let summaries = Schedule { turns: 20, samples: 10 }.run(
        || Ok(call("both")?.saturating_sub(call("write")?)),
        Some(|| peer.call("").map(|([time], _)| time)),
    )?;
    let case = Some(format!("{mebibytes} MiB"));
    Ok(Row { case, ..Row::timing(summaries, "two CPython processes, loopback TLS") })
}
