//! What a node holds, as the lineup changes and as the broker and the registry fail.

use std::fs;

use hushfire_client::{Error, TransportError};

use super::{Fleet, Registry};
use crate::common::fails;
use crate::node::{ECHO, call, eventually, find, result};

const DOUBLE: &str = "def handler(event): return 2 * event  # a private word";
const MEGABYTE: u64 = 1 << 20;

#[test]
fn a_node_holds_what_the_lineup_has_and_pulls_only_what_it_lacks() {
    let fleet = Fleet::new();
    // It would not look by the clock within the test.
    let node = fleet.node("--poll 3000");
    eventually("an empty lineup to do", || node.is_ready());
    let first = fleet.deploy(ECHO, "");
    assert_eq!(result(&node.remote(&first), "7"), "7");
    let (uploaded, pulled) =
        (fleet.registry.contents().uploaded, node.metric("pulled_bytes_total"));
    assert!(pulled > MEGABYTE);
    assert_eq!(fleet.deploy(ECHO, ""), first);

    let second = fleet.deploy(DOUBLE, "--keep-previous");
    assert_eq!(result(&node.remote(&second), "7"), "14");
    assert_eq!(node.remote(&second).deployment().policy().version, 2);
    assert_eq!(result(&node.remote(&first), "7"), "7");
    assert!(fleet.registry.contents().uploaded - uploaded < MEGABYTE as usize);
    assert!(node.metric("pulled_bytes_total") - pulled < MEGABYTE);
    let has_code = |blob: &Vec<u8>| memchr::memmem::find(blob, b"a private word").is_some();
    assert!(!fleet.registry.contents().blobs.values().any(has_code));

    let third = fleet.deploy("def handler(event): return 3", "");
    assert_eq!(result(&node.remote(&third), "7"), "3");
    eventually("the others to go", || node.metric("deployments") == 1);
    fails(&mut node.command(&format!("invoke {first} --simulate")), 3, &["no such deployment"]);
    assert_eq!(node.vmms().len(), 1);

    let direct =
        format!("deploy {} --simulate --key {}", fleet.path("f.py"), fleet.path("provider.key"));
    fails(&mut node.command(&direct), 3, &["follows that provider"]);
}

#[test]
fn a_withdrawal_reaches_running_nodes_and_those_that_were_down() {
    let fleet = Fleet::new();
    let (kept, gone) = (fleet.deploy(ECHO, "--name kept"), fleet.deploy(ECHO, "--name gone"));
    let mut nodes = [fleet.node("--poll 0.1"), fleet.node("--memory 512")];
    nodes.iter().for_each(|node| eventually("a node", || node.is_ready()));
    nodes[1].kill();
    let withdraw = format!("withdraw {gone} --broker {}", fleet.broker_url());
    fleet.run(&withdraw);
    fails(&mut fleet.command(&withdraw), 2, &["no such deployment"]);

    // As after an upgrade, the keys that it has kept do not open.
    nodes[1].restart(&fleet.node_flags("--memory 640"));
    for node in &nodes {
        let counts = || [node.metric("deployments"), node.metric("lost_deployments")];
        eventually("the withdrawal", || node.is_ready() && counts() == [1, 0]);
        assert_eq!(result(&node.remote(&kept), "1"), "1");
        assert!(!fs::exists(node.path("state/deployments").join(&gone)).unwrap());
    }
}

