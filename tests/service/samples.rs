//! What earlier releases have stored, in tests/samples, opens in this one.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{free_address, our_path, succeeds};

#[test]
fn each_release_s_samples_are_of_use() {
    let samples = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples"));
    let entries = fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let copy = tempfile::tempdir().unwrap();
        succeeds(Command::new("cp").arg("-rT").args([&release, copy.path()]));
        let mut open = Command::new(samples.join("open.sh"));
        open.args([free_address(), free_address()].map(|it| it.to_string()));
        succeeds(open.current_dir(&copy).env("PATH", our_path()));
    }
}
