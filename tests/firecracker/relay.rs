//! How the `/monitor` routes drive a vCPU, seen by a guest that stands in for the monitor.

use std::time::{Duration, Instant};

use hushfire_protocol::layout::MONITOR_VERSION_PREFIX;
use hushfire_protocol::mailbox::Operation;
use serde_json::json;

use crate::guests;
use crate::harness::{Answer, Client, Directory, Firecracker, require_kvm};

const RETURN: &str = "1";
const SPIN: &str = "22";
const HALT: &str = "333";
const STAY_TIDY: &str = "4444";

fn start() -> (Firecracker, Client) {
    let code = [guests::open_ghcb(), guests::serve_mailbox()];
    let kernel = guests::bz_image(MONITOR_VERSION_PREFIX, &code);
    let vmm = Directory::new().with("kernel", kernel).spawn(&[]);
    let mut client = vmm.connect();
    let config = json!({
        "boot-source": {"kernel_image_path": "kernel"},
        "sev-config": {"snp": true, "simulate": true},
    });
    client.start(&config).assert_done();
    (vmm, client)
}

#[track_caller]
fn assert_follows(answer: Answer, previous: Operation) {
    assert_eq!((answer.status, answer.body.len()), (200, previous as usize));
}

#[test]
fn each_route_is_its_operation() {
    require_kvm!();
    let (_vmm, mut client) = start();
    for (request, body, status, operation) in [
        ("GET /monitor/attestation", "", 200, Operation::Attest),
        ("PUT /monitor/deployments", RETURN, 200, Operation::Deploy),
        ("POST /monitor/deployments", RETURN, 204, Operation::Restore),
        ("DELETE /monitor/sessions", "", 204, Operation::ExpireSessions),
        ("PUT /monitor/functions", RETURN, 204, Operation::LoadFunction),
        ("POST /monitor/sessions", RETURN, 200, Operation::OpenSession),
        ("DELETE /monitor/sessions/aB", "", 204, Operation::CloseSession),
    ] {
        assert_eq!(client.ask(request, body).status, status, "{request}");
        assert_follows(client.ask("GET /monitor/attestation", ""), operation);
    }
}

#[test]
fn a_call_is_tidied_after_if_the_monitor_asks_and_no_request_waits() {
    require_kvm!();
    let (_vmm, mut client) = start();
    client.ask("POST /monitor/calls", RETURN);
    assert_follows(client.ask("GET /monitor/attestation", ""), Operation::Tidy);

    client.ask("POST /monitor/calls", STAY_TIDY);
    assert_follows(client.ask("GET /monitor/attestation", ""), Operation::Call);

    let call = format!("POST /monitor/calls HTTP/1.1\r\nContent-Length: 1\r\n\r\n{RETURN}");
    client.write(call.repeat(2)).read();
    assert_follows(client.read(), Operation::Call);
}

#[test]
fn a_deadline_reaches_a_guest_that_never_exits() {
    require_kvm!();
    let (vmm, first) = start();
    // Each connection has a thread, and so a timer, of its own.
    for (mut client, milliseconds) in [(first, 0), (vmm.connect(), 30), (vmm.connect(), 200)] {
        let started = Instant::now();
        let answer = client.ask(&format!("POST /monitor/calls?timeout_ms={milliseconds}"), SPIN);
        assert_eq!(answer.status, 200);
        assert!(started.elapsed() >= Duration::from_millis(milliseconds));
    }
}

#[test]
fn a_long_call_delays_no_other_route() {
    require_kvm!();
    let (vmm, mut caller) = start();
    caller.send("POST /monitor/calls?timeout_ms=3600000", SPIN);
    let mut operator = vmm.connect();
    for _ in 0..20 {
        assert_eq!(operator.get("/")["state"], "Running");
        assert_eq!(operator.get("/machine-config")["vcpu_count"], 1);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_vm_that_stops_tells_its_caller_and_then_exits_with_1() {
    require_kvm!();
    let (vmm, mut client) = start();
    let cause = "The microVM has stopped: the monitor broke the mailbox's protocol: it has halted";
    client.ask("POST /monitor/calls", HALT).assert_fault(cause);
    vmm.wait().assert_failed(1, cause);
}
