//! Nodes on a real Nomad cluster, under load and through faults. `faults.py` has the steps.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use hushfire_host::testing::skip;

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_call_ends_in_a_checked_result_or_a_clear_error() {
    let tools = hushfire_host::cache_directory().unwrap().join("cluster");
    if !tools.join("nomad").exists() {
        return skip("`cargo xtask test` has not downloaded Nomad, for which it needs micromamba");
    }
    if fs::metadata("/proc/self").unwrap().uid() != 0 {
        return skip("the cluster's namespaces and jails need root");
    }
    if hushfire_host::kvm().is_err() {
        return skip("the cluster needs /dev/kvm");
    }
    let Ok(mut wheels) = fs::read_dir(Path::new(env!("CARGO_TARGET_TMPDIR")).join("wheel")) else {
        return skip("`cargo xtask test` has not built the SDK's wheel");
    };
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let wheel = File::open(wheels.next().unwrap().unwrap().path()).unwrap();
    zip::ZipArchive::new(wheel).unwrap().extract(scratch.path()).unwrap();

    let programs = Path::new(env!("CARGO_BIN_EXE_hushfire")).parent().unwrap();
    let mut python = Command::new("python3");
    python.args(["-B", &format!("{SOURCES}/tests/cluster/faults.py")]).arg(programs).arg(tools);
    python.current_dir(&scratch).env("PYTHONPATH", format!(".:{SOURCES}/configs/nomad"));
    // The cluster has no way to a proxy.
    python.env("NO_PROXY", "*");
    assert!(python.status().unwrap().success());
}
