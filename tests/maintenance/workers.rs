//! Workers follow the queue, between the operator's bounds.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::FUNCTION;
use crate::fleet::{ALL, Fleet, Vmm, assert_refused, result};
use crate::harness::eventually;

const WORKERS: &str = "/monitor/workers";
const PATCH: &str = "PATCH /monitor/workers";
pub const SPIN_OR_ECHO: &str = "import ctypes\ndef handler(event):\n \
    while event == 'spin': pass\n if event == 'crash': ctypes.string_at(8)\n return event";

fn wait_for(vmm: &Vmm, busy: u64, queued: u64) -> Value {
    eventually("the counts", || {
        Some(vmm.get(WORKERS)).filter(|it| it["busy"] == busy && it["queued"] == queued)
    })
}

#[test]
fn a_queue_wakes_workers_up_to_the_ceiling_with_no_new_attestation() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(3), fleet.provide(SPIN_OR_ECHO, ALL));
    let caller = vmm.deploy(&provider);
    let at_rest =
        json!({"maximum": 3, "floor": 1, "ceiling": 3, "booted": 1, "busy": 0, "queued": 0});
    assert_eq!(vmm.get(WORKERS), at_rest);
    vmm.ask(PATCH, json!({"ceiling": 1})).unwrap();

    let _spinning = vmm.occupy(&caller, "\"spin\"");
    thread::scope(|scope| {
        let queued = scope.spawn(|| result(&vmm.call(&caller, "1")));
        assert_eq!(wait_for(&vmm, 1, 1)["booted"], 1);
        vmm.metric("/workers/busy");
        let lines = std::fs::read_to_string(vmm.path("metrics")).unwrap();
        let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
        assert_eq!(
            last["workers"],
            json!({"floor": 1, "ceiling": 1, "booted": 1, "busy": 1, "queued": 1})
        );
        vmm.ask(PATCH, json!({"ceiling": 2})).unwrap();
        assert_eq!(queued.join().unwrap(), 1);
    });
    assert_eq!(wait_for(&vmm, 1, 0)["booted"], 2);
    vmm.ask(PATCH, json!({"floor": 3, "ceiling": 3})).unwrap();
    assert_eq!(vmm.get(WORKERS)["booted"], 3);

    for bad in [json!({"ceiling": 4}), json!({"ceiling": 2}), json!({"floor": 0, "ceiling": 0})] {
        assert_refused(vmm.ask(PATCH, bad), "must be from 1 to the VM's 3 vCPUs");
    }
}

#[test]
fn parked_workers_take_no_cpu_time() {
    let fleet = Fleet::new();
    let vmm = fleet.boot(8);
    vmm.ask(PATCH, json!({"floor": 8})).unwrap();
    let ticks = || {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", vmm.process.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks();
    thread::sleep(Duration::from_millis(500));
    assert!(ticks() <= before + 1);
}

#[test]
fn no_change_of_the_bounds_changes_a_result() {
    let fleet = Fleet::new();
    let source =
        "total = 0\ndef handler(n):\n global total\n total += sum(range(n))\n return total";
    let (vmm, provider) = (fleet.boot(4), fleet.provide(source, ALL));
    let caller = vmm.deploy(&provider);
    let count_up = || {
        let (mut api, mut total) = (vmm.connect(), 0);
        let mut session = caller.open_session(&mut api, FUNCTION).unwrap();
        for n in (0..100_u64).map(|it| it * 300) {
            total += (0..n).sum::<u64>();
            assert_eq!(result(&session.call(&mut api, &n.to_string()).unwrap()), total);
        }
    };
    thread::scope(|scope| {
        let (callers, mut random) =
            ([(); 6].map(|()| scope.spawn(count_up)), fastrand::Rng::with_seed(1));
        while !callers.iter().all(|caller| caller.is_finished()) {
            let ceiling = random.u8(1..=4);
            vmm.ask(PATCH, json!({"floor": random.u8(..=ceiling), "ceiling": ceiling})).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn procedures_run_while_functions_spin_and_keep_to_a_budget_of_their_own() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(SPIN_OR_ECHO, ALL));
    let caller = vmm.deploy(&provider);
    let crashed = caller.call(&mut vmm.connect(), FUNCTION, "\"crash\"").unwrap();
    assert_eq!(crashed.status(), hushfire_client::Status::Crashed);
    let _spinning = vmm.occupy(&caller, "\"spin\"");
    let times =
        || ["/monitor/worker_cpu_us", "/monitor/maintenance_cpu_us"].map(|it| vmm.metric(it));
    let [workers, maintenance] = times();
    assert!(workers > 0 && maintenance == 0);

    assert_refused(vmm.ask("PATCH /monitor/maintenance", json!({"cpu_percent": 0})), "1 to 200");
    vmm.ask("PATCH /monitor/maintenance", json!({"cpu_percent": 10})).unwrap();
    let started = Instant::now();
    for procedure in ["reclaim", "log"] {
        vmm.connect().request("POST", &format!("/monitor/maintenance/{procedure}"), &[]).unwrap();
    }
    vmm.ask("PUT /snapshot/create", json!({"snapshot_path": "s", "mem_file_path": "m"})).unwrap();
    let (taken, [workers_after, used]) = (started.elapsed(), times());
    assert_eq!(workers_after, workers, "a call's time counts when it ends");
    assert!(used > 0 && Duration::from_micros(used) * 9 <= taken, "{used} µs in {taken:?}");

    assert_refused(vmm.ask("POST /monitor/maintenance/polish", Value::Null), "no such");
    let direct = vmm.connect().request("POST", "/monitor/maintenance/snapshot", b"export");
    assert_refused(direct, "/snapshot/");
}

#[test]
fn a_paused_monitor_refuses_calls_until_it_is_resumed() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(SPIN_OR_ECHO, ALL));
    let caller = vmm.deploy(&provider);
    vmm.ask("PATCH /vm", json!({"state": "Paused"})).unwrap();
    assert_eq!(vmm.get("/")["state"], "Paused");
    assert_refused(caller.call(&mut vmm.connect(), FUNCTION, "1"), "paused");
    vmm.ask("PATCH /vm", json!({"state": "Resumed"})).unwrap();
    assert_eq!(result(&vmm.call(&caller, "1")), 1);
}
