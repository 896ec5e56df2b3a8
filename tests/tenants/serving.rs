//! Which VM a node gives a provider, and what its tenants keep apart there.

use std::io::Write;
use std::net::TcpListener;
use std::thread;

use hushfire_client::remote::Remote;

use crate::common::{fails, free_address, text};
use crate::harness::send_signal;
use crate::node::{Node, call, eventually, result};
use crate::vm::{SOURCE, computing, sum};

/// Deploys `source` as the provider `name`, whose key is made if need be.
pub fn deploy(node: &Node, name: &str, source: &str, flags: &str) -> Remote {
    if !node.path(name).exists() {
        node.run(&format!("key new {name} --simulate"));
    }
    node.remote(&node.deploy(source, &format!("--key {name} {flags}")))
}

#[track_caller]
pub fn compute(remote: &Remote, thousands: u64) {
    assert_eq!(result(remote, &computing(thousands)), sum(thousands));
}

fn counts(node: &Node) -> [u64; 2] {
    ["vms", "tenants"].map(|name| node.metric(name))
}

#[test]
fn a_vm_is_shared_only_if_provider_and_operator_both_choose_that() {
    let mut node = Node::start("--share --vcpus 2");
    let all = [("a", "--shared"), ("b", "--shared"), ("c", "")];
    let all = all.map(|(name, flags)| deploy(&node, name, SOURCE, flags));
    assert_eq!(counts(&node), [2, 2]);
    all.iter().for_each(|remote| compute(remote, 1));

    send_signal(node.vmms()[0] as u32, libc::SIGKILL);
    eventually("the new VM", || node.vmms().len() == 5);
    all.iter().for_each(|remote| compute(remote, 1));
    assert_eq!(counts(&node), [2, 2]);

    node.restart("--vcpus 2");
    all.iter().for_each(|remote| compute(remote, 1));
    assert_eq!(counts(&node), [3, 0]);

    node.restart("--share --vcpus 2");
    compute(&deploy(&node, "a", SOURCE, ""), 1);
    assert!(call(&all[0], &computing(1)).is_err(), "the shared one has been replaced");
    compute(&all[1], 1);
    assert_eq!(counts(&node), [3, 1]);
}

#[test]
fn a_tenant_has_its_own_log_and_store_and_waits_outside_without_a_vcpu() {
    const OUTSIDE: &str = "
import hushfire_store, socket
def handler(event):
    print(event)
    if event == 'store': return hushfire_store.write('a', bytes(700_000))
    return socket.create_connection(event.split(':')).recv(1).decode()";
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    let node = Node::start("--share --vcpus 1 --store-quota 1 --allow-private-networks");
    let flags = format!("--shared --allow log --store write --endpoint {address}");
    let [first, second] = ["a", "b"].map(|name| deploy(&node, name, OUTSIDE, &flags));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| result(&first, &format!("\"{address}\"")));
        let (mut connection, _) = listener.accept().unwrap();
        result(&second, "\"store\"");
        assert!(call(&second, "\"store\"").unwrap().1.contains("may be full"));
        connection.write_all(b"x").unwrap();
        assert_eq!(waiting.join().unwrap(), "\"x\"");
    });
    result(&first, "\"store\"");
    for (name, has_connected) in [("a", true), ("b", false)] {
        let log = node.run(&format!("log --key {name} --simulate"));
        assert_eq!(log.contains(&address.to_string()), has_connected, "{log}");
    }
}

#[test]
fn a_tenant_that_does_not_fit_is_told_so() {
    let node = Node::start("--share --vcpus 1 --memory 512 --tenant-memory 300");
    let first = deploy(&node, "a", SOURCE, "--shared");
    let mut second = node.command("deploy f.py --simulate --shared");
    let said = text(&second.output().unwrap().stderr);
    assert!(said.contains("more than the VM has left"), "{said}");
    compute(&first, 1);
    let mut serve =
        node.command("serve --simulate --state other --no-jail --share --tenant-cgroup .");
    fails(&mut serve, 2, &["not a cgroup's directory"]);
}
