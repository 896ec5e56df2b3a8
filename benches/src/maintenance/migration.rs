//! A live migration of one large session that is called without a break.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hushfire_client::{Error, TransportError};
use serde_json::json;

use super::fleet::{Fleet, result};
use crate::report::Row;
use crate::sample::Summary;
use crate::workload::FUNCTION;

/// Keeps that many mebibytes of random data, and writes to a random place in each later call.
const SCRIBBLE: &str = "import os, random\nkept, calls = [], 0\ndef handler(mib):\n global calls\n \
    kept.extend(bytearray(os.urandom(1 << 20)) for _ in range(mib))\n \
    if kept: random.choice(kept)[random.randrange(1 << 20)] ^= 1\n calls += 1\n return calls";

pub fn all_sizes() -> Result<Vec<Row>> {
    Ok([migration((256, 0), 15)?, migration((4096, 0), 5)?, migration((256, 10_000), 5)?]
        .into_iter()
        .flatten()
        .collect())
}

/// In a VM of this size, with this many idle sessions. Without those, half is the busy session's.
fn migration(size @ (memory_mib, idle): (u32, usize), runs: usize) -> Result<Vec<Row>> {
    let fleet = Fleet::of_source(SCRIBBLE)?;
    let samples = (0..runs).map(|_| migrate(&fleet, size)).collect::<Result<Vec<_>>>()?;
    let name = if idle == 0 { format!("{memory_mib} MiB") } else { format!("{idle} sessions") };
    let row = |(index, what): (usize, &str)| {
        let ours = Summary::of(samples.iter().map(|times| times[index]).collect());
        Row { case: Some(format!("{name}, {what}")), ..Row::timing((ours, None), "no peer") }
    };
    Ok(["total", "pause", "slowest call"].into_iter().enumerate().map(row).collect())
}

fn migrate(fleet: &Fleet, (memory_mib, idle): (u32, usize)) -> Result<[Duration; 3]> {
    let (mut source, before) = fleet.deploy("source", (memory_mib, 1))?;
    let (mut destination, after) = fleet.boot("destination", (memory_mib, 1))?;
    let (mut api, mut next) = (source.connect()?, Some(destination.connect()?));
    let mut session = before.open_session(&mut api, FUNCTION)?;
    result(&session.call(&mut api, &if idle == 0 { memory_mib / 2 } else { 1 }.to_string())?)?;
    for _ in 0..idle {
        result(&before.open_session(&mut api, FUNCTION)?.call(&mut api, "0")?)?;
    }

    let is_over = AtomicBool::new(false);
    let load = || {
        let mut slowest = Duration::ZERO;
        for count in (2..).take_while(|_| !is_over.load(Relaxed)) {
            let started = Instant::now();
            let reply = match session.call(&mut api, "0") {
                Err(Error::Transport(TransportError::Moved)) if let Some(next) = next.take() => {
                    api = next;
                    session.follow(&mut api, &after)?.expect("the call was not run")
                }
                answer => answer?,
            };
            slowest = slowest.max(started.elapsed());
            ensure!(result(&reply)? == count, "a call was lost or repeated");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(slowest)
    };
    let socket = json!({"path": "migration.sock"});
    thread::scope(|scope| {
        let load = scope.spawn(load);
        let received =
            scope.spawn(|| destination.ask("PUT", "/monitor/migration/receive", &socket));
        while !fleet.path("migration.sock").exists() && !received.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        let sent = source.ask("PUT", "/monitor/migration/send", &socket);
        thread::sleep(Duration::from_millis(20));
        is_over.store(true, Relaxed);
        let (slowest, sent) = (load.join().expect("it does not panic")?, sent?);
        let [total, pause] =
            ["total_us", "pause_us"].map(|key| sent[key].as_u64().unwrap_or(u64::MAX));
        Ok([Duration::from_micros(total), Duration::from_micros(pause), slowest])
    })
}
