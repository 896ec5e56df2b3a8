//! The API of a VM that has not started. None of this needs KVM.

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use serde_json::json;

use crate::harness::{Client, Directory, Firecracker};

fn serve() -> (Firecracker, Client) {
    let vmm = Directory::new().with("kernel", "").spawn(&["--id", "vm-7", "--no-seccomp"]);
    let client = vmm.connect();
    (vmm, client)
}

#[test]
fn the_instance_describes_itself() {
    let (_vmm, mut client) = serve();
    let answer = client.write("GET / HTTP/1.1\r\n\r\n").read();
    let head = "HTTP/1.1 200 \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n";
    assert!(answer.head.starts_with(head), "{}", answer.head);
    let version = &client.get("/version")["firecracker_version"];
    assert_eq!(
        answer.json(200),
        json!({"id": "vm-7", "state": "Not started", "vmm_version": version, "app_name": "Firecracker"})
    );
}

#[test]
fn what_is_configured_is_read_back() {
    let (_vmm, mut client) = serve();
    assert_eq!(client.get("/machine-config")["mem_size_mib"], 128);
    client.put("/machine-config", &json!({"vcpu_count": 2, "mem_size_mib": 64})).assert_done();
    client.ask("PATCH /machine-config", r#"{"smt": true}"#).assert_done();
    client.ask("PATCH /machine-config", r#"{"vcpu_count": 3}"#).assert_fault("`vcpu_count`");
    client.put("/boot-source", &json!({"kernel_image_path": "kernel"})).assert_done();
    client.put("/sev-config", &json!({"snp": true, "simulate": true})).assert_done();

    let config = client.get("/vm/config");
    let machine = json!({
        "vcpu_count": 2, "mem_size_mib": 64, "smt": true,
        "track_dirty_pages": false, "huge_pages": "None",
    });
    assert_eq!(config["machine-config"], machine);
    assert_eq!(config["boot-source"]["kernel_image_path"], "kernel");
    assert_eq!(config["sev-config"]["simulate"], true);
    assert_eq!(config["drives"], json!([]));
}

#[test]
fn a_fault_names_its_cause_and_keeps_the_connection() {
    let (_vmm, mut client) = serve();
    for (request, body, cause) in [
        ("GET /nothing", "", "Invalid request method and/or path: GET /nothing."),
        ("POST /actions", "{}", "Invalid request method"),
        ("PUT /sev_config", r#"{"snp": true}"#, "Invalid request method"),
        ("GET /", "{}", "cannot have a body"),
        ("PUT /boot-source", "", "needs a body"),
        ("PUT /boot-source", "{", "invalid JSON"),
        ("PATCH /machine-config", "{}", "no field to change"),
        ("PATCH /machine-config", r#"{"huge_pages": "Transparent", "mem_size_mib": 65}"#, "even"),
        ("PUT /boot-source", r#"{"kernel_image_path": "absent"}"#, "\"absent\": No such file"),
        ("PUT /boot-source", r#"{"kernel_image_path": "."}"#, "not a regular file"),
        ("PUT /machine-config", r#"{"vcpu_count": 1}"#, "missing field `mem_size_mib`"),
        ("PUT /sev-config", r#"{"snp": true, "simulat": true}"#, "unknown field `simulat`"),
        ("PUT /pmem/root", "{}", "`PUT /pmem/root` is not supported"),
        ("PATCH /vm", "{}", "missing field `state`"),
        ("PUT /actions", r#"{"action_type": "InstanceStart"}"#, "`boot-source`"),
        ("PUT /actions", r#"{"action_type": "FlushMetrics"}"#, "before starting the microVM"),
        ("GET /monitor/attestation", "", "before starting the microVM"),
        ("POST /monitor/calls?timeout=5", "x", "`timeout_ms=N`"),
        ("POST /monitor/calls?timeout_ms=-5", "x", "`timeout_ms=N`"),
        ("DELETE /monitor/sessions/xy", "", "hex"),
    ] {
        client.ask(request, body).assert_fault(cause);
    }
}

#[test]
fn a_body_past_its_limit_is_refused_before_it_is_sent() {
    let (vmm, mut client) = serve();
    client.ask("PATCH /machine-config", format!("{:51200}", r#"{"smt": true}"#)).assert_done();
    for (request, limit) in [
        ("PUT /actions", 51_200),
        ("POST /monitor/calls", MAX_MESSAGE_SIZE),
        ("POST /monitor/zygotes", 4 << 30),
    ] {
        let mut client = vmm.connect();
        client.write(format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", limit + 1));
        assert!(client.read().json(400)["error"].as_str().unwrap().contains(&limit.to_string()));
        assert!(client.is_closed());
    }
    // A client that sends it all the same still gets its answer.
    assert!(client.ask("PUT /actions", vec![b' '; 1 << 20]).json(400)["error"].is_string());
}

#[test]
fn what_is_not_http_ends_only_its_own_connection() {
    let (vmm, mut client) = serve();
    let endless_header = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(20_000));
    for bytes in [&b"\x16\x03\x01"[..], b"GET / HTTP/2.0\r\n\r\n", endless_header.as_bytes()] {
        let mut other = vmm.connect();
        assert!(other.write(bytes).read().json(400)["error"].is_string());
        assert!(other.is_closed());
    }
    assert_eq!(client.get("/")["id"], "vm-7");
}

#[test]
fn a_client_may_wait_for_100_continue() {
    let (_vmm, mut client) = serve();
    client.write("PUT /sev-config HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 12\r\n\r\n");
    assert_eq!(client.read().status, 100);
    client.write(r#"{"snp":true}"#).read().assert_done();
}

#[test]
fn pipelined_requests_are_answered_in_order_until_one_closes() {
    let (_vmm, mut client) = serve();
    client.write(
        "GET /none HTTP/1.1\r\n\r\nGET http://localhost/ HTTP/1.1\r\nConnection: close\r\n\r\n",
    );
    assert_eq!((client.read().status, client.read().status), (400, 200));
    assert!(client.is_closed());
}

#[test]
fn the_limit_on_json_can_be_changed() {
    let vmm = Directory::new().spawn(&["--http-api-max-payload-size", "60000"]);
    let ask =
        |len| vmm.connect().ask("PATCH /machine-config", format!("{:len$}", "{\"smt\":true}"));
    ask(60_000).assert_done();
    assert!(ask(60_001).json(400)["error"].as_str().unwrap().contains("60000"));
}

#[test]
fn operators_and_the_monitors_callers_each_have_their_own_connections() {
    let vmm = Directory::new().spawn(&[]);
    let caller = || {
        let mut client = vmm.connect();
        client.ask("GET /monitor/attestation", "").assert_fault("before starting");
        client
    };
    let operator = || {
        let mut client = vmm.connect();
        client.get("/");
        client
    };
    let assert_turned_away = |request| {
        let answer = vmm.connect().ask(request, "");
        assert_eq!(answer.json(503)["error"], "Too many open connections");
    };

    let mut callers: Vec<_> = (0..63).map(|_| caller()).collect();
    let operators: Vec<_> = (0..10).map(|_| operator()).collect();
    assert_turned_away("GET /");
    callers.push(caller());
    assert_eq!(vmm.connect().read().status, 503);

    for mut operator in operators {
        operator.write("GET / HTTP/1.1\r\nConnection: close\r\n\r\n").read();
        assert!(operator.is_closed());
    }
    assert_turned_away("GET /monitor/attestation");
    operator();
}
