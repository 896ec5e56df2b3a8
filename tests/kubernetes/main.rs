//! The manifests in `configs/kubernetes`: the API server admits them, and a node runs as they say.

mod admission;
mod api_server;
#[path = "../common/mod.rs"]
mod common;
mod process;
mod serving;

use std::fs;

use serde_json::Value;

/// The manifests that hold a pod's template.
const WORKLOADS: [&str; 2] = ["daemonset", "knative"];

fn manifest(name: &str) -> String {
    let root = env!("CARGO_MANIFEST_DIR");
    fs::read_to_string(format!("{root}/configs/kubernetes/{name}.yaml")).unwrap()
}

fn parse(yaml: &str) -> Value {
    serde_yaml_ng::from_str(yaml).unwrap()
}

fn template(workload: &str) -> Value {
    parse(workload)["spec"]["template"].take()
}
