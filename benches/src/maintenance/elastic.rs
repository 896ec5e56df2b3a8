//! A bursty load on a VM whose workers follow it, on one whose workers are all up, and on one worker.

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use hushfire_client::Caller;
use hushfire_figures::{draw_curves, percentile};
use serde_json::json;

use super::fleet::{Fleet, result};
use crate::api_process::Process;
use crate::cpu_clock::CpuClock;
use crate::report::Row;
use crate::sample::Summary;
use crate::workload::FUNCTION;

/// It computes for about a millisecond, and waits for five.
const WORK: &str = "import time\ndef handler(n):\n time.sleep(0.005)\n return sum(range(n))";
const WORKERS: u8 = 8;
/// Each VM's name, workers and floor. They take turns within each period, in this order.
const KINDS: [(&str, u8, u8); 3] =
    [("Elastic", WORKERS, 0), ("Always on", WORKERS, WORKERS), ("One vCPU", 1, 1)];
const TURN: Duration = Duration::from_millis(25);
const PERIOD: Duration = Duration::from_millis(125);
const PERIODS: u32 = 300;
/// How many calls come at once. The rows are for the last.
const BURSTS: [usize; 4] = [1, 2, 4, 8];

/// In milliseconds.
#[derive(Clone, Copy)]
struct Costs {
    p99: f64,
    /// The slowest call of the first burst, for which workers may have to boot.
    first: f64,
    /// The VMM's, for each burst.
    cpu: f64,
}

/// Also draws `elastic.svg` beside this program.
pub fn elastic() -> Result<Vec<Row>> {
    let fleet = Fleet::of_source(WORK)?;
    let all = BURSTS.iter().map(|&burst| measure(&fleet, burst)).collect::<Result<Vec<_>>>()?;
    let curve =
        |kind: usize| (KINDS[kind].0, all.iter().map(|it| (it[kind].cpu, it[kind].p99)).collect());
    let title = "Bursts of 1, 2, 4 and 8 calls (measured with SEV-SNP simulated)";
    let axes = ["The VMM's CPU time for each burst (ms)", "p99 latency (ms)"];
    draw_curves(
        title,
        axes,
        &[0, 1, 2].map(curve),
        &env::current_exe()?.with_file_name("elastic.svg"),
    )?;

    let exactly = |value: f64| Summary { median: value, p99: value };
    let rows = [1, 2].into_iter().flat_map(|peer| {
        let [ours, its] = [0, peer].map(|kind| all[BURSTS.len() - 1][kind]);
        let cases = [
            ("p99", ours.p99, its.p99),
            ("first burst", ours.first, its.first),
            ("CPU time", ours.cpu, its.cpu),
        ];
        cases.map(|(case, ours, its)| Row {
            case: Some(case.into()),
            ..Row::timing((exactly(ours), Some(exactly(its))), KINDS[peer].0)
        })
    });
    Ok(rows.collect())
}

/// For each kind of VM, freshly booted.
fn measure(fleet: &Fleet, burst: usize) -> Result<Vec<Costs>> {
    let boot = |&(name, workers, floor): &(&str, u8, u8)| {
        let (mut vmm, caller) = fleet.deploy(name, (1024, workers))?;
        vmm.ask("PATCH", "/monitor/workers", &json!({ "floor": floor }))?;
        result(&caller.call(&mut vmm.api, FUNCTION, "0")?)?;
        Ok((vmm, caller))
    };
    let vms = KINDS.iter().map(boot).collect::<Result<Vec<_>>>()?;
    let start = Instant::now() + PERIOD;
    let load = |((vmm, caller), turn): (&(Process, Caller), u32)| {
        let clock = CpuClock::of(vmm.child.id())?;
        let before = clock.now()?;
        let each = in_parallel(0..burst, |_| call_in_each_burst(vmm, caller, start + TURN * turn))?;
        Ok(Costs {
            p99: percentile(&mut each.concat(), 99),
            first: percentile(
                &mut each.iter().map(|latencies| latencies[0]).collect::<Vec<_>>(),
                100,
            ),
            cpu: ((clock.now()? - before) / PERIODS).as_secs_f64() * 1e3,
        })
    };
    in_parallel(vms.iter().zip(0..), load)
}

/// A latency counts from when its call was due.
fn call_in_each_burst(vmm: &Process, caller: &Caller, start: Instant) -> Result<Vec<Duration>> {
    let mut api = vmm.connect()?;
    let call = |number| {
        let due = start + PERIOD * number;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        ensure!(result(&caller.call(&mut api, FUNCTION, "50000")?)? == 50_000 * 49_999_u64 / 2);
        Ok(due.elapsed())
    };
    (0..PERIODS).map(call).collect()
}

fn in_parallel<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|it| it.join().expect("it does not panic")).collect()
    })
}
