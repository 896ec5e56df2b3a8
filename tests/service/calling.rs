//! Calls through a node: in parallel, in a queue, and within their limits.

use std::time::Duration;
use std::{fs, thread};

use hushfire_client::{Error, Payload, Status, TransportError};
use serde_json::{Value, json};

use crate::common::{fails, skip, text};
use crate::node::{ECHO, Node, call, can_jail, eventually, result};

const SLEEP: &str = "import time\ndef handler(seconds):\n time.sleep(seconds)\n return seconds";

#[test]
fn a_deployed_function_runs_in_a_jail_and_the_node_stores_no_secret() {
    let node = Node::start("");
    let hash = node.deploy("def handler(event): return 'private code ' + event", "");
    let output = node.run(&format!(r#"invoke {hash} --simulate --input "private-record""#));
    assert_eq!(output, r#""private code private-record""#);
    assert!(!node.has_stored("private") && node.has_stored("sealed function"));
    assert_eq!([node.metric("call_seconds_count"), node.metric("vms")], [1, 1]);
    assert!(
        ["healthz", "readyz"]
            .iter()
            .all(|it| node.http(&format!("GET /{it}"), "", &[]).contains("200 OK"))
    );

    fails(&mut node.command(&format!("invoke {hash}")), 3, &["simulated"]);
    fails(&mut node.command(&format!("invoke {hash} g --simulate")), 2, &[r#"["f"]"#]);
    fails(&mut node.command(&format!("invoke {hash} --simulate")), 1, &["TypeError"]);
    fails(
        &mut node.command(&format!("invoke {} --simulate", "0".repeat(64))),
        3,
        &["no such deployment"],
    );
    if !can_jail() {
        return skip("its last check, of the jail, needs the host's root user");
    }
    let status = fs::read_to_string(format!("/proc/{}/status", node.vmms()[0])).unwrap();
    assert!(status.contains("Uid:\t1900000000") && status.contains("Seccomp:\t2"), "{status}");
}

#[test]
fn only_the_token_changes_what_a_node_holds() {
    let node = Node::start("");
    let name = "0".repeat(64);
    for route in [
        "PUT /providers",
        "PUT /zygotes",
        "GET /zygotes",
        "PUT /deployments",
        "DELETE /deployments",
        "PUT /store",
        "DELETE /store",
    ] {
        for header in ["", "Authorization: Bearer \r\n", "Authorization: Bearer wrong\r\n"] {
            assert!(
                node.http(&format!("{route}/{name}"), header, b"x").contains(" 401 "),
                "{route}"
            );
        }
    }
    node.write("f.py", ECHO).write("wrong", "wrong");
    fails(
        &mut node.command("deploy f.py --simulate --token-file wrong"),
        3,
        &["needs the node's token"],
    );
    fails(&mut node.command("deploy f.py"), 2, &["key is for simulated monitors"]);
    // This is refused before the name is looked up.
    fails(
        &mut node.command("deploy f.py --simulate --node http://node.invalid"),
        2,
        &["in the clear"],
    );
    assert_eq!(node.metric("providers"), 0);
}

#[test]
fn a_damaged_image_or_an_oversized_body_is_refused() {
    let node = Node::start("");
    let token = fs::read_to_string(node.path("state/token")).unwrap();
    let token = format!("Authorization: Bearer {}\r\n", token.trim());
    let (zygote, name) = (crate::common::zygote(), "0".repeat(64));
    let mut image = fs::read(&zygote.path).unwrap();
    image.truncate(1 << 20);
    let route = format!("PUT /zygotes/{}", hex::encode(zygote.digest));
    assert!(node.http(&format!("PUT /zygotes/{name}"), &token, &image).contains("another digest"));
    assert!(node.http(&route, &token, &image).contains("cut short"));
    image[500_000] ^= 1;
    assert!(node.http(&route, &token, &image).contains("is damaged"));
    assert_eq!(fs::read_dir(node.path("state/zygotes")).unwrap().count(), 0);

    // The HTTP library gives up on this one, and only its connection ends.
    node.http("GET healthz", "", &[]);
    // None of the body is sent.
    for route in [format!("POST /deployments/{name}/calls"), format!("PUT /store/{name}")] {
        let answer = node.http(&route, &format!("{token}Content-Length: 300000000\r\n"), &[]);
        assert!(answer.contains(" 413 "), "{answer}");
    }
}

#[test]
fn calls_run_in_parallel_then_queue_and_then_get_429() {
    let node = Node::start("--vcpus 2 --queue 1");
    let hash = node.deploy(SLEEP, "");
    let remote = &node.remote(&hash);
    result(remote, "0");
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(result(remote, "3"), "3"));
        }
        eventually("two calls at once", || node.metric("running_calls") == 2);
        scope.spawn(|| assert_eq!(result(remote, "0"), "0"));
        eventually("one that waits", || node.metric("queued_calls") == 1);
        assert!(matches!(call(remote, "0"), Err(Error::Transport(TransportError::Busy(_)))));
    });
    assert_eq!(node.metric(r#"responses_total{code="429"}"#), 1);
}

#[test]
fn a_greedy_function_meets_its_limits_and_its_neighbour_goes_on() {
    let node = Node::start("--vcpus 2");
    let greedy =
        "def handler(event):\n kept = []\n while True: event and kept.append(b'x' * 2**20)";
    node.write("greedy.py", greedy);
    let functions = json!({"greedy": {"path": "greedy.py"}});
    let limited = |name, timeout_ms| {
        let manifest = json!({"name": name, "functions": functions, "memory_mib": 24, "timeout_ms": timeout_ms});
        node.remote(&node.deploy_manifest(&manifest, ""))
    };
    let neighbour = node.remote(&node.deploy(ECHO, ""));
    let (status, why) = call(&limited("memory", 300_000), "true").unwrap();
    assert!(status == Status::Aborted && why.contains("allows it 24 MiB"), "{why}");
    // A caller cannot ask for more time than the deployment gives.
    let spun = limited("time", 500).invoke(None, "false".into(), Some(Duration::from_secs(3600)));
    assert!(text(spun.unwrap().reply.output()).contains("deadline"));
    assert_eq!((result(&neighbour, "1"), node.vmms().len()), ("1".into(), 1));
}

#[test]
fn each_provider_has_a_vm_until_its_last_deployment_goes() {
    let node = Node::start("");
    node.run("key new other --simulate");
    let (first, second) = (node.deploy(ECHO, ""), node.deploy(ECHO, "--key other"));
    assert_eq!([node.metric("vms"), node.metric("deployments")], [2, 2]);
    node.run(&format!("withdraw {first}"));
    eventually("its VM's end", || !fs::exists(format!("/proc/{}", node.vmms()[0])).unwrap());
    assert_eq!(result(&node.remote(&second), "2"), "2");
    node.run(&format!("withdraw {second}"));
    for directory in ["state/zygotes", "state/deployments"] {
        assert_eq!(fs::read_dir(node.path(directory)).unwrap().count(), 0);
    }
}

#[test]
fn an_idle_session_is_ended() {
    let node = Node::start("--session-idle 0.05");
    let remote = node.remote(&node.deploy(ECHO, ""));
    eventually("a session's end", || {
        let mut session = remote.open_session(None, None).unwrap();
        thread::sleep(Duration::from_millis(200));
        session.call("0".into()).is_err_and(|why| why.to_string().contains("no such session"))
    });
}

#[test]
fn large_inputs_and_outputs_work_up_to_the_limit() {
    let node = Node::start("");
    let remote = node.remote(
        &node.deploy("def handler(data): return data if len(data) > 1 else data * (2**28 + 1)", ""),
    );
    let mut input = vec![0; (256 << 20) + 1];
    fastrand::Rng::with_seed(5).fill(&mut input);
    let refusal = remote.invoke(None, Payload::raw(&input), None).err().unwrap().to_string();
    assert!(refusal.contains("larger than the limit"), "{refusal}");
    let reply = remote.invoke(None, Payload::raw(&input[1..]), None).unwrap().reply;
    assert!(reply.output() == &input[1..], "{}", text(&reply.output()[..40]));
    let reply = remote.invoke(None, Payload::raw(b"x"), None).unwrap().reply;
    assert!(text(reply.output()).contains("larger than the limit of 256 MiB"));
}

#[test]
fn a_trace_shows_where_the_time_went() {
    let node = Node::start("");
    let hash = node.deploy(SLEEP, "");
    for command in ["run f.py".into(), format!("invoke {hash}")] {
        let said = node.command(&format!("{command} --simulate --input 0.2 --trace t")).output();
        assert!(text(&said.unwrap().stderr).contains("ms    the function"));
        let trace: Value = serde_json::from_slice(&fs::read(node.path("t")).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let sleep = events.iter().find(|it| it["name"].as_str().unwrap().ends_with("sleep"));
        assert!(sleep.unwrap()["dur"].as_f64().unwrap() > 150_000.0, "{trace}");
    }
}
