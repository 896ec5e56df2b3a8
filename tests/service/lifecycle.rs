//! What outlasts a VM and a node, and what a new deployment replaces.

use std::fs;

use hushfire_client::{Error, TransportError};
use serde_json::json;

use crate::common::{fails, text};
use crate::node::{ECHO, Node, eventually, result};

fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| !it.contains("zombie"))
}

#[test]
fn a_dead_vm_is_replaced_and_callers_attest_the_new_one() {
    let node = Node::start("");
    let remote = node.remote(&node.deploy(ECHO, ""));
    let mut session = remote.open_session(None, None).unwrap();
    // SAFETY: The call takes only numbers. The process is a child of our node, which has not reaped it.
    assert_eq!(unsafe { libc::kill(node.vmms()[0], libc::SIGKILL) }, 0);
    eventually("another VM", || node.vmms().len() == 2);
    assert_eq!(result(&remote, "7"), "7");
    assert!(matches!(session.call("0".into()), Err(Error::Transport(TransportError::Replaced))));
    assert_eq!(node.metric("vm_failures_total"), 1);
}

#[test]
fn deployments_outlast_the_node_in_the_same_kind_of_vm_only() {
    let mut node = Node::start("--memory 512");
    let hash = node.deploy(ECHO, "");
    let fleeting = json!({"name": "g", "functions": {"g": {"path": "f.py"}}, "persistent": false});
    let fleeting = node.deploy_manifest(&fleeting, "");
    fails(&mut node.command("serve --simulate --no-jail --state state"), 2, &["another node"]);
    let vmm = node.vmms()[0];
    node.kill();
    eventually("the VM to end with its node", || !is_alive(vmm));

    // Another size has another launch digest, and so another key.
    node.restart("--memory 640");
    let invoke = format!("invoke {hash} --simulate --input 5");
    fails(&mut node.command(&invoke), 3, &["deployed again", "same release"]);
    assert_eq!(node.metric("lost_deployments"), 1);
    node.restart("--memory 512");
    assert_eq!(node.run(&invoke), "5");
    fails(&mut node.command(&format!("invoke {fleeting} --simulate")), 3, &["no such deployment"]);

    node.restart("--memory 640");
    assert_eq!(node.deploy(ECHO, ""), hash);
    assert_eq!(node.run(&invoke), "5");
}

#[test]
fn a_change_or_a_rotation_makes_a_new_deployment_and_withdraws_the_old() {
    let node = Node::start("");
    let gone = |hash: &str| {
        fails(
            &mut node.command(&format!("invoke {hash} f --simulate")),
            3,
            &["no such deployment"],
        );
    };
    let first = node.deploy(ECHO, "");
    let (public, before) = (node.run("key show key"), node.remote(&first));
    assert_eq!(node.deploy(ECHO, ""), first);
    fails(&mut node.command("key new key"), 2, &["exists"]);

    assert_eq!(node.run("key rotate key"), public);
    let second = node.deploy(ECHO, "");
    let after = node.remote(&second);
    let (old, new) = (before.deployment().policy(), after.deployment().policy());
    assert!(new.version == 2 && new.function_key != old.function_key);
    gone(&first);

    let both = json!({"name": "f", "functions": {"f": {"path": "f.py"}, "g": {"path": "f.py"}}});
    let third = node.deploy_manifest(&both, "--keep-previous");
    assert_eq!(
        [result(&after, "1"), node.run(&format!("invoke {third} g --simulate"))],
        ["1", "{}"]
    );
    let fourth = node.deploy(ECHO, "");
    [second, third].iter().for_each(|hash| gone(hash));
    fails(&mut node.command(&format!("invoke {fourth} g --simulate")), 2, &["offers"]);
}

#[test]
fn a_wrong_manifest_is_named_and_deploys_nothing() {
    let node = Node::start("");
    node.write("f.py", ECHO);
    let with =
        |function, chains| json!({"name": "a", "functions": {"f": function}, "chains": chains});
    let plain = || json!({"path": "f.py"});
    for (manifest, words) in [
        (with(json!({"path": "f.py", "stroe": "read"}), json!({})), "functions.f.stroe"),
        (with(json!({}), json!({})), "has no path"),
        (with(json!({"path": "g.py"}), json!({})), "g.py"),
        (with(json!({"path": "f.py", "endpoints": ["example.org"]}), json!({})), "HOST:PORT"),
        (with(json!({"path": "f.py", "nodes": ["http://b"]}), json!({})), "not among the nodes"),
        (with(plain(), json!({"c": [{"function": "g"}]})), "a function that it lacks"),
        (with(plain(), json!({"c": [{"function": "f", "inputs": ["f"]}]})), "no earlier stage"),
    ] {
        fails(
            &mut node.write("app.json", manifest.to_string()).command("deploy app.json --simulate"),
            2,
            &[words],
        );
    }
    node.write("folder/f.py", ECHO).write("folder/old.key", fs::read(node.path("key")).unwrap());
    node.run("key rotate key");
    fails(&mut node.command("deploy folder --simulate"), 2, &["hold the key"]);
    node.run("key new real");
    fails(&mut node.command("deploy f.py --key real"), 2, &["`persistent`"]);
    assert_eq!([node.metric("deployments"), node.metric("providers")], [0, 0]);
}

#[test]
fn a_node_keeps_the_log_across_restarts_and_takes_back_idle_memory() {
    let flags = "--reclaim-idle 0.1 --session-idle 0.1";
    let mut node = Node::start(flags);
    let source =
        "def handler(mib):\n print('a private word')\n return len(b'x' * (mib << 20)) >> 20";
    let hash = node.deploy(source, "--allow log,reclaim");
    assert_eq!(result(&node.remote(&hash), "300"), "300");
    let statm = format!("/proc/{}/statm", node.vmms()[0]);
    eventually("the reclaim", || {
        let pages = fs::read_to_string(&statm).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() < 100 << 8
    });
    // A reclaim that was due can come before the collection.
    eventually("the log", || {
        let mut logs = fs::read_dir(node.path("state/logs")).into_iter().flatten();
        logs.any(|it| it.unwrap().metadata().unwrap().len() > 0)
    });

    node.restart(flags);
    assert_eq!(result(&node.remote(&hash), "1"), "1");
    let output = node.command("log --simulate").output().unwrap();
    let (lines, said) = (text(&output.stdout), text(&output.stderr));
    assert!(output.status.success() && said.contains("may lack its end"), "{said}");
    assert_eq!(lines.matches("a private word").count(), 2);
    assert!(!node.has_stored("a private word"));
    let path = format!("GET /providers/{}/log", node.run("key show key"));
    assert!(node.http(&path, "", &[]).contains(" 401 "));
    fails(&mut node.command("deploy f.py --simulate --allow snapshot"), 2, &["no broker"]);
    fails(&mut node.command("deploy f.py --simulate --allow logs"), 2, &["none of the procedures"]);
}
