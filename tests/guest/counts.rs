//! Caps on the counts that carry over to SEV-SNP hardware, since no test can cap a time.
//!
//! With `--nocapture`, it prints the table in docs/performance.md.

use hushfire_client::{Phase, Reply, Transport};

use crate::common::Deployed;
use crate::host::Host;

/// What `work` adds to the exits, pages validated, page state changes and AMD-SP commands.
fn counted<T>(
    deployed: &mut Deployed<Host>,
    work: impl FnOnce(&mut Deployed<Host>) -> T,
) -> ([u64; 4], T) {
    let before = totals(&deployed.node);
    let done = work(deployed);
    // The reset after a call counts too.
    deployed.node.monitor.tidy().unwrap();
    let after = totals(&deployed.node);
    (std::array::from_fn(|index| after[index] - before[index]), done)
}

fn totals(host: &Host) -> [u64; 4] {
    let it = host.vm.counters();
    [it.exits, it.pages_validated, it.page_state_changes, it.amd_sp_commands]
}

#[track_caller]
fn assert_within(name: &str, counts: [u64; 4], caps: [u64; 4]) {
    println!("| `{name}` | {} |", counts.map(|count| count.to_string()).join(" | "));
    assert!(counts.iter().zip(caps).all(|(count, cap)| *count <= cap), "{name}: {counts:?}");
}

#[test]
fn a_boot_and_a_cold_start_stay_within_their_counts() {
    let mut host = Host::boot();
    host.evidence().unwrap();
    assert_within("monitor-boot", totals(&host), [16, 1024, 0, 8]);
    let mut deployed = Deployed::on(host, "def handler(event): return event");
    deployed.result("1");
    // Much of this depends on the host's CPython.
    assert_within("cold", totals(&deployed.node), [200, 8192, 0, 8]);
}

#[test]
fn calls_stay_within_their_counts() {
    let mut deployed = Host::deploy("def handler(event): return event");
    let one_trap = |reply: Reply| {
        assert_eq!((reply.profile.traps, reply.profile.exits), (1, 0));
        assert!(!reply.profile.time(Phase::Function).is_zero());
    };
    for _ in 0..2 {
        counted(&mut deployed, |it| it.result("[1]"));
    }
    let (counts, reply) = counted(&mut deployed, |it| it.call("[1]"));
    assert_within("clean-call", counts, [1, 0, 0, 0]);
    one_trap(reply);

    let (counts, mut session) = counted(&mut deployed, |it| {
        let mut session = it.session();
        session.call(&mut it.node, "[1]").map(|_| session).unwrap()
    });
    assert_within("lukewarm", counts, [2, 0, 0, 0]);
    let (counts, reply) = counted(&mut deployed, |it| session.call(&mut it.node, "[1]").unwrap());
    assert_within("warm", counts, [1, 0, 0, 0]);
    one_trap(reply);

    let open_many = |it: &mut Deployed<Host>| {
        for _ in 0..100 {
            it.session().call(&mut it.node, "[1]").unwrap();
            it.node.monitor.tidy().unwrap();
        }
    };
    counted(&mut deployed, open_many);
    assert_within("density", counted(&mut deployed, open_many).0, [302, 1024, 0, 0]);
}
