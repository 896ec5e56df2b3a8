//! JavaScript in a trustlet, against a Node.js that is already running.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use hushfire_client::zygote::{self, DEFAULT_NODE, Runtime};

use crate::compute;
use crate::peer::Peer;
use crate::report::Row;
use crate::sample::{Schedule, timed};
use crate::workload::{Event, FUNCTION, Workload, timed_call};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/function.js");
const FUNCTIONS: [&str; 5] = ["sort", "json", "html", "deflate", "pagerank"];

fn prepare() -> Result<(Workload, Peer)> {
    let runtime = Runtime::Node(DEFAULT_NODE.into());
    let workload = Workload::of_file(FILE, zygote::for_runtime(&runtime, |_| {})?)?;
    Ok((workload, Peer::start(Command::new(DEFAULT_NODE).arg(FILE))?))
}

/// Node.js cannot fork, so every case stands beside a call that shares its process with all others.
pub fn calls() -> Result<Vec<Row>> {
    let (workload, mut peer) = prepare()?;
    let (mut vm, caller) = workload.deploy(1024)?;
    let mut session = caller.open_session(&mut vm, FUNCTION)?;
    let mut rows = Vec::new();
    for (case, samples) in [("warm", 100), ("sessionless", 10), ("lukewarm", 10)] {
        let ours = || {
            timed_call(|input| match case {
                "warm" => Ok(session.call(&mut vm, input)?),
                "sessionless" => Ok(caller.call(&mut vm, FUNCTION, input)?),
                _ => Ok(caller.open_session(&mut vm, FUNCTION)?.call(&mut vm, input)?),
            })
        };
        let summaries =
            Schedule { turns: 20, samples }.run(ours, Some(|| round_trip(&mut peer)))?;
        let row = Row::timing(summaries, "a running node, over pipes");
        rows.push(Row { case: Some(case.into()), ..row });
    }
    Ok(rows)
}

fn round_trip(peer: &mut Peer) -> Result<Duration> {
    let event = Event::fresh();
    let ((_, result), time) = timed(|| peer.call::<1>(&event.json))?;
    event.check(result.as_bytes()).map(|()| time)
}

pub fn compute() -> Result<Vec<Row>> {
    let (workload, peer) = prepare()?;
    compute::compare(&FUNCTIONS, &workload, peer, "a running node, by its own clock")
}
