//! `hushfire serve`, started and probed as each manifest says.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::common::{hushfire, platform, skip, succeeds, text};
use crate::process::{self, Daemon, curl};
use crate::{WORKLOADS, manifest, template};

/// Nothing listens there, in a namespace of the test's own.
const ABSENT: &str = "http://127.0.0.1:9";

#[test]
fn a_node_takes_each_manifests_settings_and_answers_its_probes() {
    if let Err(why) = process::enter_new_network() {
        return skip(why);
    }
    for name in WORKLOADS {
        let container = &template(&manifest(name))["spec"]["containers"][0];
        let root = TempDir::new().unwrap();
        let mut node = start(container, root.path());
        node.wait_until(|| probe(container, "livenessProbe") == "200");
        // It has found its provider in the environment, and cannot reach that broker.
        assert_eq!(probe(container, "readinessProbe"), "503", "{name}: {}", node.log());
        assert!(node.terminate().success(), "{name}: {}", node.log());
    }
}

/// Plays the kubelet, with the container's volumes below `root`.
fn start(container: &Value, root: &Path) -> Daemon {
    let mounts: Vec<_> =
        items(&container["volumeMounts"]).map(|it| string(&it["mountPath"])).collect();
    let below_root = |path: &str| format!("{}{path}", root.display());
    mounts.iter().for_each(|path| fs::create_dir_all(below_root(path)).unwrap());
    let relocate = |value: &Value| {
        mounts.iter().fold(string(value).to_owned(), |it, path| it.replace(path, &below_root(path)))
    };
    let simulate = platform::is_simulated().then_some("--simulate");
    let new_key = |path| succeeds(hushfire(["key", "new", &below_root(path)]).args(simulate));
    new_key("/etc/hushfire/operator.key");
    let provider = new_key("/provider.key");

    let help = succeeds(&mut hushfire(["serve", "--help"]));
    let mut serve = hushfire(items(&container["args"]).map(relocate));
    serve.args(simulate).env_clear();
    for variable in items(&container["env"]) {
        let name = string(&variable["name"]);
        assert!(help.split([' ', '=', ']']).any(|word| word == name), "`serve` ignores {name}");
        match variable["valueFrom"]["configMapKeyRef"]["key"].as_str() {
            Some("follow") => serve.env(name, format!("{}={ABSENT}", provider.trim())),
            Some("registry") => serve.env(name, format!("{ABSENT}/functions")),
            _ => serve.env(name, relocate(&variable["value"])),
        };
    }
    Daemon::start(&mut serve)
}

/// The status of the answer. A kubelet asks at the pod's address, and so not at 127.0.0.1.
fn probe(container: &Value, name: &str) -> String {
    let (request, port) = (&container[name]["httpGet"], &container["ports"][0]);
    assert!([&port["name"], &port["containerPort"]].contains(&&request["port"]), "{request}");
    let mut curl =
        curl(&format!("http://127.0.0.2:{}{}", port["containerPort"], string(&request["path"])));
    text(
        &curl
            .args(["--output", "/dev/null", "--write-out", "%{http_code}"])
            .output()
            .unwrap()
            .stdout,
    )
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}
