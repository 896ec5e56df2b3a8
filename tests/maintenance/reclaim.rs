//! Free memory goes back to the host, and returns when it is needed.

use std::{fs, thread};

use hushfire_client::Transport;
use serde_json::Value;

use crate::common::FUNCTION;
use crate::fleet::{ALL, Fleet, Vmm, assert_refused, result};

const MIB: u64 = 1 << 20;
/// Keeps that many more mebibytes, and checks all that it has kept.
const HOARD: &str = "kept = []\ndef handler(mib):\n kept.append(bytes([len(kept) + 1]) * (mib << 20))\n \
    return sum(it.count(n + 1) for n, it in enumerate(kept)) >> 20";

fn resident(vmm: &Vmm) -> u64 {
    let pages = fs::read_to_string(format!("/proc/{}/statm", vmm.process.child.id())).unwrap();
    pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() << 12
}

fn reclaim(vmm: &Vmm, most_mib: Value) -> u64 {
    vmm.ask("POST /monitor/maintenance/reclaim", most_mib).unwrap()["reclaimed_bytes"]
        .as_u64()
        .unwrap()
}

#[test]
fn nine_tenths_of_scattered_free_memory_leave_the_vmm_and_can_be_used_again() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(HOARD, ALL));
    let (caller, api) = (vmm.deploy(&provider), &mut vmm.connect());
    let open = |_| {
        let mut session = caller.open_session(api, FUNCTION).unwrap();
        assert_eq!(result(&session.call(api, "2").unwrap()), 2);
        session
    };
    let sessions: Vec<_> = (0..100).map(open).collect();
    let mut kept = Vec::new();
    for (index, session) in sessions.into_iter().enumerate() {
        if index % 2 == 0 { kept.push(session) } else { session.close(api).unwrap() }
    }

    let full = resident(&vmm);
    assert!((10 * MIB..11 * MIB).contains(&reclaim(&vmm, 10.into())));
    let reclaimed = 10 * MIB + reclaim(&vmm, Value::Null);
    let fall = full - resident(&vmm);
    assert!(fall.min(reclaimed) >= 50 * 2 * MIB * 9 / 10, "{fall} and {reclaimed} bytes");
    assert!(vmm.metric("/monitor/reclaimed_bytes") >= reclaimed);

    // This needs more than was never touched, and the simulator stops a VM that validates twice.
    for session in &mut kept {
        assert_eq!(result(&session.call(api, "5").unwrap()), 7);
    }
    kept.into_iter().for_each(|session| session.close(api).unwrap());
    reclaim(&vmm, Value::Null);
    assert!(resident(&vmm) < 64 * MIB, "{} bytes", resident(&vmm));
    assert_eq!(result(&vmm.call(&caller, "400")), 400);
    assert_refused(vmm.ask("POST /monitor/maintenance/reclaim", "all".into()), "number of MiB");
}

#[test]
fn idle_trustlets_go_only_if_their_deployment_allows_it() {
    let fleet = Fleet::new();
    // The trustlet that is kept for the next call has its own copy of this.
    let source = "kept = bytearray(12 << 20)\ndef handler(_): kept[::4096] = b'x' * 3072";
    let [with, without] = [&["reclaim"][..], &[]].map(|allow| {
        let vmm = fleet.boot(1);
        let (caller, api) = (vmm.deploy(&fleet.provide(source, allow)), &mut vmm.connect());
        caller.call(api, FUNCTION, "0").unwrap();
        // This waits for the trustlet's reset.
        api.evidence().unwrap();
        reclaim(&vmm, Value::Null)
    });
    assert!(with >= without + 11 * MIB, "{with} and {without} bytes");
}

#[test]
fn reclaiming_under_load_changes_no_result() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(2), fleet.provide(HOARD, ALL));
    let caller = vmm.deploy(&provider);
    let call_often =
        || (0..25).for_each(|mib| assert_eq!(result(&vmm.call(&caller, &mib.to_string())), mib));
    thread::scope(|scope| {
        let (callers, mut reclaimed) = ([(); 2].map(|()| scope.spawn(call_often)), 0);
        while !callers.iter().all(|caller| caller.is_finished()) {
            reclaimed += reclaim(&vmm, Value::Null);
        }
        assert!(reclaimed > 100 * MIB);
    });
}
