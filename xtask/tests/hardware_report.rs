//! `cargo xtask test --hardware`, as far as a host without SEV-SNP takes it.

use std::fs;
use std::io::{self, Write};
use std::process::Command;

#[test]
fn a_host_without_snp_fails_and_is_described() {
    if hushfire_host::has_snp() {
        return io::stderr().write_all(b"skipped: this host has SEV-SNP\n").unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = xtask.args(["test", "--hardware"]).current_dir(&directory).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");

    let report = fs::read_to_string(directory.path().join("hardware-report.txt")).unwrap();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert!(report.contains(&kernel) && report.contains("Nothing was tested"), "{report}");
}
