//! Several vCPUs, run when and as the host pleases.

use std::sync::mpsc;
use std::thread;

use hushfire_client::{Caller, Message, Realm, Transport, Verifier};
use hushfire_protocol::mailbox::Operation;
use hushfire_sev::{Exit, LaunchSpec};

use crate::common::{FUNCTION, TIMEOUT, provider, text, verifier, zygote};
use crate::host::{Host, Moment, launch_all, spec};

const VCPUS: u8 = 3;

/// Each vCPU of one VM in which `source` is deployed.
pub fn deploy(source: &str) -> (Vec<Host>, Caller) {
    let mut hosts = Host::boot_several(VCPUS);
    let provider = provider(source, Realm::Simulated, zygote());
    let evidence = hosts[1].evidence().unwrap();
    let verifier = Verifier { vcpu_count: VCPUS, ..verifier() };
    let monitor = verifier.attest(&evidence, provider.deployment()).unwrap();
    hosts[2].load_zygote(&zygote().path).unwrap();
    provider.deploy(&mut hosts[0], &monitor).unwrap();
    (hosts, Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT))
}

/// Stops its next function. The first end says when it has, and the second lets it go on.
fn starve(host: &mut Host) -> (mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((stopped, has_stopped), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    host.hook(move |_, moment| {
        if let Moment::InFunction = moment {
            stopped.send(()).unwrap();
            may_go_on.recv().unwrap()
        }
    });
    host.stop_in_function();
    (has_stopped, go_on)
}

#[test]
fn a_vcpu_that_is_run_early_waits_and_boots_later() {
    let (_vm, mut vcpus) = launch_all(&LaunchSpec { vcpu_count: 2, ..spec() });
    assert_eq!(vcpus[1].run().unwrap(), Exit::Halt, "in the verifier");
    assert!(matches!(vcpus[0].run().unwrap(), Exit::PortWrite { .. }));
    for _ in 0..2 {
        assert_eq!(vcpus[1].run().unwrap(), Exit::Halt, "in the nucleus");
    }
}

#[test]
fn calls_on_all_vcpus_at_once_share_one_template_and_nothing_else() {
    let (hosts, caller) = deploy(
        "import os\nloaded, seen = os.urandom(8).hex(), []\n\
         def handler(n):\n seen.append(n)\n return [loaded, seen, len(bytes(n << 16))]",
    );
    let templates = thread::scope(|scope| {
        let call_often = |mut host: Host| {
            let results = (0..10).map(|n| {
                let reply = caller.call(&mut host, FUNCTION, &n.to_string()).unwrap();
                let result = text(reply.output());
                let (template, rest) = result.split_once(',').unwrap();
                assert_eq!(rest, format!("[{n}],{}]", n << 16));
                template.to_owned()
            });
            results.collect::<Vec<_>>()
        };
        let threads = hosts.into_iter().map(|host| scope.spawn(move || call_often(host)));
        let threads: Vec<_> = threads.collect();
        threads.into_iter().flat_map(|it| it.join().unwrap()).collect::<Vec<_>>()
    });
    assert!(templates.iter().all(|template| *template == templates[0]));
}

#[test]
fn a_starved_vcpu_holds_up_no_other_and_its_call_is_not_run_twice() {
    let (mut hosts, caller) =
        deploy("seen = []\ndef handler(event):\n seen.append(event)\n return seen");
    let mut session = caller.open_session(&mut hosts[0], FUNCTION).unwrap();
    for (index, expected) in [(1, "[0]"), (2, "[0,0]"), (0, "[0,0,0]")] {
        assert_eq!(text(session.call(&mut hosts[index], "0").unwrap().output()), expected);
    }

    let (mut starved, mut other) = (hosts.remove(0), hosts.remove(0));
    let (has_stopped, go_on) = starve(&mut starved);
    let (recorded, replay) = mpsc::channel();
    starved.record_calls(recorded);
    thread::scope(|scope| {
        let slow = scope.spawn(|| session.call(&mut starved, "1").unwrap());
        has_stopped.recv().unwrap();
        assert_eq!(text(caller.call(&mut other, FUNCTION, "2").unwrap().output()), "[2]");
        let replayed = other.monitor.request(Operation::Call, &replay.recv().unwrap(), TIMEOUT);
        assert!(replayed.unwrap_err().to_string().contains("no such session"));
        go_on.send(()).unwrap();
        assert_eq!(text(slow.join().unwrap().output()), "[0,0,0,1]");
    });
}

#[test]
fn memory_comes_back_as_zeros_whatever_the_host_puts_there_while_a_vcpu_is_starved() {
    let (mut hosts, caller) = deploy(
        "def handler(mib): return bytearray(mib << 20).count(0) + len(b'x' * (mib << 20)) >> 20",
    );
    let (mut starved, mut other) = (hosts.remove(0), hosts.remove(0));
    assert_eq!(text(caller.call(&mut other, FUNCTION, "30").unwrap().output()), "60");
    let (has_stopped, go_on) = starve(&mut starved);
    thread::scope(|scope| {
        let slow = scope.spawn(|| caller.call(&mut starved, FUNCTION, "9").unwrap());
        has_stopped.recv().unwrap();
        let reclaim = Message::Maintain { procedure: "reclaim", argument: &[] };
        hosts.last_mut().unwrap().exchange(reclaim).unwrap();
        let before = other.vm.counters().pages_validated;
        go_on.send(()).unwrap();
        assert_eq!(text(slow.join().unwrap().output()), "18");
        assert!(other.vm.counters().pages_validated > before + 1024);
    });
}
