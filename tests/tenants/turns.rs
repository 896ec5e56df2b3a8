//! Tenants take turns on the vCPUs, so none waits for another's call to end.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::FUNCTION;
use crate::harness::eventually;
use crate::vm::{SharedVm, VCPUS, assert_aborted, deploy, provider, result};

fn busy_vcpus(vm: &SharedVm) -> u64 {
    vm.ask("GET /monitor/workers", Value::Null).unwrap()["busy"].as_u64().unwrap()
}

#[test]
fn busy_or_sleeping_tenants_hold_up_no_other_and_end_when_detached() {
    let vm = SharedVm::boot();
    let mut last = vm.attach(16);
    for (input, busy) in [(r#"["spin",0]"#, VCPUS.into()), (r#"["sleep",3600]"#, 0)] {
        let mut others: Vec<_> = (0..VCPUS).map(|_| vm.attach(80)).collect();
        others.iter_mut().for_each(|tenant| tenant.compute(1));
        let routes: Vec<_> = others.iter().map(|tenant| tenant.route()).collect();
        thread::scope(|scope| {
            let calls: Vec<_> =
                others.iter_mut().map(|it| scope.spawn(|| it.call(input))).collect();
            thread::sleep(Duration::from_millis(200));
            eventually("the calls", || (busy_vcpus(&vm) == busy).then_some(()));
            (0..10).for_each(|_| last.compute(1));
            assert!(calls.iter().all(|call| !call.is_finished()));
            for (route, call) in routes.iter().zip(calls) {
                vm.ask(&format!("DELETE {route}"), Value::Null).unwrap();
                assert_aborted(&call.join().unwrap(), "deadline");
            }
        });
    }
    // Only if the calls that were ended have freed their quotas.
    vm.attach(400).compute(1);
}

#[test]
fn a_call_keeps_its_state_from_turn_to_turn() {
    const SOURCE: &str = "
import hashlib, math, time
def handler(seed):
    digest, total = str(seed).encode(), 0.0
    for step in range(30_000):
        digest, total = hashlib.sha256(digest * 20).digest(), total + math.sin(seed + step)
        if step % 10_000 == 0: time.sleep(0.001)
    return [digest.hex(), total]";
    let vm = SharedVm::boot();
    let mut tenants: Vec<_> = (0..3 * VCPUS).map(|_| vm.attach(24)).collect();
    for tenant in &mut tenants {
        tenant.caller = deploy(&provider(&tenant.key, SOURCE, |_| {}), &mut tenant.api);
    }
    let on_its_own =
        |seed: &str| result(&tenants[0].caller.call(&mut vm.connect(), FUNCTION, seed).unwrap());
    let expected = ["1", "2", "3"].map(|seed| (seed, on_its_own(seed)));
    thread::scope(|scope| {
        for (tenant, (seed, expected)) in tenants.iter_mut().zip(expected.iter().cycle()) {
            scope.spawn(move || {
                let reply = tenant.call(seed);
                assert_eq!(result(&reply), *expected);
                assert!(reply.profile.exits > 3, "it was suspended only to sleep");
            });
        }
    });
}

#[test]
fn a_paused_tenant_has_no_vcpu_and_its_deadline_ends_only_its_call() {
    let vm = SharedVm::boot();
    let (mut paused, mut other) = (vm.attach(32), vm.attach(32));
    paused.compute(1);
    paused.caller = paused.caller.with_timeout(Duration::from_secs(1));
    let patch = format!("PATCH {}", paused.route());
    thread::scope(|scope| {
        let call = scope.spawn(|| paused.call(r#"["spin",0]"#));
        eventually("the call", || (busy_vcpus(&vm) == 1 || call.is_finished()).then_some(()));
        vm.ask(&patch, json!({"paused": true})).unwrap();
        eventually("the pause", || (busy_vcpus(&vm) == 0).then_some(()));
        thread::sleep(Duration::from_millis(1100));
        other.compute(1);
        assert!(!call.is_finished());
        vm.ask(&patch, json!({"paused": false})).unwrap();
        assert_aborted(&call.join().unwrap(), "deadline");
    });
}
