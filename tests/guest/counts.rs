//! Caps on the counts that carry over to SEV-SNP hardware, since no test can cap a time.
//!
//! With `--nocapture`, it prints the table in docs/performance.md.

use hushfire_client::{Phase, Reply, Status, Transport};

use crate::common::{Deployed, assert_counts_within, chain_provider, zygote};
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

/// The same for the third time that it runs, when it has all the memory that it needs.
fn counted_when_warm<T>(
    deployed: &mut Deployed<Host>,
    mut work: impl FnMut(&mut Deployed<Host>) -> T,
) -> ([u64; 4], T) {
    for _ in 0..2 {
        counted(deployed, &mut work);
    }
    counted(deployed, work)
}

fn totals(host: &Host) -> [u64; 4] {
    let it = host.vm.counters();
    [it.exits, it.pages_validated, it.page_state_changes, it.amd_sp_commands]
}

#[test]
fn a_boot_and_a_cold_start_stay_within_their_counts() {
    let mut host = Host::boot();
    host.evidence().unwrap();
    assert_counts_within("monitor-boot", totals(&host), [16, 1100, 0, 9]);
    let mut deployed = Deployed::on(host, "def handler(event): return event");
    deployed.result("1");
    // Much of this depends on the host's CPython.
    assert_counts_within("cold", totals(&deployed.node), [200, 8192, 0, 9]);
}

#[test]
fn calls_stay_within_their_counts() {
    let mut deployed = Host::deploy("def handler(event): return event");
    let one_trap = |reply: Reply| {
        assert_eq!((reply.profile.traps, reply.profile.exits), (1, 0));
        assert!(!reply.profile.time(Phase::Function).is_zero());
    };
    let (counts, reply) = counted_when_warm(&mut deployed, |it| {
        let reply = it.call("[1]");
        assert_eq!(reply.status(), Status::Succeeded);
        reply
    });
    assert_counts_within("clean-call", counts, [1, 0, 0, 0]);
    one_trap(reply);

    let (counts, mut session) = counted(&mut deployed, |it| {
        let mut session = it.session();
        session.call(&mut it.node, "[1]").map(|_| session).unwrap()
    });
    assert_counts_within("lukewarm", counts, [2, 0, 0, 0]);
    let (counts, reply) = counted(&mut deployed, |it| session.call(&mut it.node, "[1]").unwrap());
    assert_counts_within("warm", counts, [1, 0, 0, 0]);
    one_trap(reply);

    let open_many = |it: &mut Deployed<Host>| {
        for _ in 0..100 {
            it.session().call(&mut it.node, "[1]").unwrap();
            it.node.monitor.tidy().unwrap();
        }
    };
    counted(&mut deployed, open_many);
    assert_counts_within("density", counted(&mut deployed, open_many).0, [302, 1024, 0, 0]);
}

#[test]
fn computing_adds_no_exit() {
    let mut deployed = Host::deploy("def handler(n): return len(sorted(map(str, range(n))))");
    let mut session = deployed.session();
    let (counts, reply) =
        counted_when_warm(&mut deployed, |it| session.call(&mut it.node, "20000").unwrap());
    assert_eq!(reply.output(), b"20000");
    assert_counts_within("compute", counts, [1, 0, 0, 0]);
}

#[test]
fn handing_an_object_on_adds_no_exit() {
    let functions = [
        ("write", "def handler(size, context): context.create(size)[-1] = 7"),
        ("read", "def handler(_, context): return context.objects[0][-1]"),
    ];
    let provider = chain_provider(&functions, &[("a", "write", &[0]), ("b", "read", &[1])], |_| {});
    let mut deployed = Deployed::with_provider(Host::boot(), provider, zygote());
    let call = |it: &mut Deployed<Host>| it.caller.call(&mut it.node, "chain", "1048576").unwrap();
    let (counts, reply) = counted_when_warm(&mut deployed, call);
    assert_eq!(reply.output(), b"7");
    assert_counts_within("chain", counts, [2, 0, 0, 0]);
}
