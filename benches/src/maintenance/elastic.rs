//! A bursty load on a VM whose workers follow it, on one whose workers are all up, and on one worker.

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use hushfire_client::Caller;
use serde_json::json;

use super::fleet::{Fleet, result};
use crate::api_process::Process;
use crate::cpu_clock::CpuClock;
use crate::paper::draw_curves;
use crate::report::Row;
use crate::sample::{Summary, percentile};
use crate::workload::FUNCTION;

/// It computes for about a millisecond, and waits for five.
const WORK: &str = "import time\ndef handler(n):\n time.sleep(0.005)\n return sum(range(n))";
const WORKERS: u8 = 8;
/// Each VM's name, workers and floor.
const KINDS: [(&str, u8, u8); 3] =
    [("Elastic", WORKERS, 0), ("Always on", WORKERS, WORKERS), ("One vCPU", 1, 1)];
/// How many calls come at once. The rows are for the last.
const BURSTS: [usize; 4] = [1, 2, 4, 8];
const PERIOD: Duration = Duration::from_millis(100);
const BURSTS_IN_A_TURN: u32 = 10;
const TURNS: u32 = 10;

/// Also draws `elastic.svg` beside this program.
pub fn elastic() -> Result<Vec<Row>> {
    let fleet = Fleet::of_source(WORK)?;
    let mut curves = KINDS.map(|kind| (kind.0, Vec::new()));
    for burst in BURSTS {
        for ((_, curve), (mut latencies, cpu)) in curves.iter_mut().zip(measure(&fleet, burst)?) {
            curve.push((cpu.as_secs_f64() * 1e3, percentile(&mut latencies, 99)));
        }
    }
    let title = "Bursts of 1, 2, 4 and 8 calls (measured with SEV-SNP simulated)";
    let axes = ["The VMM's CPU time for each burst (ms)", "p99 latency (ms)"];
    draw_curves(title, axes, &curves, &env::current_exe()?.with_file_name("elastic.svg"))?;

    let exactly = |value: f64| Summary { median: value, p99: value };
    let rows = [1, 2].into_iter().flat_map(|peer| {
        let [(cpu, p99), (peer_cpu, peer_p99)] =
            [0, peer].map(|kind| curves[kind].1[BURSTS.len() - 1]);
        [("p99", p99, peer_p99), ("CPU time", cpu, peer_cpu)].map(|(case, ours, theirs)| {
            let row = Row::timing((exactly(ours), Some(exactly(theirs))), KINDS[peer].0);
            Row { case: Some(case.into()), ..row }
        })
    });
    Ok(rows.collect())
}

/// For each kind of VM, freshly booted: every call's latency, and the CPU time of a burst.
fn measure(fleet: &Fleet, burst: usize) -> Result<Vec<(Vec<Duration>, Duration)>> {
    let start = |&(name, workers, floor): &(&str, u8, u8)| {
        let (mut vmm, caller) = fleet.deploy(name, (1024, workers))?;
        vmm.ask("PATCH", "/monitor/workers", &json!({ "floor": floor }))?;
        result(&caller.call(&mut vmm.api, FUNCTION, "0")?)?;
        let clock = CpuClock::of(vmm.child.id())?;
        Ok((vmm, caller, clock.now()?, clock, Vec::new()))
    };
    let mut vms = KINDS.iter().map(start).collect::<Result<Vec<_>>>()?;
    for _ in 0..TURNS {
        for (vmm, caller, .., latencies) in &mut vms {
            latencies.extend(turn(vmm, caller, burst)?);
        }
    }
    let sum_up = |(_vmm, _, before, clock, latencies): (Process, _, Duration, CpuClock, _)| {
        Ok((latencies, (clock.now()? - before) / (TURNS * BURSTS_IN_A_TURN)))
    };
    vms.into_iter().map(sum_up).collect()
}

/// A latency counts from when its call was due.
fn turn(vmm: &Process, caller: &Caller, burst: usize) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let call_in_each_burst = || {
        let mut api = vmm.connect()?;
        let call = |number| {
            let due = start + PERIOD * number;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            ensure!(result(&caller.call(&mut api, FUNCTION, "50000")?)? == 50_000 * 49_999_u64 / 2);
            Ok(due.elapsed())
        };
        (1..=BURSTS_IN_A_TURN).map(call).collect::<Result<Vec<_>>>()
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..burst).map(|_| scope.spawn(call_in_each_burst)).collect();
        let latencies = callers.into_iter().map(|it| it.join().expect("it does not panic"));
        Ok(latencies.collect::<Result<Vec<_>>>()?.concat())
    })
}
