//! The Python SDK, from its wheel.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{skip, succeeds};
use crate::fleet::Fleet;

#[test]
fn the_wheel_deploys_calls_and_verifies() {
    let Ok(mut wheels) = fs::read_dir(Path::new(env!("CARGO_TARGET_TMPDIR")).join("wheel")) else {
        return skip("`cargo xtask test` has not built the SDK's wheel");
    };
    let fleet = Fleet::new();
    let node = fleet.node("--vcpus 2 --poll 0.1");
    let mut wheel =
        zip::ZipArchive::new(fs::File::open(wheels.next().unwrap().unwrap().path()).unwrap())
            .unwrap();
    wheel.extract(node.path("packages")).unwrap();
    assert!(node.path("packages/hushfire/py.typed").exists());

    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/sdk.py")).arg(node.url());
    python.args([&fleet.registry.url(), &fleet.broker_url(), &fleet.broker_key, &fleet.path("")]);
    succeeds(python.current_dir(node.path("")).env("PYTHONPATH", "packages"));
    // The two clients read each other's files.
    node.run("verify-receipt receipt --simulate --output 1");
    node.run("key show provider.key");
}