#[test]
fn an_outage_changes_nothing_on_a_running_node_and_a_new_one_waits_for_its_end() {
    let mut fleet = Fleet::new();
    let hash = fleet.deploy(ECHO, "--persistent false");
    let old = fleet.node("--poll 0.1");
    let remote = old.remote(&hash);
    (fleet.broker, fleet.registry.contents().is_down) = (None, true);
    let new = fleet.node("--poll 0.1");
    let failures = |source| format!(r#"follow_failures_total{{source="{source}"}}"#);
    eventually("both to notice", || {
        [&old, &new].iter().all(|it| it.metric(&failures("broker")) > 1)
    });
    assert!(result(&remote, "1") == "1" && old.is_ready() && !new.is_ready());

    fleet.start_broker();
    eventually("the pull to fail", || new.metric(&failures("registry")) > 0);
    let Err(Error::Transport(TransportError::Unavailable(why))) = find(&new.url(), &hash) else {
        panic!("it has nothing to serve");
    };
    assert!(why.contains("at the registry") && !new.is_ready(), "{why}");
    fleet.registry.contents().is_down = false;
    eventually("the new node", || new.is_ready());

    // No key was kept, so the broker has to give another.
    // SAFETY: The call takes only numbers. The process is a child of our node, which has not reaped it.
    assert_eq!(unsafe { libc::kill(old.vmms()[0], libc::SIGKILL) }, 0);
    eventually("the next VM", || call(&remote, "2").is_ok_and(|it| it.1 == "2"));

    // A broker that has lost its files has signed nothing away.
    fs::remove_dir_all(fleet.path("deployments")).unwrap();
    fails(&mut old.command(&format!("invoke {} --simulate", "0".repeat(64))), 3, &["no such"]);
    assert_eq!(result(&remote, "3"), "3");
    let again = fleet.deploy(DOUBLE, "");
    assert_eq!(result(&old.remote(&again), "3"), "6");
}

#[test]
fn each_altered_blob_is_caught_and_the_next_registry_is_tried() {
    let fleet = Fleet::new();
    let hash = fleet.deploy(ECHO, "");
    let sound = fleet.registry.contents().blobs.clone();
    // The node has the deployment itself from the broker.
    let pulled: Vec<_> = sound.iter().filter(|(digest, _)| !digest.ends_with(&hash)).collect();
    assert_eq!(pulled.len(), 3);
    for (digest, blob) in pulled {
        // In a zygote they are in its index, in the padding after that, and in a block.
        for at in [20, blob.len() % (64 << 10) - 1, blob.len() / 2] {
            fleet.registry.contents().blobs.get_mut(digest).unwrap()[at] ^= 1;
            let node = fleet.node("");
            eventually("the pull to fail", || node.metric("missing_deployments") == 1);
            assert!(
                ["altered", "damaged", "another digest"].iter().any(|it| node.log().contains(it)),
                "{}",
                node.log()
            );
            assert!(!node.is_ready() && node.metric("deployments") == 0);
            assert_eq!(fs::read_dir(node.path("state/zygotes")).unwrap().count(), 0);
            fleet.registry.contents().blobs.insert(digest.clone(), blob.clone());
        }
    }
    let node = fleet.node(&format!("--registry {}", Registry::start().url()));
    assert_eq!(result(&node.remote(&hash), "1"), "1");
}

#[test]
fn what_a_fleet_cannot_run_is_refused_before_anything_is_pushed() {
    let fleet = Fleet::new();
    fs::write(fleet.path("f.py"), ECHO).unwrap();
    fails(&mut fleet.deployment("--store write"), 2, &["keep nothing"]);
    let deploy = |to: &str| fleet.command(&format!("deploy f.py --simulate --registry {to}"));
    fails(&mut deploy(&fleet.registry.url()), 2, &["from a broker"]);
    fails(&mut deploy("registry.example.org"), 2, &["is named like"]);
    fails(&mut deploy("a:b@registry.example.org/c"), 2, &["not in its URL"]);
    let other = Registry::start();
    fleet.registry.contents().upload_host = format!("http://{}", other.address);
    fails(&mut fleet.deployment(""), 3, &["401"]);
    assert!(fleet.registry.contents().has_seen_password && !other.contents().has_seen_password);
    fails(fleet.deployment("").env_remove("REGISTRY_AUTH_FILE"), 3, &["gives no token", "401"]);
    fs::write(fleet.path("auth.json"), r#"{"auths": {"https://a.invalid/v1/": {"auth": "b"}}}"#)
        .unwrap();
    fails(&mut deploy("http://a.invalid/c"), 2, &["in the clear"]);
    assert_eq!(fleet.registry.contents().uploaded, 0);
}
