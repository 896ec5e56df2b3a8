//! The examples in `configs/`, as a user runs them from the repository's root.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::guest::require_linux;
use crate::harness::{Directory, Firecracker};

fn run(example: &str) -> Firecracker {
    let directory = Directory::new();
    for name in ["configs", "kernels"] {
        symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), directory.path(name)).unwrap();
    }
    directory.spawn(&["--no-api", "--config-file", example])
}

#[test]
fn linux_gives_a_shell() {
    require_linux!();
    let mut vmm = run("configs/linux.json");
    vmm.await_output("/ # ");
    vmm.type_in("echo $((6 * 7)) on $(nproc); exit\n");
    let console = vmm.wait().console();
    assert!(console.contains("42 on 2\n"), "{console}");
}

#[test]
fn linux_bzimage_runs_a_command() {
    require_linux!();
    let console = run("configs/linux-bzimage.json").wait().console();
    assert!(console.contains("Linux 6.12."), "{console}");
}

#[test]
fn linux_drive_has_its_root_on_a_drive() {
    require_linux!();
    let console = run("configs/linux-drive.json").wait().console();
    assert!(console.contains("/dev/root / ext4 ro"), "{console}");
}
